"""Log-densities and posteriors of new rows, which may lie outside a model's support."""

from collections.abc import Callable
from itertools import compress

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import map_posteriors
from shardfuse.engine.validation import conform, outside, scan, support_error
from shardfuse.errors import warn
from shardfuse.families.base import VALUES
from shardfuse.families.natural import MIN_PROBABILITY
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.labels import POOL, label_rows
from shardfuse.mixture.mixture import Mixture
from shardfuse.table import Array, Table


def pool_log_shares(model: Fitted, rows: Array) -> Array:
    """Return what each row's log-density gains or loses by labels that the model does not list.

    Such a label gets one row's share of the pool, as a label that occurred once would. Without a
    pool it gets the least probability that a listed label has in a mixture.
    """
    counts, unseen = label_rows(model.family, model.own_statistics()), model.unseen()
    shares = np.zeros(len(rows))
    for index, name in enumerate(model.columns):
        if name not in counts or unseen[index]:
            continue
        if POOL in (own := counts[name]):
            shares -= np.log(max(own[POOL], 1)) * (rows[:, index] == list(own).index(POOL))
        else:
            shares += np.log(MIN_PROBABILITY / len(own)) * (rows[:, index] < 0)
    return shares


def _with_every_label_possible(model: Fitted) -> Mixture:
    """Raise probabilities of zero, which a listed label has if its column was suppressed."""
    parts = [
        {k: np.where(p > 0, p, MIN_PROBABILITY / p.shape[1]) for k, p in own.items()}
        if factor.labelled
        else own
        for factor, own in model.family.each(model.parameters)
    ]
    return Mixture(model.family, model.weights, model.family.join(parts))


class Scorer:
    """One table under one model. A row outside the support has log-density -inf.

    So has one with a label that the model does not list, if no threshold hid labels from it.
    """

    def __init__(self, model: Fitted, table: Table) -> None:
        self.model, family, unseen = model, model.family, model.unseen()
        self._table = table = conform(table, family)
        admits_new = model.disclosure is not None and model.disclosure.min_rows > 0
        self._mixture = _with_every_label_possible(model) if admits_new else model
        excused = unseen | [admits_new and name in family.labels for name in family.columns]
        self.n_missing = np.zeros(len(family.columns), dtype=int)  # cells in each column
        self._impossible: Array | None = None
        for span, n_missing, bad in scan(table, family):
            self.n_missing += n_missing
            if bad is not None:
                if len(huge := np.argwhere(bad & ~VALUES.holds(table.rows(span)))):
                    row, column = huge[0]
                    raise support_error(table, family, span.start + row, column, len(huge))
                if self._impossible is None:
                    self._impossible = np.zeros(len(table), dtype=bool)
                self._impossible[span] = (bad & ~excused).any(1)
        if (ignored := unseen & (self.n_missing < len(table))).any():
            names = ", ".join(map(repr, compress(family.columns, ignored)))
            warn(
                f"{table.name}: the values in {names} are not scored, as the model was fitted "
                "without any"
            )
        any_outside = self._impossible is not None
        if any_outside or unseen.any():

            def hide(rows: Array) -> Array:
                bad = outside(family, rows)
                return np.where(unseen if bad is None else bad | unseen, np.nan, rows)

            table = table.through(hide)
        self._data = Dataset(table, family, unseen | any_outside | (self.n_missing > 0))

    def log_densities(self) -> Array:
        """Return (n_rows,), each over the row's observed cells."""
        return self._scores(lambda resp: ())[0]

    def posteriors(self) -> Array:
        """Return (n_rows, K). An impossible row's come from its other cells."""
        return self._scores(lambda resp: (resp.T,))[1]

    def assignments(self) -> list[Array]:
        """Return each row's log-density, its likeliest component, and that one's posterior."""
        return self._scores(lambda resp: (resp.argmax(0), resp.max(0)))

    def _scores(self, more: Callable[[Array], tuple[Array, ...]]) -> list[Array]:
        chunks = map_posteriors(
            self._data, self._mixture, lambda rows, resp, _: (rows, *more(resp))
        )
        scores = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
        pooled = any(POOL in labels for labels in self.model.family.labels.values())
        if pooled or (self.model.family.labels and self._impossible is not None):
            for span in self._table.spans():
                scores[0][span] += pool_log_shares(self.model, self._table.rows(span))
        if self._impossible is not None:
            scores[0][self._impossible] = -np.inf
        return scores
