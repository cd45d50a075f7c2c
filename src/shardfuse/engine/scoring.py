"""Log-densities and posteriors of rows that a model may never have seen the like of."""

from collections.abc import Callable

import numpy as np

from shardfuse.engine.dataset import Sweep
from shardfuse.engine.validation import conform, outside, refusal, scan
from shardfuse.families.base import VALUES
from shardfuse.mixture.fitted import Fitted
from shardfuse.table import Array, Table


class Scorer:
    """One table under one model. A row outside the support has log-density -inf."""

    def __init__(self, model: Fitted, table: Table) -> None:
        self.model, family = model, model.family
        table = conform(table, family)
        self.gaps = np.zeros(len(family.columns), dtype=int)  # cells in each column
        self._impossible: Array | None = None
        for span, gaps, bad in scan(table, family):
            self.gaps += gaps
            if bad is not None:
                if len(absurd := np.argwhere(bad & ~VALUES.holds(table.rows(span)))):
                    raise refusal(
                        table, family, span.start + absurd[0, 0], absurd[0, 1], len(absurd)
                    )
                if self._impossible is None:
                    self._impossible = np.zeros(len(table), dtype=bool)
                self._impossible[span] = (bad & ~model.unseen()).any(1)
        unseen, spoilt = model.unseen(), self._impossible is not None
        if spoilt or unseen.any():

            def hide(rows: Array) -> Array:
                bad = outside(family, rows)
                return np.where(unseen if bad is None else bad | unseen, np.nan, rows)

            table = table.through(hide)
        self._rows = Sweep(table, family, unseen | spoilt | (self.gaps > 0))

    def log_densities(self) -> Array:
        return self._scores(lambda shares: ())[0]

    def posteriors(self) -> Array:
        """Return (rows, K). An impossible row's come from its other cells."""
        return self._scores(lambda shares: (shares.T,))[1]

    def assignments(self) -> list[Array]:
        """Return each row's log-density, its likeliest component, and that one's posterior."""
        return self._scores(lambda shares: (shares.argmax(0), shares.max(0)))

    def _scores(self, more: Callable[[Array], tuple[Array, ...]]) -> list[Array]:
        chunks = self._rows.posteriors(self.model, lambda rows, shares, _: (rows, *more(shares)))
        scores = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
        if self._impossible is not None:
            scores[0][self._impossible] = -np.inf
        return scores
