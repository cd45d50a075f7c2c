"""The model as Python users meet it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from shardfuse.api.frames import Frame, to_frame, with_booleans
from shardfuse.api.sampling import Given, draw_rows, sample_columns
from shardfuse.engine.scoring import Scorer
from shardfuse.io.models.files import write_model
from shardfuse.io.models.scikit import to_gaussian_mixture
from shardfuse.io.output import PathName
from shardfuse.io.shards import selection_for
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.reading import read_table
from shardfuse.mixture.fitted import Fitted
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

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """The labels of each column that has some, in the order of their probabilities.

        The empty label, if it is listed, is the pool of all others.
        """
        return self.family.labels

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

    def sample(
        self, n: int, seed: int = 0, *, given: Given = None, frame: Frame | None = None
    ) -> Any:
        """Return `n` independent rows, conditional on the `given` values by column.

        They are an array, of dtype object if there are labels, or a data frame of that library.
        """
        with limit_cores():
            if frame is not None:
                return to_frame(map(with_booleans, sample_columns(self, n, seed, given)), frame)
            blocks = self.sample_blocks(n, seed, given)
            rows = np.concatenate([np.empty((0, len(self.columns))), *blocks])
        if not self.family.labels:
            return rows
        mixed = rows.astype(object)
        for name, labels in self.family.labels.items():
            index = self.columns.index(name)
            codes = label_codes(rows[:, index])
            mixed[:, index] = np.array([*labels, None], dtype=object)[codes]
        return mixed

    def sample_blocks(self, n: int, seed: int = 0, given: Given = None) -> Iterator[Array]:
        """Yield the rows of `sample` in bounded memory, with labels as their indices."""
        yield from draw_rows(self, n, seed, given)

    def to_sklearn(self) -> Any:
        """Return the equal `sklearn.mixture.GaussianMixture`."""
        return to_gaussian_mixture(self)

    def _scorer(self, rows: Any, reading: ReadOptions) -> Scorer:
        reading = replace(reading, keep_empty_rows=True)
        return Scorer(self, read_table(rows, selection_for(self), reading))
