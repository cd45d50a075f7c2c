"""The model as Python users meet it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from shardfuse.engine.scoring import Scorer
from shardfuse.errors import UsageError
from shardfuse.io.models.files import write_model
from shardfuse.io.models.scikit import to_gaussian_mixture
from shardfuse.io.output import PathName
from shardfuse.io.shards import selection_for
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.reading import read_table
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.labels import without_pools
from shardfuse.parallel.threads import limit_cores
from shardfuse.table import Array, label_codes

BY_CONTENT = ReadOptions()


@dataclass(frozen=True, eq=False, repr=False)
class Model(Fitted):
    """A fitted mixture. Wherever it takes `rows`, they may be an array, a data frame or a path."""

    @classmethod
    def of(cls, fitted: Fitted) -> "Model":
        return cls(**{field.name: getattr(fitted, field.name) for field in fields(Fitted)})

    def __repr__(self) -> str:
        return (
            f"<Model {self.family.spec}: {self.components} component(s), "
            f"{len(self.columns)} column(s), {self.rows:,.10g} rows>"
        )

    def save(self, path: PathName) -> None:
        """Write the model file, atomically; `-` is stdout.

        It refuses to replace a table, an `update` history or another shard's model.
        """
        write_model(self, path)

    def logpdf(self, rows: Any, reading: ReadOptions = BY_CONTENT) -> Array:
        """Return each row's log-density over its observed cells; -inf if it is impossible."""
        with limit_cores():
            return self._scorer(rows, reading).log_densities()

    def predict(self, rows: Any, reading: ReadOptions = BY_CONTENT) -> Array:
        """Return each row's likeliest component, counted from 0."""
        with limit_cores():
            return self._scorer(rows, reading).assignments()[1]

    def predict_proba(self, rows: Any, reading: ReadOptions = BY_CONTENT) -> Array:
        """Return (rows, components) posterior probabilities."""
        with limit_cores():
            return self._scorer(rows, reading).posteriors()

    def sample(self, n: int, seed: int = 0) -> Array:
        """Return `n` independent rows. With labelled columns the array has dtype object."""
        with limit_cores():
            rows = np.concatenate([np.empty((0, len(self.columns))), *self.sample_blocks(n, seed)])
        if not self.family.labels:
            return rows
        mixed = rows.astype(object)
        for name, labels in self.family.labels.items():
            index = self.columns.index(name)
            codes = label_codes(rows[:, index])
            mixed[:, index] = np.array([*labels, None], dtype=object)[codes]
        return mixed

    def sample_blocks(self, n: int, seed: int = 0) -> Iterator[Array]:
        """Yield the rows of `sample` in bounded memory, with labels as their indices."""
        if n < 0 or seed < 0:
            raise UsageError("the number of rows and the seed must be at least 0")
        mixture, nameless = without_pools(self.empirical())
        yield from mixture.draw(n, np.random.default_rng(seed), self.unknown() | nameless)

    def to_sklearn(self) -> Any:
        """Return the equal `sklearn.mixture.GaussianMixture`."""
        return to_gaussian_mixture(self)

    def _scorer(self, rows: Any, reading: ReadOptions) -> Scorer:
        reading = replace(reading, hollow_rows=True)
        return Scorer(self, read_table(rows, selection_for(self), reading))
