"""Figures 3 and 4: ten Gaussians fitted to each of ten shards, and combined in every way."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import shardfuse
from shardfuse.table import Array

SHARDS = COMPONENTS = 10
METHODS = ("kl", "bootstrap", "matched", "linear")
YEAR_TRAIN_ROWS = 463_715

Scores = dict[str, list[float]]  # each estimator's mean log-likelihood: [train, test]


@dataclass(frozen=True)
class Data:
    train: Array
    test: Array
    labels: Array | None = None


def read_npz(path: Path) -> Data:
    with np.load(path) as arrays:
        train, test = (arrays[key].astype(float) for key in ("train", "test"))
        return Data(train, test, arrays["train_labels"])


def read_year(path: Path) -> Data:
    """YearPredictionMSD: the first column is the year, which is not a feature."""
    rows = np.loadtxt(path, delimiter=",", ndmin=2)[:, 1:]
    if len(rows) <= YEAR_TRAIN_ROWS:
        raise ValueError(
            f"{path} has {len(rows):,} rows, but YearPredictionMSD has {YEAR_TRAIN_ROWS:,} to "
            "train on and more to test on"
        )
    return Data(rows[:YEAR_TRAIN_ROWS], rows[YEAR_TRAIN_ROWS:])


def trial(data: Data, size: int, splits: tuple[str, ...], seed: int) -> dict[str, Scores]:
    """Draw `size` training rows, and score every estimator under each split of them."""
    chosen = np.random.default_rng([size, seed]).permutation(len(data.train))[:size]
    rows = data.train[chosen]

    def fit(part: Array) -> shardfuse.Model:
        return shardfuse.fit(part, "gaussian", COMPONENTS, seed=seed)

    def score(*models: shardfuse.Model) -> list[float]:
        return [float(np.mean([m.logpdf(x).mean() for m in models])) for x in (rows, data.test)]

    results = {}
    with warnings.catch_warnings():
        # Small shards hold fewer than ten components, which is part of the experiment.
        warnings.simplefilter("ignore", shardfuse.ShardfuseWarning)
        central = score(fit(rows))
        for split in splits:
            by_label = split == "label" and data.labels is not None
            owner = data.labels[chosen] if by_label else np.arange(len(rows)) % SHARDS
            local = [fit(rows[owner == shard]) for shard in np.unique(owner)]
            results[split] = {"central": central, "local": score(*local)} | {
                method: score(shardfuse.combine(local, method, COMPONENTS, seed=seed))
                for method in METHODS
            }
    return results
