"""The report's figures, as SVG text."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from offrl_torch.evaluation.intervals import Interval

INK, LOGGED = "#1f5fa8", "#777777"
STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
LONGEST_LABEL = 40


def intervals(rows: Mapping[str, Interval], logged: Interval) -> str:
    """One line for each row, over a band for the logging policy. An open end runs to the edge, with an arrow."""
    table = np.array([*rows.values(), logged])
    finite = table[np.isfinite(table)]
    margin = 0.15 * (np.ptp(finite) or abs(finite[0]) or 1)
    edges = finite.min() - margin, finite.max() + margin
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(7.5, 1.2 + 0.36 * len(rows)), layout="constrained")
        axes = figure.subplots()
        axes.axvspan(*table[-1, 1:].clip(*edges), color=LOGGED, alpha=0.2, linewidth=0)
        axes.axvline(logged.value, color=LOGGED, label="the logging policy")
        values, lowers, uppers = table[:-1].clip(*edges).T
        axes.hlines(range(len(rows)), lowers, uppers, color=INK)
        axes.plot(values, range(len(rows)), "o", color=INK)
        for place, (_, *ends) in enumerate(table[:-1]):
            for end, arrow in zip(ends, "<>", strict=True):
                axes.plot(np.clip(end, *edges), place, "|" if np.isfinite(end) else arrow, color=INK, markersize=8)
        labels = [name if len(name) <= LONGEST_LABEL else "…" + name[1 - LONGEST_LABEL :] for name in rows]
        axes.set_yticks(range(len(rows)), labels)
        axes.set(xlabel="value", ylim=(len(rows) - 0.5, -0.5))
        figure.legend(loc="outside upper right", frameon=False)
        return _svg(figure)


def weights(values: np.ndarray) -> str:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(7.5, 2.6), layout="constrained")
        axes = figure.subplots()
        axes.hist(values.round(6), bins=60, color=INK, log=True)
        axes.set(xlabel="weight", ylabel="count")
        return _svg(figure)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
