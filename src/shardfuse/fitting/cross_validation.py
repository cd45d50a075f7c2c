"""Scores of a shard's rows under models that were fitted without them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.draw_scores import log_densities
from shardfuse.engine.e_step import e_step
from shardfuse.mixture.estimation import estimate, regularise, storable
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

FOLDS = 3
MIN_ROWS = 1.5  # that a component must keep outside a fold, or it is dropped


@dataclass(frozen=True)
class Refitter:
    """Refits by one EM step on the other rows, from where the whole fit put the components.

    That costs about one pass for all folds together.
    """

    data: Dataset  # the rows as EM saw them
    mixture: Mixture  # in the family of `data`
    m_step: Callable[[Statistics], Mixture]  # gives a mixture in the model's family

    @classmethod
    def of(cls, data: Dataset, model: Mixture, size_was_chosen: bool) -> "Refitter":
        family = model.family
        return cls(
            data,
            model,
            lambda s: estimate(family, regularise(family, storable(family, s), size_was_chosen)),
        )

    def scores(self, model: Fitted, rows: Array, positions: Array, fitted: Array) -> Array:
        """Return the held-out log-densities of `rows`, which are at these positions in `data`.

        `fitted` holds their log-densities under the model itself.
        """
        data, folds = self.data, [slice(start, None, FOLDS) for start in range(FOLDS)]
        tables = [data.table.take(positions[fold]) for fold in folds]
        if len(positions) < len(data):
            tables.append(data.table.without(np.sort(positions)))
        parts = [e_step(data.with_table(t), self.mixture, cache=False).statistics for t in tables]
        scores = np.empty(len(rows))
        for index, fold in enumerate(folds):
            others = reduce(add, parts[:index] + parts[index + 1 :])
            mixture = self.m_step(
                others[others.effective_n >= min(MIN_ROWS, others.effective_n.max())]
            )
            refitted = replace(model, weights=mixture.weights, parameters=mixture.parameters)
            scores[fold] = log_densities(refitted, rows[fold])
        # A fold's model has fewer rows than the real one, which widens the gap (Burman 1989). In a
        # mixture that makes up for the components having been placed with the fold's help.
        share = 1 if model.components > 1 else (2 * FOLDS - 2) / (2 * FOLDS - 1)
        return share * scores + (1 - share) * np.where(np.isfinite(fitted), fitted, 0)
