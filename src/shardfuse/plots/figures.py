"""The layout and ink of each picture."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse, Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, MultipleLocator

from shardfuse.diagnostics.trial import Trial
from shardfuse.families.capabilities import Periodic
from shardfuse.io.escaping import abridged
from shardfuse.plots.densities import bin_edges, density, extent, grid, histogram
from shardfuse.plots.scene import Scene
from shardfuse.table import Array

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
INK, DATA, DOTS = "#111111", "#d9d9d9", "#9a9a9a"
MOST_LABELS = 12
MOST_DOTS = 3000


def model_figure(scene: Scene) -> Figure:
    count, others = len(scene.columns), len(scene.models) - scene.has_main
    apart = others <= len(COLOURS)  # few enough for a colour and a panel each
    panels = [[i] for i in range(others)] if apart else [list(range(others))]
    panels = [*panels, *[[others]] * scene.has_main] if scene.plane else []
    across = count if count <= 4 else 3 if count in (5, 6, 9) else 4
    down = -(-count // across)
    width = max(2.4 * across, 1.9 * len(panels), 6.5 if count > 1 else 4.5)
    heights = [min(width / len(panels) + 0.45, 3.2)] if panels else []
    heights.append((2.1 if down == 1 else 1.65) * down)
    figure = Figure(figsize=(width, sum(heights) + 0.35))
    parts: Any = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]

    inks: list[dict[str, Any]] = [
        {"color": COLOURS[i], "linewidth": 1.0}
        if apart
        else {"color": COLOURS[0], "linewidth": 0.4}
        for i in range(others)
    ] + [{"color": INK, "linewidth": 1.6}] * scene.has_main
    titles = [abridged(scene.names[p[0]]) if len(p) == 1 else f"{len(p)} models" for p in panels]
    if panels:
        row = parts[0].subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
        for axes, shown, title in zip(row, panels, titles, strict=True):
            _components(axes, scene, shown, inks)
            axes.set_title(title if len(panels) > 1 else "")
            axes.label_outer()
    for place, at in enumerate(scene.columns):
        axes = parts[-1].add_subplot(down, across, place + 1)
        is_labelled = scene.models[-1].columns[at] in scene.models[-1].family.labels
        (_labels if is_labelled else _numbers)(axes, scene, at, inks)
        axes.set_xlabel(_column(scene.models[-1].columns[at]))
        _ticks(axes.yaxis)
        axes.tick_params(labelsize=7)

    keys = [(Line2D([], [], **ink), abridged(n)) for ink, n in zip(inks, scene.names, strict=True)]
    entries: list[Any] = keys if apart else [(keys[0][0], f"{others} models"), *keys[others:]]
    entries += [(Patch(color=DATA), "data")] * (scene.data is not None)
    handles, labels = zip(*entries, strict=True)
    columns = int(width * 12 / (max(map(len, labels)) + 6))
    figure.legend(handles, labels, loc="outside lower center", ncols=max(1, columns))
    return figure


def _components(axes: Any, scene: Scene, shown: list[int], inks: list[dict[str, Any]]) -> None:
    plane = scene.plane
    assert plane is not None
    clouds = [plane.project(rows) for rows in scene.drawn]
    periods = [scene.period(at) if len(plane.at) == 2 else None for at in plane.at[:2]]
    if scene.data is not None:
        dots = plane.project(scene.data[:MOST_DOTS])
        for side, at in enumerate(plane.at if len(plane.at) == 2 else ()):
            dots[:, side] = _wrapped(scene, at, dots[:, side])
            # Spread rounded values over their rounding, or equal ones would hide each other.
            dots[:, side] += scene.step(at) * np.random.default_rng(side).uniform(
                -0.45, 0.45, len(dots)
            )
        axes.scatter(*dots.T, s=2.5, color=DOTS, alpha=0.45, linewidths=0, rasterized=True)
        clouds.append(dots)
    for side, limit in enumerate((axes.set_xlim, axes.set_ylim)):
        low, high = extent(*(cloud[:, side] for cloud in clouds))
        margin = (high - low) / 20
        limit(_turn(scene, plane.at[side]) if periods[side] else (low - margin, high + margin))
        _ticks((axes.xaxis, axes.yaxis)[side], periods[side])
    copies = list(product(*((-p, 0, p) if p else (0,) for p in periods)))
    for index in shown:
        colour, line = inks[index]["color"], min(inks[index]["linewidth"], 1.2)
        if scene.models[index].family.mixed:  # its components are many, and no ellipses
            some = clouds[index][: MOST_DOTS // len(shown)].T
            axes.scatter(*some, s=1.5, color=colour, alpha=0.5, linewidths=0, rasterized=True)
            continue
        line *= 1 if scene.models[index].components <= 8 else 0.55
        for weight, mean, covariance in scene.ellipses(scene.models[index]):
            variances, directions = np.linalg.eigh(covariance)
            width, height = 4 * np.sqrt(np.maximum(variances, 0))
            angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
            share = weight / scene.models[index].weights.max()
            fill = (colour, 0.3 * min(weight, 0.5) if len(shown) == 1 else 0)
            edge = (colour, 0.15 + 0.85 * np.sqrt(share))
            for centre in mean + copies:
                axes.add_artist(
                    Ellipse(centre, width, height, angle=angle, fc=fill, ec=edge, lw=line)
                )
    axes.tick_params(labelsize=7)
    axes.set(xlabel=_column(plane.names[0]), ylabel=_column(plane.names[1]))


def _ticks(axis: Any, period: float | None = None, whole: bool = False) -> None:
    if period and period % 4 == 0:
        axis.set_major_locator(MultipleLocator(period / 4))
    else:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole))


def _turn(scene: Scene, at: int) -> tuple[float, float]:
    """The one turn in which an angle's family puts its values."""
    period = scene.period(at) or 0.0
    start = min(float(_wrapped(scene, at, np.array(-period / 2))), 0.0)
    return start, start + period


