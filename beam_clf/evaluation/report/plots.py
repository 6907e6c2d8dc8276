"""The page's plots, as inline SVG.

No label or term is ever drawn: those stay in the HTML, where the browser has fonts for them.
"""

import io
import re
from collections.abc import Callable
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from beam_clf.evaluation.figures import Evaluation
from beam_clf.evaluation.text import MOST_COLUMNS

Figures = dict[str, Any]

_BLUE, _ORANGE, _GREY = "#2563a8", "#d9730d", "#98a2b0"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "beam-clf",  # the same run gives the same page
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ecf1",
    "xtick.color": "#566070",
    "ytick.color": "#566070",
    "axes.labelcolor": "#566070",
}


def draw(evaluation: Evaluation, figures: Figures) -> dict[str, str]:
    """Those plots that these results allow, by name."""
    plots: dict[str, Callable[[Axes], None]] = {}
    if figures.get("curves"):
        plots["roc"] = lambda axes: _roc(axes, figures)
        plots["precision_recall"] = lambda axes: _precision_recall(axes, figures)
    if len(figures["labels"]) > MOST_COLUMNS:
        plots["labels"] = lambda axes: _labels(axes, figures)
    if figures["calibration"]:
        plots["calibration"] = lambda axes: _calibration(axes, figures)
    if any(fold.history for fold in evaluation.folds):
        plots["learning"] = lambda axes: _learning(axes, evaluation)
    with matplotlib.style.context(["default", _STYLE]):
        return {name: _svg(plot) for name, plot in plots.items()}


def _svg(plot: Callable[[Axes], None]) -> str:
    figure, file = Figure(figsize=(5, 3.1), layout="constrained"), io.StringIO()
    plot(figure.subplots())
    figure.savefig(
        file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    drawing = file.getvalue()
    # Inside HTML it needs no prologue and no namespaces, and the groups' ids would repeat.
    return re.sub(r' xmlns(:\w+)?="[^"]*"|(?<=<g) id="[^"]*"', "", drawing[drawing.index("<svg") :])


def _percent(share: float, _: object) -> str:
    return f"{100 * share:.4g}%"


def _shares(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up, ylim=(-0.02, 1.03))
    axes.xaxis.set_major_formatter(_percent)
    axes.yaxis.set_major_formatter(_percent)
    axes.xaxis.set_minor_locator(NullLocator())


def _roc(axes: Axes, figures: Figures) -> None:
    curves, (negative, positive) = figures["curves"], figures["labels"][:2]
    # The rates that matter are tiny, so the scale is logarithmic, down to one document.
    least = 10.0 ** -len(str(figures["per_label"][negative]["support"]))
    axes.set_xscale("symlog", linthresh=least, linscale=0.4)
    axes.plot(curves["false_positive_rate"], curves["recall"], color=_BLUE)
    recall = figures["per_label"][positive]["recall"]
    axes.plot(figures["false_positive_rate"], recall, "o", color=_ORANGE)
    axes.set_xlim(-least / 10, 1)
    _shares(axes, "false-positive rate", "recall")


def _precision_recall(axes: Axes, figures: Figures) -> None:
    curves, own = figures["curves"], figures["per_label"][figures["positive"]]
    axes.plot(curves["recall"], curves["precision"], color=_BLUE)
    if own["precision"] is not None:
        axes.plot(own["recall"], own["precision"], "o", color=_ORANGE)
    _shares(axes, "recall", "precision")


def _labels(axes: Axes, figures: Figures) -> None:
    tested = [own for own in figures["per_label"].values() if own["support"]]
    sizes, scores = ([own[name] for own in tested] for name in ("support", "f1"))
    axes.scatter(sizes, scores, 22, _BLUE, alpha=0.6, linewidths=0)
    _shares(axes, "test documents with the label", "F1")
    axes.set_xlim(0, 1.05 * max(sizes))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")


def _calibration(axes: Axes, figures: Figures) -> None:
    bins = figures["calibration"]
    promised, kept = ([one[name] for one in bins] for name in ("probability", "accuracy"))
    areas = [8 + 260 * (one["documents"] / figures["documents"]) ** 0.6 for one in bins]
    axes.plot([0, 1], [0, 1], "--", color=_GREY, linewidth=1)
    axes.scatter(promised, kept, areas, _BLUE, alpha=0.75, linewidths=0, clip_on=False)
    _shares(axes, "probability that the model gave", "share that was right")
    axes.set_xlim(max(min(promised) - 0.08, 0), 1.03)


def _learning(axes: Axes, evaluation: Evaluation) -> None:
    mistakes = axes.twinx()
    for fold in evaluation.folds:
        epochs = range(1, len(fold.history) + 1)
        axes.plot(epochs, [one.loss for one in fold.history], ".-", color=_BLUE, linewidth=1)
        wrong = [one.mistakes for one in fold.history]
        mistakes.plot(epochs, wrong, ".--", color=_ORANGE, linewidth=1)
    for side, name, colour in ((axes, "mean loss", _BLUE), (mistakes, "mistakes", _ORANGE)):
        side.set_ylabel(name, color=colour)
        side.set_ylim(bottom=0)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    mistakes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    mistakes.yaxis.set_major_formatter("{x:,.0f}")
    mistakes.grid(False)
