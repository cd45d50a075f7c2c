"""Combining models: the steps that every method shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shardfuse.errors import CheckFailed, ShardfuseError, UsageError, check_least, warn
from shardfuse.fitting.fit import check_size
from shardfuse.fusion.checks import checked
from shardfuse.fusion.methods.averaging import linear, matched
from shardfuse.fusion.methods.bootstrap import bootstrap
from shardfuse.fusion.methods.kl import kl_average
from shardfuse.fusion.methods.pooled import pooled
from shardfuse.fusion.methods.reduce import reduce
from shardfuse.fusion.task import Outcome, Task
from shardfuse.limits import MAX_DRAWN_NUMBERS
from shardfuse.mixture.alignment import align
from shardfuse.mixture.estimation import estimate, heaviest_first, regularise, with_unknown_erased
from shardfuse.mixture.fitted import Fitted, Record
from shardfuse.mixture.mixture import Size
from shardfuse.mixture.provenance import Input, select
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import column_key

METHODS: dict[str, Callable[[Task], Outcome]] = {
    "kl": kl_average,
    "bootstrap": bootstrap,
    "reduce": reduce,
    "matched": matched,
    "linear": linear,
    "pooled": pooled,
}
KEEP_DETAIL = ("kl", "reduce")


@dataclass(frozen=True)
class CombineOptions:
    method: str = "kl"
    components: Size | None = None
    samples: int | None = None
    seed: int = 0
    weights: str = "rows"
    update: bool = False
    allow_duplicates: bool = False
    expect: int | None = None
    detail: bool = True

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UsageError(f"unknown method {self.method!r}; choose from {', '.join(METHODS)}")
        if self.weights not in ("rows", "equal"):
            raise UsageError(f"--weights must be rows or equal, not {self.weights!r}")
        if self.components is not None:
            check_size(self.components)
        check_least(self, samples=1, seed=0, expect=0)


def combine_inputs(inputs: Sequence[Input], options: CombineOptions) -> tuple[Fitted, list[Input]]:
    """Return the combined model, and the inputs that went into it."""
    if not inputs:
        raise ShardfuseError("there are no models to combine")
    kept = select(inputs, options.update, options.allow_duplicates)
    shards = tuple(sorted(shard for item in kept for shard in item.shards))
    held = {s for item in inputs if options.update and item.is_output for s in item.shards}
    if options.expect not in (None, added := len(shards) - len(held)):
        raise CheckFailed(
            f"expected {options.expect} {'new ' * bool(held)}shard(s), but found {added}; "
            "nothing was written"
        )
    names = [item.name for item in kept]
    models = _weighed(align(names, [item.model for item in kept]), options.weights)
    _warn_of_absent_columns(kept, models[0].columns)
    size = options.components or _default_size(models)
    task = Task(names, models, size, options.samples, options.seed)
    _check_task(task, options)

    outcome, detail = _combine(task, options)
    if options.components not in (None, "auto", len(outcome.statistics)):
        warn(
            f"the result has {len(outcome.statistics)} component(s), not {size}: the inputs hold "
            "no more"
        )
    record = Record(
        method=options.method,
        asked=size,
        bic=outcome.bic,
        aic=outcome.aic,
        updated=options.update,
        start=outcome.start,
        slots=outcome.slots,
        unnamed_width=_unnamed_width([item.model for item in kept]),
    )
    mixture, has_statistics = outcome.mixture, any(m.statistics is not None for m in models)
    assert mixture is not None
    return Fitted(
        mixture.family,
        mixture.weights,
        mixture.parameters,
        float(sum(item.model.rows for item in kept)),
        shards,
        outcome.statistics if has_statistics else None,
        detail if options.detail and has_statistics else None,
        _with_reading(record, models),
    ), kept


def _combine(task: Task, options: CombineOptions) -> tuple[Outcome, Statistics | None]:
    """Return the method's outcome, with its mixture, and a finer summary if it keeps one."""
    first, method, family = task.models[0], options.method, task.family
    same_size = task.size == first.components or (
        options.components is None and task.size == "auto"
    )
    if len(task.models) == 1 and same_size and method not in ("bootstrap", "pooled"):
        return Outcome(first.own_statistics(), first), first.detail
    if family.mixed:
        if method not in KEEP_DETAIL:
            raise ShardfuseError("models of --family auto combine only by --method kl")
        from shardfuse.fusion.methods.union import union

        return union(task), None
    outcome = METHODS[method](task)
    if outcome.mixture is None:
        statistics = heaviest_first(checked(task, outcome.statistics))
        statistics = regularised = with_unknown_erased(family, statistics)
        if all(model.statistics is not None for model in task.models):
            regularised = regularise(family, statistics, size_was_chosen=task.size != 1)
        outcome = replace(outcome, statistics=statistics, mixture=estimate(family, regularised))
    keeps_detail = options.detail and method in KEEP_DETAIL
    return outcome, task.summary(len(outcome.statistics)) if keeps_detail else None


def _warn_of_absent_columns(inputs: Sequence[Input], columns: Sequence[str]) -> None:
    held = [set(map(column_key, item.model.columns)) for item in inputs]
    lacking = {
        column: [item.name for item, keys in zip(inputs, held, strict=True) if key not in keys]
        for column, key in zip(columns, map(column_key, columns), strict=True)
    }
    notes = [
        f"{column!r} in {names[0]}" + f" and {len(names) - 1:,} more" * (len(names) > 1)
        for column, names in lacking.items()
        if names
    ]
    if notes:
        more = ", ..." * (len(notes) > 8)
        warn(
            f"columns that a model lacks count as missing in its rows: {', '.join(notes[:8])}{more}"
        )


def _with_reading(record: Record, models: Sequence[Fitted]) -> Record:
    """Carry over how the shards were read, so that later commands read rows in the same way."""
    records = [model.record for model in models]
    weight_columns = sorted({r.weight_column for r in records if r.weight_column is not None})
    missing = {r.missing for r in records}
    return replace(
        record,
        weight_column=weight_columns[0] if weight_columns else None,
        missing=missing.pop() if len(missing) == 1 else None,
        na_values=tuple(sorted({text for r in records for text in r.na_values or ()})) or None,
    )


def _weighed(models: list[Fitted], weights: str) -> list[Fitted]:
    if weights == "rows":
        return models
    each = sum(model.rows for model in models) / sum(len(model.shards) for model in models)
    return [model.with_rows(each * len(model.shards)) for model in models]


def _default_size(models: Sequence[Fitted]) -> Size:
    asked = [model.record.asked or model.components for model in models]
    return "auto" if "auto" in asked else max(asked)


def _check_task(task: Task, options: CombineOptions) -> None:
    check_size(task.size, task.family)
    if options.method == "pooled" and options.components not in (None, _default_size(task.models)):
        raise UsageError("pooled keeps the inputs' components, so it takes no -k")
    drawn = (options.samples or 0) * len(task.models) * len(task.family.columns)
    if drawn > MAX_DRAWN_NUMBERS:
        raise ShardfuseError(
            f"the draws would hold {drawn:,} numbers, past the limit of {MAX_DRAWN_NUMBERS:,}; "
            "lower --samples"
        )


def _unnamed_width(models: Sequence[Fitted]) -> int | None:
    """Data without names fits the result only if it would have fitted every input alike."""
    layouts = {(m.record.unnamed_width, tuple(map(column_key, m.columns))) for m in models}
    widths = {width for width, _ in layouts if width is not None}
    if widths:
        return widths.pop() if len(widths) == 1 else 0
    return None if len(layouts) == 1 else 0
