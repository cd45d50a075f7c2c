"""What a model says of a row's missing cells, given its other cells.

Rows are (n_rows, n_columns) in the model's own order and numbering of labels, as `conform` gives
them. A cell outside the model's support counts as missing when other cells are predicted.
"""

from collections.abc import Iterator
from dataclasses import replace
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
    presence,
    with_blanks,
)
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.labels import POOL, without_pools
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.predictive import LabelPrediction, NumberPrediction
from shardfuse.statistics.groups import ratio
from shardfuse.table import Array, Table

BLOCK_NUMBERS = 2**20  # in the posteriors of one block of rows, or in its rows for each component
NEGLIGIBLE = 1e-3  # of the likeliest component's posterior; a quantile's level moves by about that
NEGLIGIBLE_IN_TAILS = 1e-7
BLANK_CHANCE = 0.1
UNKNOWN_WEIGHT = 1e-6  # of a component in a column that it never observed


class Conditionals:
    """A model's distributions of missing cells, in one block of rows.

    Where a model knows which cells tend to be missing, a missing cell is evidence too, but for the
    chance `blank` that it was merely left out.
    """

    def __init__(self, model: Fitted, rows: Array, blank: float = BLANK_CHANCE) -> None:
        family = model.family
        family = replace(family, factors=tuple(with_blanks(f, blank) for f in family.factors))
        self.model, self.rows = replace(model, family=family), rows
        parts = family.factors, family.split(model.parameters), family.positions
        self._factors = list(zip(*parts, strict=True))
        bad, unseen = outside(model.family, rows), model.unseen()
        self._given = np.where(unseen if bad is None else bad | unseen, np.nan, rows)

    @cached_property
    def posteriors(self) -> Array:
        """Each component's probability given the observed cells, (n_rows, K)."""
        table = Table("rows", self.model.columns, self._given, labels=self.model.family.labels)
        posteriors = Scorer(self.model, table).posteriors()
        for factor, own, at in self._factors:
            if (more := partial_log_densities(factor, own, self._given.T[at])) is not None:
                posteriors = np.log(np.maximum(posteriors, 1e-300)) + more
                normalise(posteriors.T)
        return posteriors

    def predict(
        self, column: int, chosen: Array | slice = slice(None), negligible: float = NEGLIGIBLE
    ) -> NumberPrediction | LabelPrediction:
        """Return the distribution of a column in the `chosen` rows, where it must be missing."""
        family, name = self.model.family, self.model.columns[column]
        factor, own, at = next(part for part in self._factors if name in part[0].columns)
        weights = self.posteriors[chosen] * self.knowledge[:, column]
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
        odds = np.log(np.maximum(self.posteriors, 1e-300)) + missing @ np.log(self.knowledge).T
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
    def knowledge(self) -> Array:
        """The (K, n_columns) factors by which each component counts in predicting a column."""
        knowledge = np.where(self.model.unknown(), UNKNOWN_WEIGHT, 1.0)
        for factor, own, at in self._factors:
            if (chances := presence(factor, own)) is not None:
                knowledge[:, at] = np.maximum(chances, 1e-300)
        return knowledge

    def _draw(self, given: Array, component: Array, rng: np.random.Generator) -> Array:
        family, (source, nameless) = self.model.family, self._source
        parts = zip(self._factors, family.split(source.parameters), strict=True)
        drawn = [completed(f, own, s, given.T[at], component, rng).T for (f, own, at), s in parts]
        return np.where(nameless[component] & np.isnan(given), np.nan, family.by_column(drawn))

    @cached_property
    def _source(self) -> tuple[Mixture, Array]:
        return without_pools(self.model.empirical())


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
