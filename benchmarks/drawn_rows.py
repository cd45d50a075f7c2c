"""Draw docs/images/any-table.png from sample_data: `python -m benchmarks.drawn_rows`."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import shardfuse

ROOT = Path(__file__).parents[1]
PAIRS = [("month", "temp"), ("temp", "dewp"), ("wind_speed", "wind_gust"), ("humid", "precip")]


def main():
    folder = ROOT / "sample_data/weather"
    models = shardfuse.fit_many(sorted(folder.glob("airport_*.csv")), "auto", exclude="time_hour")
    real = pd.read_csv(folder / "test.csv")
    drawn = shardfuse.combine(models).sample(len(real), frame="pandas")
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    grid = figure.subplots(2, len(PAIRS), sharex="col", sharey="col")
    sides = [("real, held out", real, "#444444"), ("drawn", drawn, "#0072b2")]
    for panels, (title, rows, colour) in zip(grid, sides, strict=True):
        for axes, (x, y) in zip(panels, PAIRS, strict=True):
            jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(rows)) * (x == "month")
            axes.scatter(rows[x] + jitter, rows[y], s=4, color=colour, alpha=0.35, linewidths=0)
            axes.set(xlabel=x, ylabel=y)
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].set_title(title, loc="left", color=colour, weight="bold")
    figure.savefig(ROOT / "docs/images/any-table.png", dpi=110)


if __name__ == "__main__":
    main()
