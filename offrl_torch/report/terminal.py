"""A result as a table on screen. Users' text is never read as markup."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from offrl_torch.report.results import Section


def show(result: Section) -> None:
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
    if estimate:
        add(f"{estimate['method'].upper()} estimate", estimate["value"], None, f"the logs, gamma={estimate['gamma']:g}")
        notes.append(
            "The estimate is a discounted value with no time limit. It has no interval, and can be far off where the "
            "logs do not cover the policy."
        )
        if uncovered := estimate["diagnostics"].get("uncovered"):
            notes.append(f"{uncovered:.2%} of the policy's decisions were never logged in their state.")
        if excess := estimate["diagnostics"].get("out_of_range"):
            notes.append(
                f"The critic's answer was {abs(excess):.3g} beyond what the logged rewards allow, and was clipped."
            )
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{logged['dataset']}: {logged['transitions']:,} transitions", soft_wrap=True)
    console.print(table, *notes, sep="\n")