def _column(name: str) -> str:
    return abridged(f"column {name}" if name.isdecimal() else name)


def _wrapped(scene: Scene, at: int, values: Array) -> Array:
    return factor.wrap(values) if isinstance(factor := scene.factor(at), Periodic) else values


def _numbers(axes: Any, scene: Scene, at: int, inks: list[dict[str, Any]]) -> None:
    family = scene.models[-1].family
    whole, step = family.columns[at] in family.whole_ranges, scene.step(at)
    drawn = [rows[:, at] for rows in scene.drawn]
    data = np.empty(0) if scene.data is None else _wrapped(scene, at, scene.data[:, at])
    data = data[~np.isnan(data)]
    period = scene.period(at)
    low, high = _turn(scene, at) if period else extent(data, *drawn)
    origin = np.sort(data)[len(data) // 2] if len(data) else 0.0
    edges = bin_edges(low, high, step, 0.0 if whole else origin, len(data) or 10**6)
    heights = [histogram(values, edges, period).max() for values in (data, *drawn)]
    if len(data):
        axes.stairs(histogram(data, edges, period), edges, fill=True, color=DATA, linewidth=0)
        if (beyond := np.mean((data < edges[0]) | (data > edges[-1]))) > 0.005:
            axes.set_title(f"{beyond:.1%} out of range", size=7, loc="right")
    peak = 0.0
    for model, values, ink in zip(scene.models, drawn, inks, strict=True):
        if model.unseen()[at]:
            continue
        points = grid(model, at, edges[0], edges[-1])
        points = (
            np.unique(np.rint(points).clip(np.ceil(edges[0]), edges[-1] // 1)) if whole else points
        )
        if (curve := density(model, family.columns[at], points)) is None:
            axes.stairs(curve := histogram(values, edges, period), edges, **ink)
        else:
            marker = "o" if whole and len(points) <= 40 else ""
            line, size = ("", 2) if marker and len(points) <= 3 else ("-", 1)
            axes.plot(points, curve, marker + line, markersize=size * (1 + ink["linewidth"]), **ink)
        peak = max(peak, curve.max())
    # A spike on a repeated value is cut off, or it would flatten everything else.
    top = 1.06 * max(heights[0], min(peak, 1.4 * max(heights))) or 1
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, top))
    axes.set_ylabel("probability" if whole else "density", size=7)
    _ticks(axes.xaxis, period, whole)
    if period:
        axes.set_xlim(low, high)


def _labels(axes: Any, scene: Scene, at: int, inks: list[dict[str, Any]]) -> None:
    name = scene.models[-1].columns[at]
    labels = scene.models[-1].family.labels[name]
    codes = np.arange(len(labels), dtype=float)
    seen = [i for i, model in enumerate(scene.models) if not model.unseen()[at]]
    edges, mixed = np.arange(len(labels) + 1) - 0.5, scene.models[-1].family.mixed
    chances = np.array(
        [
            histogram(scene.drawn[i][:, at], edges)
            if mixed
            else density(scene.models[i], name, codes)
            for i in seen
        ]
    )
    shown = np.sort(
        np.argsort(-chances.sum(0), kind="stable")[: min(MOST_LABELS, len(labels) - bool(mixed))]
    )
    places = np.arange(len(shown))
    if scene.data is not None:
        shares = histogram(scene.data[:, at], edges)
        axes.bar(places, shares[shown], color=DATA)
    for rank, index in enumerate(seen):
        shift, ink = 0.6 * ((rank + 0.5) / len(seen) - 0.5), inks[index]
        size = 2 + 1.6 * ink["linewidth"]
        axes.plot(
            places + shift, chances[rank, shown], "o", color=ink["color"], ms=size, clip_on=False
        )
    texts = [abridged(labels[code], 14) for code in shown]
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(
        places, texts, **(slant if len(texts) * max(map(len, texts), default=0) > 26 else {})
    )
    axes.set_ylim(bottom=0)
    axes.set_ylabel("probability", size=7)
    if len(labels) - bool(mixed) > len(shown):
        axes.set_title(f"{len(shown)} of {len(labels) - bool(mixed):,} labels", size=7, loc="right")


def comparison_figure(trials: Sequence[Trial]) -> Figure:
    figure = Figure(figsize=(8, 0.3 * len(trials) + 0.7))
    row = figure.subplots(1, 3, sharey=True, width_ratios=(2, 1, 1))
    colours = [{"central": INK, "local": DOTS}.get(t.method, COLOURS[0]) for t in trials]
    panels: list[tuple[str, str, Any]] = [
        ("loss", "test loss against the central fit (nats per row)", "{:z.4f}".format),
        ("seconds", "seconds", "{:.2f}".format),
        ("bytes", "bytes sent", EngFormatter("B", places=0)),
    ]
    for axes, (field, title, form) in zip(row, panels, strict=True):
        values = np.array([getattr(trial, field) for trial in trials], dtype=float)
        lengths = np.where(np.isfinite(values), values, 0)
        bars = axes.barh(range(len(trials)), lengths, height=0.62, color=colours)
        texts = [form(v) if np.isfinite(v) else "n/a" if np.isnan(v) else "∞" for v in values]
        for bar, text in zip(bars, texts, strict=True):
            end = (max(bar.get_width(), 0), bar.get_center()[1])
            axes.annotate(text, end, (3, 0), textcoords="offset points", va="center", size=7)
        low, high = min(lengths.min(), 0), max(lengths.max(), 0)
        axes.set(xlabel=title, xlim=(1.05 * low, high + (0.3 * (high - low) or 1)), xticks=[])
        axes.spines[["bottom", "left"]].set_visible(False)
        axes.axvline(0, color=INK, linewidth=0.6)
        axes.tick_params(left=False)
    row[0].set_yticks(range(len(trials)), [trial.method for trial in trials])
    row[0].invert_yaxis()
    return figure
