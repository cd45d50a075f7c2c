"""Properties that every fit and combination should have, on any table.

The tests check them on generated tables. `python -m benchmarks DATA soundness` checks them on
random splits of real ones.
"""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import shardfuse
from shardfuse.table import Array

SPLITS = 300
CLIPPED = 0.02  # of the rows; a few wild ones, which a mixture leaves out, must not decide a score
WILD = -1e6  # a row that scores less was left out
LOCAL_OPTIMUM = 0.5  # nats per row by which two good searches may differ on a table with many ties


def score(model: shardfuse.Model, table: Array, weighted: bool) -> float:
    logliks = model.logpdf(table)
    least = np.quantile(logliks, CLIPPED, method="higher")
    return float(np.average(np.maximum(logliks, least), weights=table[:, -1] if weighted else None))


def violations(shards: list[Array], weighted: bool = False, **settings: object) -> Iterator[str]:
    """Yield a line for each property that fails. With `weighted`, the last column is the weight."""
    everything = np.vstack(shards)
    reading = {"weight_column": everything.shape[1] - 1} if weighted else {}

    def fit(table: Array, **more: object) -> shardfuse.Model:
        return shardfuse.fit(table, **{**settings, **reading, **more})

    def overall(model: shardfuse.Model) -> float:
        return score(model, everything, weighted)

    def lead_over_flat(model: shardfuse.Model) -> float:
        """Compare on the columns that the shard had, since each further one costs likelihood."""
        common = everything.copy()
        common[:, np.flatnonzero(model.unseen())] = np.nan
        return score(model, common, weighted) - score(flat, common, weighted)

    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("ignore", shardfuse.ShardfuseWarning)
        models = list(map(fit, shards))
        flat = shardfuse.combine(models, allow_duplicates=True)
        for model in models:
            history = Path(folder, "history.model")
            chain = shardfuse.combine(model, output=history, update=True, allow_duplicates=True)
        refined = shardfuse.refine(flat, shards, 3, allow_duplicates=True)
        named = {"flat": flat, "chain": chain, "refined": refined} | dict(enumerate(models))
        for name, model in named.items():
            model.save(path := Path(folder, f"{name}.json"))
            yield from (
                f"{name}: {fault}" for fault in _absurdities(shardfuse.load(path), everything)
            )

        first = shards[0]
        own = first, weighted
        shuffled = fit(np.random.default_rng(0).permutation(first))
        if (change := abs(score(shuffled, *own) - score(models[0], *own))) > 1e-6:
            yield f"row order changes the score by {change:.3g}"
        few, many = (fit(first, components=size) for size in (2, 4))
        if (loss := score(few, *own) - score(many, *own)) > allowance(many):
            yield f"4 components fit {loss:.3g} worse than 2"
        # One truncated component widens a tied covariance for all, as docs/methods.md says.
        widened = settings.get("covariance") == "tied" and flat.disclosure.truncated_components
        if (loss := np.median(list(map(lead_over_flat, models)))) > allowance(flat) and not widened:
            yield f"the combined model is {loss:.3g} below a typical shard's"
        if (loss := overall(flat) - overall(chain)) > allowance(flat):
            yield f"the chain of updates is {loss:.3g} below the flat combination"
        # Suppressing what rests on too few rows may cost likelihood; nothing else may.
        lost = refined.components < flat.components or (refined.unknown() > flat.unseen()).any()
        changed = refined.disclosure.truncated_components or refined.disclosure.decorrelated_columns
        if not (lost or changed):
            gains = refined.logpdf(everything) - (before := flat.logpdf(everything))
            weights = (before > WILD) * (everything[:, -1] if weighted else 1)
            if (gain := np.average(gains, weights=weights)) < -1e-6:
                yield f"refine lowers the likelihood by {-gain:.3g}"


def allowance(model: shardfuse.Model) -> float:
    """Return the nats per row that a local optimum, and regularisation, may cost this model."""
    return (
        LOCAL_OPTIMUM + model.family.free_parameters(model.components) / model.statistics.n_samples
    )


def _absurdities(model: shardfuse.Model, rows: Array) -> Iterator[str]:
    if not np.isfinite(model.logpdf(rows)).all():
        yield "a row has no finite score"
    span = np.nan_to_num(np.fmax.reduce(rows) - np.fmin.reduce(rows))
    for component in shardfuse.describe(model)["components"]:
        spread = np.array(list(component["spread"].values()), dtype=float)
        if (too_wide := spread > 3 * span[: len(spread)] + 1e-3).any():
            yield f"a standard deviation of {spread[too_wide].max():.3g} exceeds its column's range"
            return


def random_split(table: pd.DataFrame, seed: int) -> list[Array]:
    """Cut two to six shards of 30 to 1,500 rows from a table: at random, by site or by a column."""
    rng = np.random.default_rng(seed)
    rows = table.drop(columns="site").select_dtypes("number").to_numpy(float)
    keys = [rng.random(len(rows)), pd.factorize(table["site"])[0], rows[:, seed % rows.shape[1]]]
    parts = np.array_split(rows[np.argsort(keys[seed % 3], kind="stable")], rng.integers(2, 7))
    return [rng.permutation(part)[: int(30 * 50 ** rng.random())] for part in parts]


def real_splits(settings):
    tables = sorted((settings.data / "tables").iterdir())
    frames, failed = [pd.read_csv(path, low_memory=False) for path in tables], 0
    for seed in range(SPLITS):
        index = seed // 3 % len(tables)
        found = list(violations(random_split(frames[index], seed)))
        failed += bool(found)
        for fault in found:
            print(f"{tables[index].name}, split {seed}: {fault}", flush=True)
    print(f"{failed} of {SPLITS} splits broke a property")
