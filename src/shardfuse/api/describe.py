"""What a model holds, as plain values."""

from dataclasses import asdict
from itertools import compress
from typing import Any

import numpy as np

from shardfuse.api.loading import as_model
from shardfuse.api.model import Model
from shardfuse.io.output import PathName
from shardfuse.mixture.fitted import Disclosure
from shardfuse.mixture.labels import POOL, label_rows
from shardfuse.parallel.threads import limit_cores
from shardfuse.table import Array


def describe(model: Model | PathName, *, overall: bool = False) -> dict[str, Any]:
    """Return what `shardfuse show --json` prints. What a component never saw is None.

    `overall` adds a key of that name, which describes the whole population.
    """
    model = as_model(model)
    family, record, labels = model.family, model.record, model.family.labels

    def by_column(values: list[float], unknown: Array, labelled: bool = False) -> dict[str, Any]:
        shown: dict[str, Any] = dict(zip(model.columns, values, strict=True))
        if labelled:
            shown |= {name: labels[name][int(shown[name])] for name in labels}
        return shown | dict.fromkeys(compress(model.columns, unknown))

    centres, spreads = family.describe(model.empirical().parameters)
    # Summing a constant about another centre leaves a rounding error in its mean.
    noise = (spreads == 0) & (np.abs(centres) < 1e-6 * family.resolution)
    centres = np.where(noise, 0.0, centres)
    components = zip(
        model.weights.tolist(), centres.tolist(), spreads.tolist(), model.unknown(), strict=True
    )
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
        "bic": record.bic,
        "aic": record.aic,
        "disclosure": _disclosure(model),
        "curved": {
            f"{name} of {factor.spec}": values.tolist()
            for factor, own in family.each(model.parameters)
            for name, values in own.items()
            if not factor.full
        },
        "components": [
            {
                "weight": weight,
                "centre": by_column(centre, unknown, labelled=True),
                "spread": by_column(spread, unknown),
            }
            for weight, centre, spread, unknown in components
        ],
    } | ({"overall": _overall(model)} if overall else {})


def _overall(model: Model) -> dict[str, Any]:
    from shardfuse.diagnostics.overall import overall

    with limit_cores():
        return overall(model)


def _disclosure(model: Model) -> dict[str, Any]:
    """Return the file's record of suppression, and the sizes that its own numbers show."""
    own, finest, seen = model.own_statistics(), model.finest_statistics(), ~model.unseen()
    facts = asdict(model.disclosure or Disclosure(0, unchecked_shards=len(model.shards)))
    labels = label_rows(model.family, own)
    listed = [
        rows
        for column in labels.values()
        for s, rows in column.items()
        if s != POOL and (rows > 0 or not model.family.mixed)
    ]
    pooled = [
        name for name in compress(model.columns, seen) if labels.get(name, {}).get(POOL, 0) > 0
    ]
    recorded = facts["smallest_group"] if facts["id_column"] else None
    return {key: list(v) if isinstance(v, tuple) else v for key, v in facts.items()} | {
        "min_rows": model.disclosure and model.disclosure.min_rows,
        "smallest_group": float(min(own.effective_n.min(), finest.effective_n.min())),
        "fewest_people": recorded,
        "summary_groups": 0 if model.detail is None else len(model.detail),
        "listed_labels": len(listed),
        "rarest_label": min(listed, default=None),
        "pooled_labels": pooled,
        "unknown_columns": list(compress(model.columns, model.unknown().sum(0))),
    }
