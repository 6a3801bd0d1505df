"""One self-contained HTML page for an estimate or a ranking. Users' text is escaped."""

import os
from importlib.resources import files
from pathlib import Path

import jinja2

from offrl_torch import storage
from offrl_torch.evaluation.estimate import Estimate
from offrl_torch.report import plots, sentences
from offrl_torch.selection.ranking import Ranking
from offrl_torch.selection.tuning import Tuning


def write_report(result: Estimate | Ranking, path: str | os.PathLike[str], title: str = "Policy report") -> Path:
    """For a ranking, the verdict, weights and coverage are the best candidate's."""
    ranking = result if isinstance(result, Ranking) else None
    estimate = result.estimates[result.best] if isinstance(result, Ranking) else result
    rows = {estimate.method: sentences.interval(estimate)} | estimate.estimates
    candidates = {str(name): sentences.interval(each) for name, each in ranking.estimates.items()} if ranking else {}
    compared = {"against": estimate.against} if estimate.against else {}
    template = jinja2.Environment(autoescape=True).from_string((files(__package__) / "page.html").read_text("utf-8"))
    page = template.render(
        title=title,
        estimate=estimate,
        ranking=ranking,
        headline=sentences.verdict(estimate, ranking.best if ranking else None),
        question=sentences.question(estimate, ranking.level if ranking else None),
        notes=sentences.tuning(result) if isinstance(result, Tuning) else [],
        rows=rows,
        intervals=plots.intervals(rows | compared, estimate.logged),
        candidates=candidates and plots.intervals(candidates | compared, estimate.logged),
        weights=plots.weights(estimate.weights),
        number=sentences.number,
        shares=sentences.shares(estimate),
        references=sentences.references(estimate),
    )
    storage.write_atomically(path := Path(path).expanduser(), page.encode())
    return path
