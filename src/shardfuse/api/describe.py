"""What a model holds, as plain values."""

from typing import Any

from shardfuse.api.loading import as_model
from shardfuse.api.model import Model
from shardfuse.io.output import PathName


def describe(model: Model | PathName) -> dict[str, Any]:
    """Return what `shardfuse show --json` prints. A column that was never seen has None."""
    model = as_model(model)
    family, record, labels = model.family, model.record, model.family.labels
    empty = {name for name, unseen in zip(model.columns, model.unseen(), strict=True) if unseen}

    def by_column(values: list[float], labelled: bool = False) -> dict[str, Any]:
        shown: dict[str, Any] = dict(zip(model.columns, values, strict=True))
        if labelled:
            shown |= {name: labels[name][int(shown[name])] for name in labels}
        return shown | dict.fromkeys(empty)

    centres, spreads = (part.tolist() for part in family.describe(model.parameters))
    specs = {name: factor.spec for factor in family.factors for name in factor.columns}
    return {
        "family": family.spec,
        "columns": list(model.columns),
        "families": {name: specs[name] for name in model.columns},
        "rows": float(model.rows),
        "shards": [shard.name for shard in model.shards],
        "method": record.method,
        "converged": record.converged,
        "iterations": record.iterations,
        "loglik": record.loglik,
        "curved": {
            f"{name} of {factor.spec}": values.tolist()
            for factor, own in family.each(model.parameters)
            for name, values in own.items()
            if not factor.full
        },
        "components": [
            {"weight": weight, "centre": by_column(centre, True), "spread": by_column(spread)}
            for weight, centre, spread in zip(model.weights.tolist(), centres, spreads, strict=True)
        ],
    }
