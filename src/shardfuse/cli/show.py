"""shardfuse show"""

import shutil
import textwrap
from collections.abc import Iterator
from math import floor, log10
from typing import Any

from shardfuse.cli import console, options
from shardfuse.io.escaping import abridged, printable

WIDTH = 100
NAME_WIDTH = 24
MOST_SHARDS = 8  # without -v


def command(model: options.ModelPath, as_json: options.Json = False) -> None:
    """Say what a model holds.

    Examples:
      shardfuse show combined.model
    """
    from shardfuse.api.describe import describe

    facts = describe(model)
    if as_json:
        console.print_json(facts)
        return
    width = max(40, min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns))
    for title, text in _heading(facts):
        for line in textwrap.wrap(
            printable(text), width, initial_indent=title.ljust(12), subsequent_indent=" " * 12
        ):
            console.out(line)
    names = ["component", "weight", *(abridged(name, NAME_WIDTH) for name in facts["columns"])]
    families = ["", "", *(spec.partition(":")[0] for spec in facts["families"].values())]
    first = [names, families] if facts["family"] == "product" else [names]
    cells = [_cells(index, one) for index, one in enumerate(facts["components"])]
    for some in _fitting(cells, width - sum(map(_room, first))):
        header, *rows = zip(*first, *some, strict=True)
        console.out()
        console.print_table(header, rows, left=range(len(first)))


def _heading(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    shards, specs = facts["shards"], dict.fromkeys(facts["families"].values())
    named = shards if console.verbose() else shards[:MOST_SHARDS]
    more = f" and {len(shards) - len(named):,} more" * (named != shards)
    yield "family", " + ".join(specs)
    yield "components", f"{len(facts['components']):,}"
    yield "columns", f"{len(facts['columns']):,}"
    yield "rows", f"{facts['rows']:,.10g}"
    yield "shards", f"{len(shards):,}: {', '.join(named)}{more}"
    made = {"fit": "fit", "refine": "refine", "written": "hand", "sklearn": "scikit-learn"}
    yield "made by", made.get(facts["method"], f"combine --method {facts['method']}")
    state = {True: "yes", False: "no", None: "not recorded"}[facts["converged"]]
    steps = facts["iterations"]
    yield "converged", f"{state}, after {console.count(steps, 'iteration')}" if steps else state
    if facts["loglik"] is not None:
        yield "loglik", f"{facts['loglik']:.4f} nats per training row"
    if facts["bic"]:
        tried = ", ".join(f"{size}:+{bic:,.0f}" for size, bic in facts["bic"].items())
        yield "BIC", f"by number of components, above the lowest: {tried}"
    for name, rows in facts["curved"].items():  # centres and spreads only imply these
        values = "; ".join(", ".join(f"{value:.6g}" for value in row) for row in rows)
        yield "curve", f"{name}: {values}"
    yield from _disclosure(facts["disclosure"])
    yield "table", "centre ± spread; for labels, the likeliest and its chance"


def _disclosure(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Say what the file reveals, and what was kept out of it."""
    threshold = {None: "not recorded", 0: "0, so nothing was suppressed"}.get(facts["min_rows"])
    unit = f"people, by {facts['id_column']}" if facts["id_column"] else "rows"
    threshold = threshold or f"{facts['min_rows']:,} {unit}"
    if facts["min_rows"] is not None and facts["unchecked_shards"]:
        threshold += f"; not recorded for {console.count(facts['unchecked_shards'], 'shard')}"
    yield "min rows", threshold
    smallest = f"group of {facts['smallest_group']:,.1f} rows"
    if facts["summary_groups"]:
        smallest += f", counting the {facts['summary_groups']:,} groups of the finer summary"
    if facts["fewest_people"] is not None:
        smallest += f"; none has under {int(facts['fewest_people'] + 1e-4):,} people"
    yield "smallest", smallest
    if facts["listed_labels"]:
        yield (
            "labels",
            f"{facts['listed_labels']:,} named, the rarest in {facts['rarest_label']:,.1f} rows",
        )
    columns = {
        "rare labels pooled in": facts["pooled_labels"],
        "no values or too few, in some component, for": facts["unknown_columns"],
        "one mean and variance for all components in": facts["pooled_columns"],
        "covariances removed, in some component, for": facts["decorrelated_columns"],
    }
    changes = [f"{change} {', '.join(names)}" for change, names in columns.items() if names]
    if count := facts["truncated_components"]:
        changes.append(f"only leading directions kept in {console.count(count, 'component')}")
    if facts["min_rows"]:
        yield "suppressed", "; ".join(changes) or "nothing"


def _cells(index: int, component: dict[str, Any]) -> list[str]:
    pairs = zip(component["centre"].values(), component["spread"].values(), strict=True)
    return [str(index), f"{component['weight']:.3g}", *(_cell(*pair) for pair in pairs)]


def _cell(centre: float | str | None, spread: float) -> str:
    if centre is None:
        return "empty"
    if isinstance(centre, str):
        return f"{abridged(centre, NAME_WIDTH) or '(rare labels)'} ({1 - spread:.0%})"
    if not 0 < spread < float("inf") or not abs(centre) < float("inf"):
        return f"{centre:.6g} ± {spread:.3g}"
    # The centre is shown to the last digit that the spread is, however large it may be.
    decimals = 2 - floor(log10(spread))
    if abs(centre) < 1e13 and 1e-3 <= spread < 1e9:
        return f"{centre:z.{max(decimals, 0)}f} ± {spread:.{max(decimals, 0)}f}"
    digits = min(max(floor(log10(abs(centre) or spread)) + decimals + 1, 1), 12)
    return f"{centre:z.{digits}g} ± {spread:.3g}"


def _room(column: list[str]) -> int:
    return max(map(console.width_of, column)) + 2


def _fitting(columns: list[list[str]], width: int) -> Iterator[list[list[str]]]:
    """Cut the components into runs that each fit a line."""
    run: list[list[str]] = []
    for column in columns:
        if run and sum(map(_room, [*run, column])) > width + 2:
            yield run
            run = []
        run.append(column)
    yield run
