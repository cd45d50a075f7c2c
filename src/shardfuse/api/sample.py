"""Draw synthetic rows from a model."""

from typing import Any

from shardfuse.api.frames import Frame
from shardfuse.api.loading import as_model
from shardfuse.api.model import Model
from shardfuse.api.sampling import Given
from shardfuse.io.output import PathName


def sample(
    model: Model | PathName,
    n: int,
    *,
    given: Given = None,
    seed: int = 0,
    frame: Frame | None = None,
) -> Any:
    """Return `Model.sample` of a model or a model file."""
    return as_model(model).sample(n, seed, given=given, frame=frame)
