"""Redraw the paper's figures, and print the numbers behind them as Markdown tables."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.paper import drawing, ellipse, mixtures
from shardfuse import theory

ELLIPSE_ROWS = (50, 100, 250, 500, 1_000, 2_500, 10_000)
MISSPECIFIED_ROWS = (10, 30, 100, 250, 1_000)
MNIST_ROWS = (2_000, 5_000, 15_000, 60_000)
MAGIC_ROWS = (500, 1_500, 5_000, 15_216)
YEAR_ROWS = (5_000, 20_000, 100_000, mixtures.YEAR_TRAIN_ROWS)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]
    print(title, "", *lines, "", sep="\n", flush=True)


def figure_1(options: argparse.Namespace) -> None:
    results = {n: ellipse.errors(n, options.ellipse_trials) for n in ELLIPSE_ROWS}
    drawing.figure_1(results, options.output / "paper-1.png")
    shown = [(m, key) for key in ("mse", "bias", "excess") for m in ("kl", "linear")]

    def cell(n: int, method: str, key: str) -> str:
        scale, own = n if key == "bias" else n**2, results[n][method]
        return f"{scale * own[key]:.4g} ± {scale * own[f'{key}_stderr']:.2g}"

    kl, linear = (
        theory.predict(ellipse.MODEL, ellipse.THETA, method, shards=ellipse.SHARDS)
        for method in ("kl", "linear")
    )
    limits = [f"{value:.4g}" for value in (kl.mse, linear.mse, kl.bias[0], linear.bias[0], kl.mse)]
    table(
        "Figure 1: n x bias and n^2 x MSE against the central MLE; n^2 x excess MSE against theta*",
        ["n", *(f"{key}, {method}" for method, key in shown)],
        [*([f"{n:,}", *(cell(n, *at) for at in shown)] for n in results), ["theory", *limits, ""]],
    )


def figure_2(options: argparse.Namespace) -> None:
    results = {
        n: ellipse.estimates(ellipse.WRONG_MODEL, ellipse.TRUE_MEAN, n, options.ellipse_trials)
        for n in MISSPECIFIED_ROWS
    }
    drawing.figure_2(results, options.output / "paper-2.png")

    def shares(theta: np.ndarray) -> str:
        near = (np.abs(theta - mode) < np.pi / 8 for mode in (np.pi / 2, -np.pi / 2))
        return " / ".join(f"{100 * some.mean():.1f}" for some in near)

    table(
        "Figure 2: per cent of trials within pi/8 of pi/2, and of -pi/2",
        ["n", *results[MISSPECIFIED_ROWS[0]]],
        ([f"{n:,}", *map(shares, found.values())] for n, found in results.items()),
    )


def figure_3(options: argparse.Namespace) -> None:
    data = mixtures.read_npz(options.data / "mnist_pca100.npz")
    likelihoods(options, 3, "MNIST", data, MNIST_ROWS, ("random", "label"))


def figure_4(options: argparse.Namespace) -> None:
    if options.year is not None:
        likelihoods(options, 4, "YearPredictionMSD", mixtures.read_year(options.year), YEAR_ROWS)
    else:
        data = mixtures.read_npz(options.data / "magic.npz")
        likelihoods(options, 4, "MAGIC, in place of YearPredictionMSD", data, MAGIC_ROWS)


def likelihoods(
    options: argparse.Namespace,
    number: int,
    title: str,
    data: mixtures.Data,
    sizes: Sequence[int],
    splits: tuple[str, ...] = ("random",),
) -> None:
    def trial(size: int, seed: int) -> dict[str, mixtures.Scores]:
        if options.cache is None:
            return mixtures.trial(data, size, splits, seed)
        path = options.cache / f"{title.split(',')[0]}-{size}-{seed}.json"
        if not path.exists():
            path.write_text(json.dumps(mixtures.trial(data, size, splits, seed)))
        return json.loads(path.read_text())

    def mean(size: int) -> dict[str, mixtures.Scores]:
        trials = [trial(size, seed) for seed in range(options.trials)]
        return {
            split: {name: np.mean([t[split][name] for t in trials], 0).tolist() for name in scores}
            for split, scores in trials[0].items()
        }

    sizes = sorted({min(size, len(data.train)) for size in options.sizes or sizes})
    results = {size: mean(size) for size in sizes}
    drawing.likelihoods(results, title, options.output / f"paper-{number}.png")
    table(
        f"Figure {number}, {title}: test log-likelihood in nats per row, {options.trials} trial(s)",
        ["split", "n", *results[sizes[0]][splits[0]]],
        (
            [split, f"{n:,}", *(f"{test:.2f}" for _, test in results[n][split].values())]
            for split in splits
            for n in sizes
        ),
    )


FIGURES = {1: figure_1, 2: figure_2, 3: figure_3, 4: figure_4}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paper", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder with mnist_pca100.npz and magic.npz")
    add("--figures", type=int, nargs="+", choices=FIGURES, default=list(FIGURES))
    add("--trials", type=positive, default=1, help="for each n in Figures 3 and 4 (default 1)")
    add("--sizes", type=positive, nargs="+", help="the values of n in Figures 3 and 4")
    add("--ellipse-trials", type=positive, default=100_000, help="for each n in Figures 1 and 2")
    add("--year", type=Path, help="YearPredictionMSD.txt, to use in Figure 4 in place of MAGIC")
    add("--output", type=Path, default=Path("docs/images"), help="default: docs/images")
    add("--cache", type=Path, help="a folder that keeps finished trials of Figures 3 and 4")
    options = parser.parse_args()
    try:
        for folder in filter(None, (options.output, options.cache)):
            folder.mkdir(parents=True, exist_ok=True)
        for number in options.figures:
            FIGURES[number](options)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
