"""Models in a line, for the summaries on a terminal."""

from typing import TYPE_CHECKING

from shardfuse.cli.console import count

if TYPE_CHECKING:
    from shardfuse.api.model import Model

MOST_LINES = 10  # without -v


def describe(path: str, model: "Model") -> str:
    family = " + ".join(dict.fromkeys(factor.name for factor in model.family.factors))
    facts = [
        family,
        count(model.components, "component"),
        count(len(model.columns), "column"),
        count(model.rows, "row"),
    ]
    if model.record.loglik is not None:
        facts.append(f"loglik {model.record.loglik:.4f}")
    return f"{'stdout' if path == '-' else path}: {', '.join(facts)}"
