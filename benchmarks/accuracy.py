"""Test log-likelihood, in nats per row, beyond one flat round of combining."""

import warnings

import numpy as np
import pandas as pd

import shardfuse
from benchmarks import workloads
from benchmarks.measuring import header, row, seconds

SIZE = 10


def _fit_all(shards):
    warnings.simplefilter("ignore", shardfuse.ShardfuseWarning)
    return [shardfuse.fit(rows, components=SIZE) for rows in shards]


def _scores(test, *models):
    return [f"{model.logpdf(test).mean():.3f}" for model in models]


def pooling(settings):
    """How much of what pooling the rows would gain over a shard's own model one round recovers."""
    warnings.simplefilter("ignore", shardfuse.ShardfuseWarning)
    header("Table", "Shard", "Central", "Its K", "Combined", "Its K", "Recovered")
    for name, rows, test in _real_tables(settings.data):
        models = [shardfuse.fit(rows[start::10]) for start in range(10)]
        central, combined = shardfuse.fit(rows), shardfuse.combine(models)
        *own, best, ours = (_clipped(model.logpdf(test)) for model in (*models, central, combined))
        typical = np.median(own)
        row(
            name,
            f"{typical:.2f}",
            f"{best:.2f}",
            central.components,
            f"{ours:.2f}",
            combined.components,
            f"{(ours - typical) / (best - typical):.2f}",
        )


def _real_tables(data):
    for path in sorted((data / "tables").iterdir()):
        table = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
        held_out = table.pop("site") == "test"
        parts = (table[part].select_dtypes("number") for part in (~held_out, held_out))
        yield path.name.split(".")[0], *parts
    for name in ("magic", "penbased"):
        rows, test = workloads.stored(data / f"{name}.npz").load()
        yield name, np.random.default_rng(0).permutation(rows), test


def _clipped(logliks):
    """A few gross outliers among the test rows must not decide a comparison."""
    return np.maximum(logliks, np.quantile(logliks, 0.002, method="higher")).mean()


def best_bootstrap(settings):
    """Give the paper's bootstrap our local fits, our EM, and as many draws as `kl` can take."""
    header("Loss from our central fit", "bootstrap", "with 120,000 draws", "kl")
    for name in ("magic", "letter", "penbased", "satimage", "mnist_pca100"):
        rows, test = workloads.stored(settings.data / f"{name}.npz").load()
        models = _fit_all(np.array_split(np.random.default_rng(0).permutation(rows), 10))
        central = _fit_all([rows])[0].logpdf(test).mean()
        choices = {"method": "bootstrap"}, {"method": "bootstrap", "samples": 12_000}, {}
        combined = (shardfuse.combine(models, **choice) for choice in choices)
        row(name, *(f"{central - model.logpdf(test).mean():.2f}" for model in combined))


def history(settings):
    """One hundred days, combined at once, in a tree of tens, and one by one."""
    header(
        "100 shards",
        "Central",
        "Flat",
        "Tree",
        "Updates",
        "Variance, updates / flat",
        "Summary sizes",
    )
    for name in ("magic", "letter"):
        rows, test = workloads.stored(settings.data / f"{name}.npz").load()
        days = _fit_all(np.array_split(rows, 100))
        flat = shardfuse.combine(days)
        tree = shardfuse.combine(
            [shardfuse.combine(days[at : at + 10]) for at in range(0, 100, 10)]
        )
        for day in days:
            updated = shardfuse.combine(day, output=settings.scratch / f"{name}.model", update=True)
        ours, theirs = (m.statistics.total().blocks[0].variance for m in (updated, flat))
        sizes = ", ".join(str(len(model.detail)) for model in (flat, tree, updated))
        row(
            name,
            *_scores(test, *_fit_all([rows]), flat, tree, updated),
            f"{(ours / theirs).max():.6f}",
            sizes,
        )


def awkward(settings):
    rows = np.vstack(workloads.mixture_rows(20_000, 8, SIZE)) * 0.3
    rng = np.random.default_rng(0)
    noise = rng.normal(size=rows.shape)
    heavy = rows + noise / np.sqrt(rng.chisquare(3, (len(rows), 1)) / 3)
    collinear = (rows + noise) @ (np.ones((8, 8)) + 1e-4 * np.eye(8))
    methods = ("kl", "reduce", "bootstrap", "matched")
    header("10 shards of 2,000 x 8", "Central", *methods)
    for name, both in (
        ("Student's t, 3 degrees of freedom", heavy),
        ("Nearly collinear", collinear),
    ):
        train, test = np.split(both, 2)
        models = _fit_all(np.split(train, 10))
        combined = [shardfuse.combine(models, method) for method in methods]
        row(name, *_scores(test, *_fit_all([train]), *combined))


def rounds(settings):
    with np.load(settings.data / "mnist_pca100.npz") as table:
        rows, labels, test = table["train"].astype(float), table["train_labels"], table["test"]
    splits = {
        "at random": np.array_split(np.random.default_rng(0).permutation(rows), 10),
        "by digit": [rows[labels == digit] for digit in range(10)],
    }
    methods = ("linear", "matched", "bootstrap", "reduce", "kl")
    header("MNIST", "Central", *methods, "kl + 3 rounds", "kl + 10 rounds", "Ten fits s", "kl s")
    central = _fit_all([rows])
    for name, shards in splits.items():
        models, combined = [], []
        fitting = seconds(lambda: models.extend(_fit_all(shards)))  # noqa: B023
        for method in methods:
            combining = seconds(lambda: combined.append(shardfuse.combine(models, method)))  # noqa: B023
        refined = [shardfuse.refine(combined[-1], shards, count) for count in (3, 10)]
        row(name, *_scores(test, *central, *combined, *refined), fitting, combining)
