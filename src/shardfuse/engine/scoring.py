"""Log-densities and posteriors of new rows, which may lie outside a model's support."""

from collections.abc import Callable
from itertools import compress

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import map_posteriors
from shardfuse.engine.validation import conform, outside, scan, support_error
from shardfuse.errors import warn
from shardfuse.families.base import VALUES
from shardfuse.mixture.fitted import Fitted
from shardfuse.table import Array, Table


class Scorer:
    """One table under one model. A row outside the support has log-density -inf."""

    def __init__(self, model: Fitted, table: Table) -> None:
        self.model, family, unseen = model, model.family, model.unseen()
        table = conform(table, family)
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
                self._impossible[span] = (bad & ~unseen).any(1)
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
        return self._scores(lambda resp: ())[0]

    def posteriors(self) -> Array:
        """Return (n_rows, K). An impossible row's come from its other cells."""
        return self._scores(lambda resp: (resp.T,))[1]

    def assignments(self) -> list[Array]:
        """Return each row's log-density, its likeliest component, and that one's posterior."""
        return self._scores(lambda resp: (resp.argmax(0), resp.max(0)))

    def _scores(self, more: Callable[[Array], tuple[Array, ...]]) -> list[Array]:
        chunks = map_posteriors(self._data, self.model, lambda rows, resp, _: (rows, *more(resp)))
        scores = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
        if self._impossible is not None:
            scores[0][self._impossible] = -np.inf
        return scores
