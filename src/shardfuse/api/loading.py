"""Models from files and from scikit-learn."""

from collections.abc import Sequence
from typing import Any

from shardfuse.api.model import Model
from shardfuse.io.models.files import read_model
from shardfuse.io.models.scikit import from_gaussian_mixture
from shardfuse.io.output import PathName


def load(path: PathName) -> Model:
    """Read and check a model file; `-` is stdin."""
    return Model.of(read_model(path))


def as_model(model: Model | PathName) -> Model:
    return model if isinstance(model, Model) else load(model)


def from_sklearn(
    gaussian_mixture: Any,
    n_rows: float,
    columns: Sequence[str] | None = None,
    name: str | None = None,
) -> Model:
    """Take over a fitted `GaussianMixture`, which does not know how many rows it saw."""
    return Model.of(from_gaussian_mixture(gaussian_mixture, n_rows, columns, name))
