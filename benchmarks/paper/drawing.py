"""The figures. Every estimator keeps its colour and marker throughout."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from benchmarks.paper import ellipse
from benchmarks.paper.mixtures import Scores
from shardfuse import theory
from shardfuse.table import Array

STYLES = {  # Okabe and Ito's colours, which colour-blind readers can tell apart
    "central": {"color": "#000000", "marker": "o", "markerfacecolor": "none", "markersize": 7},
    "local": {"color": "#8c8c8c", "marker": "x"},
    "linear": {"color": "#d55e00", "marker": "s"},
    "matched": {"color": "#e69f00", "marker": "^"},
    "bootstrap": {"color": "#009e73", "marker": "D"},
    "kl": {"color": "#0072b2", "marker": "o"},
}
ROWS = "rows in all, $n$"

matplotlib.rcParams.update(
    {
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "lines.markersize": 4,
        "lines.linewidth": 1.2,
        "legend.frameon": False,
    }
)


def _save(figure: Figure, path: Path, names: Sequence[str] = (), *more: Line2D) -> None:
    if handles := [*(Line2D([], [], label=name, **STYLES[name]) for name in names), *more]:
        figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))
    figure.savefig(path, dpi=120, pil_kwargs={"optimize": True})


def figure_1(results: Mapping[int, dict[str, dict[str, float]]], path: Path) -> None:
    n, shards = np.array(list(results), dtype=float), ellipse.SHARDS
    kl, linear = (
        theory.predict(ellipse.MODEL, ellipse.THETA, method, shards=shards)
        for method in ("kl", "linear")
    )
    variance = 1 / theory.fisher_information(ellipse.MODEL, ellipse.THETA)[0, 0]
    # An MLE's own bias is beta / rows, and `linear` keeps a shard's: hence (shards - 1) beta / n.
    beta = abs(linear.bias[0]) / (shards - 1)
    panels = {
        "mse": ("(a) MSE against the central MLE", {"kl": kl.mse, "linear": linear.mse}, 2),
        "bias": ("(b) |Bias| against the central MLE", {"linear": abs(linear.bias[0])}, 1),
        "true_mse": (r"(c) MSE against $\theta^*$", {"central": variance}, 1),
        "true_bias": (r"(d) |Bias| against $\theta^*$", {"kl": beta, "linear": shards * beta}, 1),
    }
    figure, names = Figure((10.5, 3), layout="constrained"), ("central", "linear", "kl")
    for axes, (key, (title, limits, power)) in zip(
        figure.subplots(1, 4), panels.items(), strict=True
    ):
        for name in names if key.startswith("true") else names[1:]:
            axes.loglog(n, [abs(at[name][key]) for at in results.values()], **STYLES[name])
        for name, limit in limits.items():
            axes.loglog(n, limit / n**power, "--", color=STYLES[name]["color"], linewidth=0.9)
        axes.set(title=title, xlabel=ROWS)
    noise, axes = [2 * at["kl"]["bias_stderr"] for at in results.values()], figure.axes[1]
    axes.set_ylim(axes.get_ylim())
    axes.fill_between(n, axes.get_ylim()[0], noise, color="0.92", linewidth=0, zorder=0)
    axes.text(0.07, 0.04, "simulation\nnoise", color="0.35", transform=axes.transAxes)
    _save(figure, path, names, Line2D([], [], color="k", linestyle="--", label="theory"))


def figure_2(results: Mapping[int, dict[str, Array]], path: Path) -> None:
    """One histogram of theta for each n, all scaled to one width."""
    figure = Figure((10.5, 3.2), layout="constrained")
    edges = np.arange(-100.5, 101) * np.pi / 100
    titles = {"central": "(a) Central MLE", "kl": "(b) KL average", "linear": "(c) Linear average"}
    for axes, (name, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        colour = STYLES[name]["color"]
        for mode in (-np.pi / 2, np.pi / 2):
            axes.axhline(mode, color="0.8", linewidth=0.6, zorder=0)
        for place, found in enumerate(results.values()):
            counts = np.histogram(found[name], edges)[0]
            width = 0.85 * np.sqrt(counts / counts.max())  # the root keeps a rare mode visible
            axes.barh(edges[:-1], width, np.diff(edges), place, align="edge", color=colour)
        axes.set_xticks(range(len(results)), [f"{n:,}" for n in results])
        axes.set_yticks([-np.pi / 2, 0, np.pi / 2], [r"$-\pi/2$", "0", r"$\pi/2$"])
        axes.set(title=title, xlabel=ROWS, xlim=(-0.3, len(results)), ylim=(-2.1, 2.1))
    figure.axes[0].set_ylabel(r"estimate of $\theta$")
    _save(figure, path)


def likelihoods(results: Mapping[int, dict[str, Scores]], title: str, path: Path) -> None:
    sizes, splits = list(results), list(next(iter(results.values())))
    figure = Figure((8, 0.5 + 2.9 * len(splits)), layout="constrained")
    grid = figure.subplots(len(splits), 2, squeeze=False)
    for (row, column), axes in np.ndenumerate(grid):
        split = splits[row]
        lines = {name: [results[n][split][name][column] for n in sizes] for name in STYLES}
        if split == "label":  # a model of one label would flatten every other line
            best = max(lines.pop("local"))
            note = f"local: off the scale, {best:,.0f} at best".replace("-", "\N{MINUS SIGN}")
            axes.text(0.98, 0.4, note, ha="right", color="0.4", transform=axes.transAxes)
        for name, values in lines.items():
            axes.semilogx(sizes, values, **STYLES[name])
        letter, rows = "abcd"[2 * row + column], ("Training", "Test")[column]
        how = "split by label" if split == "label" else "split at random"
        axes.set(title=f"({letter}) {rows} rows, {how}", xlabel=ROWS)
        axes.set_ylabel("log-likelihood, nats per row")
        axes.set_xticks(sizes, [f"{n:,}" for n in sizes])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(axis="y", color="0.92")
    figure.suptitle(title, fontsize=10)
    _save(figure, path, list(STYLES))
