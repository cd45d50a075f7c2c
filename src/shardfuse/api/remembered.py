"""Reading rows for further EM steps in the way that a model's own rows were read."""

from shardfuse.errors import ShardfuseError
from shardfuse.io.shards import selection_for
from shardfuse.mixture.fitted import Fitted
from shardfuse.table import Missing, Selection


def selection_as_fitted(
    model: Fitted, weight_column: str | int | None, missing: Missing | None
) -> Selection:
    """Take each option that is None from the model's record. A weight column of "" means none."""
    record, statistics = model.record, model.statistics
    weight = record.weight_column if weight_column is None else str(weight_column)
    if weight is None and record.method == "fit" and statistics and statistics.is_weighted:
        raise ShardfuseError(
            "the model was fitted with weights, but does not name their column; give "
            "--weight-column, or --weight-column '' to go on without weights"
        )
    return selection_for(model, weight or None, missing or record.missing or "model")
