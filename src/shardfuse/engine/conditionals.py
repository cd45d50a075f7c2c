"""What a model says of a row's missing cells, given its other cells.

Rows are (n_rows, n_columns) in the model's own order and numbering of labels, as `conform` gives
them. A cell outside the model's support counts as missing when other cells are predicted.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from shardfuse.engine.e_step import normalise
from shardfuse.engine.scoring import Scorer
from shardfuse.engine.validation import outside
from shardfuse.families.capabilities import Periodic
from shardfuse.families.conditionals import (
    completed,
    conditional,
    has_conditionals,
    label_chances,
    partial_log_densities,
)
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.labels import POOL, without_pools
from shardfuse.mixture.predictive import LabelPrediction, NumberPrediction
from shardfuse.statistics.groups import members, ratio
from shardfuse.table import Array, Table

BLOCK_NUMBERS = 2**22  # in the posteriors of one block of rows, or in its rows for each component
NEGLIGIBLE = 1e-4  # of the likeliest component's posterior; a quantile moves by less than that
NEGLIGIBLE_IN_TAILS = 1e-7
UNKNOWN_WEIGHT = 1e-6  # of a component in a column that it never observed


class Conditionals:
    """A model's distributions of missing cells, in one block of rows."""

    def __init__(self, model: Fitted, rows: Array) -> None:
        self.model, self.rows = model, rows
        bad, unseen = outside(model.family, rows), model.unseen()
        self._given = np.where(unseen if bad is None else bad | unseen, np.nan, rows)

    @cached_property
    def posteriors(self) -> Array:
        """Each component's probability given the observed cells, (n_rows, K)."""
        table = Table("rows", self.model.columns, self._given, labels=self.model.family.labels)
        family, posteriors = self.model.family, Scorer(self.model, table).posteriors()
        for (factor, own), at in zip(
            family.each(self.model.parameters), family.positions, strict=True
        ):
            if (more := partial_log_densities(factor, own, self._given.T[at])) is not None:
                posteriors = np.log(np.maximum(posteriors, 1e-300)) + more
                normalise(posteriors.T)
        return posteriors

    def predict(
        self, column: int, chosen: Array | slice = slice(None), negligible: float = NEGLIGIBLE
    ) -> NumberPrediction | LabelPrediction:
        """Return the distribution of a column in the `chosen` rows, where it must be missing."""
        family, name = self.model.family, self.model.columns[column]
        factor, own, at = next(
            (factor, own, at)
            for (factor, own), at in zip(
                family.each(self.model.parameters), family.positions, strict=True
            )
            if name in factor.columns
        )
        weights = self.posteriors[chosen] * self._knowledge[:, column]
        if name in family.labels:
            chances = weights @ label_chances(factor, own, factor.columns.index(name))
            named = np.array([label != POOL for label in family.labels[name]])
            return LabelPrediction(ratio(chances, chances.sum(1, keepdims=True)), named)
        row, component = np.nonzero(~(weights < negligible * weights.max(1, keepdims=True)))
        weight = weights[row, component]
        x = self._given[chosen][:, at][row].T
        parts = conditional(factor, own, factor.columns.index(name), x, component)
        prediction = NumberPrediction(row, weight / np.bincount(row, weight)[row], parts)
        return prediction.on_circle(factor) if isinstance(factor, Periodic) else prediction

    def filled(self) -> Array:
        """Return the rows with each missing cell's median, or likeliest label."""
        rows, missing = self.rows.copy(), np.isnan(self.rows) & ~self.model.unseen()
        for column in np.flatnonzero(missing.any(0)).tolist():
            rows[missing[:, column], column] = self.predict(column, missing[:, column]).best()
        return rows

    def drawn(self, rng: np.random.Generator) -> Array:
        """Return the rows with one joint draw of the missing cells in each."""
        missing = np.isnan(self.rows) & ~self.model.unseen()
        odds = np.log(np.maximum(self.posteriors, 1e-300)) + missing @ np.log(self._knowledge).T
        cumulative = np.exp(odds - odds.max(1, keepdims=True)).cumsum(1)
        component = (cumulative < rng.random((len(odds), 1)) * cumulative[:, -1:]).sum(1)
        return np.where(missing, self._draw(self._given, component, rng), self.rows)

    def repeated(self, count: int, rng: np.random.Generator) -> Iterator[Array]:
        """Yield `count` draws given the first row, a block at a time.

        As in unconditional draws, a cell that its component never observed stays missing.
        """
        size, given = block_rows(self.model), self._given[:1]
        blank = self.model.unknown() & np.isnan(given)
        for start in range(0, count, size):
            component = rng.choice(len(blank), min(size, count - start), p=self.posteriors[0])
            rows = self._draw(given.repeat(len(component), axis=0), component, rng)
            yield np.where(blank[component], np.nan, rows)

    @cached_property
    def _knowledge(self) -> Array:
        """The (K, n_columns) factors by which each component counts in predicting a column."""
        return np.where(self.model.unknown(), UNKNOWN_WEIGHT, 1.0)

    def _draw(self, given: Array, component: Array, rng: np.random.Generator) -> Array:
        family, (source, nameless) = self.model.family, without_pools(self.model.empirical())
        drawn = np.empty(given.shape)
        for rows in members(component):
            drawn[rows] = family.sample(source.parameters, component[rows[0]], len(rows), rng)
        drawn[nameless[component]] = np.nan
        parts = zip(family.each(self.model.parameters), family.positions, strict=True)
        return family.by_column(
            [completed(f, own, given.T[at], drawn.T[at], component).T for (f, own), at in parts]
        )


def block_rows(model: Fitted) -> int:
    """Return how many rows `Conditionals` should be given at once."""
    numbers = max(model.components, min(model.components, 32) * len(model.columns))
    return int(np.clip(BLOCK_NUMBERS // numbers, 16, 2**15))


def from_the_rest(
    model: Fitted, rows: Array, column: int, negligible: float = NEGLIGIBLE
) -> NumberPrediction | LabelPrediction:
    """Return a column's distribution given the other cells of each row."""
    others = np.where(np.arange(rows.shape[1]) == column, np.nan, rows)
    return Conditionals(model, others).predict(column, negligible=negligible)


def cell_checks(model: Fitted, rows: Array) -> tuple[Array, Array]:
    """Return each cell's median and log tail probability, given the rest of its row.

    Both are (n_rows, n_columns). For labels they are the likeliest one, and the probability of one
    that is no likelier than the cell's. The tail is NaN in a missing cell and -inf outside the
    support; both are NaN in a column that the model cannot predict.
    """
    expected, log_tail = np.full((2, *rows.shape), np.nan)
    defined = {name for f in model.family.factors if has_conditionals(f) for name in f.columns}
    size = block_rows(model)
    usable = [name in defined for name in model.columns] & ~model.unseen()
    for column in np.flatnonzero(usable).tolist():
        for start in range(0, len(rows), size):
            span = slice(start, start + size)
            prediction = from_the_rest(model, rows[span], column, NEGLIGIBLE_IN_TAILS)
            expected[span, column] = prediction.best()
            log_tail[span, column] = prediction.log_tail(rows[span, column])
    if (bad := outside(model.family, rows)) is not None:
        log_tail[bad & ~np.isnan(log_tail)] = -np.inf
    return expected, log_tail
