"""shardfuse show"""

import shutil
import textwrap
from collections.abc import Iterator
from math import floor, log10
from typing import Annotated, Any

from typer import Option

from shardfuse.cli import console, options
from shardfuse.io.escaping import abridged, printable

WIDTH = 100
NAME_WIDTH = 24
MOST_SHARDS, MOST_COMPONENTS = 8, 12  # without -v
MOST_LABELS = 4


def command(
    model: options.ModelPath,
    overall: Annotated[
        bool, Option("--overall", help="Describe the whole population, not each component.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Say what a model holds.

    Examples:
      shardfuse show combined.model
      shardfuse show combined.model --overall
    """
    from shardfuse.api.describe import describe

    facts = describe(model, overall=overall)
    if as_json:
        console.print_json(facts)
        return
    width = max(40, min(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns))
    for title, text in _heading(facts, overall):
        for line in textwrap.wrap(
            printable(text), width, initial_indent=title.ljust(12), subsequent_indent=" " * 12
        ):
            console.out(line)
    if overall:
        _print_overall(facts["overall"], width)
        return
    names = ["component", "weight", *(abridged(name, NAME_WIDTH) for name in facts["columns"])]
    families = ["", "", *(spec.partition(":")[0] for spec in facts["families"].values())]
    first = [names, families] if facts["family"] == "product" else [names]
    _print_in_runs(first, [_cells(*pair) for pair in _shown(facts["components"])], width)


def _shown(components: list[dict[str, Any]]) -> list[tuple[int, dict[str, Any]]]:
    """Return the heaviest components with their numbers, in order; all of them with -v."""
    ranked = sorted(enumerate(components), key=lambda pair: -pair[1]["weight"])
    return sorted(ranked if console.verbose() else ranked[:MOST_COMPONENTS])


def _print_overall(overall: dict[str, Any], width: int) -> None:
    numbers, labels = [], []
    for name, facts in overall["columns"].items():
        start = [abridged(name, NAME_WIDTH), f"{facts['missing']:.1%}"]
        if "labels" in facts:
            shares = list((facts["labels"] or {}).items())
            texts = [_cell(label, 1 - share) for label, share in shares[:MOST_LABELS]]
            more = f" and {len(shares) - len(texts):,} more" * (len(shares) > len(texts))
            labels.append([*start, ", ".join(texts) + more])
        else:
            quantiles = list((facts["quantiles"] or {}).values()) or [None] * 5
            scale = facts["std"] or 0
            values = [facts["mean"], facts["std"], *quantiles]
            numbers.append([*start, *(_number(value, scale) for value in values)])
    if numbers:
        console.out()
        header = ["column", "missing", "mean", "std", "5%", "25%", "median", "75%", "95%"]
        console.print_table(header, numbers)
    if labels:
        console.out()
        console.print_table(["column", "missing", "labels"], labels, left=(0, 2))
    if len(matrix := overall["correlations"]) > 1:
        names = [abridged(name, NAME_WIDTH) for name in matrix]
        pairs = zip(names, matrix.values(), strict=True)
        cells = [[name, *(f"{r:z.2f}" for r in row.values())] for name, row in pairs]
        _print_in_runs([["correlation", *names]], cells, width)


def _number(value: float | None, spread: float) -> str:
    """Write a number down to the fourth digit of its column's spread."""
    if value is None:
        return "-"
    return (
        f"{round(value, 3 - floor(log10(spread))):z.12g}" if 0 < spread < 1e300 else f"{value:z.6g}"
    )


def _print_in_runs(first: list[list[str]], cells: list[list[str]], width: int) -> None:
    """Print columns of cells in as many tables as the width calls for, each after `first`."""
    for some in _fitting(cells, width - sum(map(_room, first))):
        header, *rows = zip(*first, *some, strict=True)
        console.out()
        console.print_table(header, rows, left=range(len(first)))


def _heading(facts: dict[str, Any], overall: bool) -> Iterator[tuple[str, str]]:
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
    for key in ("bic", "aic"):
        if facts[key]:
            tried = ", ".join(f"{size}:+{value:,.0f}" for size, value in facts[key].items())
            yield key.upper(), f"by number of components, above the lowest: {tried}"
    for name, rows in facts["curved"].items():  # centres and spreads only imply these
        values = "; ".join(", ".join(f"{value:.6g}" for value in row) for row in rows)
        yield "curve", f"{name}: {values}"
    yield from _disclosure(facts["disclosure"])
    if not overall:
        yield "table", "centre ± spread; for labels, the likeliest and its chance"
    if not overall and len(shown := _shown(facts["components"])) < len(facts["components"]):
        weight = sum(component["weight"] for _, component in shown)
        yield (
            "",
            f"only the {len(shown)} heaviest components, with {weight:.0%} of the weight; -v shows "
            "all, and --overall the whole population",
        )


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
