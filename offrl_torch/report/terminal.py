"""A result as a table on screen. Users' text is never read as markup."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from offrl_torch.evaluation.estimate import Estimate
from offrl_torch.evaluation.intervals import Interval
from offrl_torch.report import sentences
from offrl_torch.report.results import Section
from offrl_torch.selection.ranking import Ranking
from offrl_torch.selection.tuning import Tuning


def show(result: Section, found: Estimate | Ranking | None = None) -> None:
    logged, played, estimate = result["logged"], result.get("rollouts", {}), result.get("estimate")
    table, notes = Table("", "value", "standard error", "from"), []

    def add(name: str, value: float, error: float | None, source: str) -> None:
        table.add_row(name, f"{value:.5g}", "" if error is None else f"{error:.3g}", Text(source))

    add("logged return", logged["return"], logged["standard_error"], f"{logged['episodes']:,} episodes")
    if "skipped" in played:
        notes.append(f"No rollouts: {played['skipped']}.")
    elif played:
        source = f"{played['episodes']} rollouts"
        add("policy return", played["return"], played["standard_error"], source)
        if "reference" in played:
            origin = {"dataset": "the dataset's references", "D4RL": "D4RL's references"}[played["reference"]["source"]]
            add("logged score", logged["normalised_score"], None, origin)
            add("policy score", played["normalised_score"], None, origin)
        if estimate:
            add("discounted return", played["discounted_return"], played["discounted_standard_error"], source)
    if estimate and not found:
        add(f"{estimate['method'].upper()} estimate", estimate["value"], None, f"the logs, gamma={estimate['gamma']:g}")
        if estimate["diagnostics"].get("self_graded"):
            notes.append("The policy was trained on these episodes, or may have been, so it looks better than it is.")
        notes.append("`offrl evaluate` gives an interval and a verdict.")
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{logged['dataset']}: {logged['transitions']:,} transitions", soft_wrap=True)
    console.print(table, *notes, sep="\n")
    if found:
        console.print(*_judgement(found), sep="\n")


def _judgement(found: Estimate | Ranking) -> list[Table | str]:
    best, level = (found.best, found.level) if isinstance(found, Ranking) else (None, None)
    estimate = found.estimates[found.best] if isinstance(found, Ranking) else found
    table = Table("estimate", "value", "lower", "upper", "verdict")
    rows: dict[str, tuple[Interval, str]] = {estimate.method: (sentences.interval(estimate), estimate.verdict)}
    rows |= {name: (row, "") for name, row in estimate.estimates.items() if name not in rows}
    if isinstance(found, Ranking):
        rows = {str(name): (sentences.interval(each), each.verdict) for name, each in found.estimates.items()}
    for name, (row, verdict) in [
        *rows.items(),
        *((name, (row, "")) for name, row in sentences.references(estimate).items()),
    ]:
        table.add_row(Text(name, overflow="fold"), *(sentences.number(number, ".5g") for number in row), verdict)
    facts: tuple[str, ...] = (
        sentences.verdict(estimate, best),
        sentences.shares(estimate),
        estimate.coverage,
        sentences.question(estimate, level),
    )
    facts = (*sentences.tuning(found), *facts) if isinstance(found, Tuning) else facts
    return [
        table,
        *filter(None, facts),
        "This rests on the following.",
        *(f"- {each}" for each in estimate.assumptions),
    ]


def show_sweep(runs: dict[str, Section], failed: dict[str, str]) -> None:
    table = Table("run", "steps", "seconds", "rollouts' return", "estimate")
    for name, result in runs.items():
        found = result.get("rollouts", {}).get("return"), result.get("estimate", {}).get("value")
        numbers = ("" if number is None else f"{number:.5g}" for number in found)
        table.add_row(Text(name, overflow="fold"), f"{result['steps']:,}", f"{result['seconds']:.1f}", *numbers)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print(*sentences.failures(failed), sep="\n", end="\n" * bool(failed), soft_wrap=True)


def show_description(found: Section) -> None:
    table = Table("", "least", "median", "mean", "most")
    for name, row in found.items():
        if isinstance(row, dict) and name != "actions":
            table.add_row(name, *(f"{number:.5g}" for number in row.values()))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(
        f"{found['dataset']}: {found['transitions']:,} transitions in {found['episodes']:,} episodes, of which "
        f"{found['terminated']:,} terminate, {'with' if found['propensities'] else 'without'} propensities",
        soft_wrap=True,
    )
    console.print(table)
    if counts := found.get("actions"):
        actions = Table("action", "count", "share")
        for label, count in counts.items():
            actions.add_row(Text(label, overflow="fold"), f"{count:,}", f"{count / found['transitions']:.1%}")
        console.print(actions)
    console.print(
        *(f"- {each}" for each in found["warnings"] or ["Nothing looks suspicious."]), sep="\n", soft_wrap=True
    )
