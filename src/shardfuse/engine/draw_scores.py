"""Log-densities of a model's own draws, with the same cells missing as in some real rows."""

from collections.abc import Iterator

import numpy as np

from shardfuse.engine.scoring import Scorer
from shardfuse.mixture.fitted import Fitted
from shardfuse.table import Array, Table, missing_patterns

# The quantile of the draws that surprise is measured from. The median would be unsteady, as many
# mixtures give half their rows to a few very narrow components.
REFERENCE = 0.1
MIN_DRAWS = 32  # for a pattern; its error then averages out over the many rare patterns


def log_densities(model: Fitted, rows: Array) -> Array:
    """Score rows that are coded as the model's draws are."""
    if (unseen := model.unseen()).any():
        rows = np.where(unseen, np.nan, rows)
    table = Table("draws", model.columns, rows, labels=model.family.labels)
    return Scorer(model, table).log_densities()


def patterns_of(model: Fitted, rows: Array) -> tuple[Array, Array]:
    """Return the (n_patterns, n_columns) patterns of missing cells, and each row's pattern.

    Where the model scores which cells are missing, its draws have their own, and there is one.
    """
    missing = np.isnan(rows) & ~model.unseen() & (model.family.mixed is None)
    if not missing.any():
        return missing[:1], np.zeros(len(rows), dtype=np.intp)
    keys, index = missing_patterns(missing)
    packed = np.frombuffer(keys.tobytes(), np.uint8).reshape(len(keys), -1)
    return np.unpackbits(packed, axis=1, count=rows.shape[1]).astype(bool), index


def draw_scores(
    model: Fitted, patterns: Array, count: int, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield the log-densities of `count` draws for each pattern in turn, a block at a time."""
    done = 0
    for rows in model.draw(count * len(patterns), rng):
        rows[patterns[np.arange(done, done := done + len(rows)) // count]] = np.nan
        yield log_densities(model, rows)


def draws_for(shares: Array, most: int) -> Array:
    """Return how many draws each pattern gets, by its share of the rows: a few distinct sizes."""
    return np.maximum(most / 4 ** np.floor(-np.log2(shares) / 2), MIN_DRAWS).astype(int)


def references(model: Fitted, patterns: Array, counts: Array, rng: np.random.Generator) -> Array:
    """Return each pattern's reference log-density, from so many draws."""
    found = np.empty(len(patterns))
    for count in np.unique(counts).tolist():
        scores = np.concatenate(list(draw_scores(model, patterns[counts == count], count, rng)))
        found[counts == count] = reference_of(scores.reshape(-1, count))
    return found


def reference_of(scores: Array) -> Array:
    return np.quantile(np.maximum(scores, -1e300), REFERENCE, axis=-1, method="median_unbiased")
