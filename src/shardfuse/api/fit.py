"""Fit a model to one shard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardfuse.api.loading import as_model
from shardfuse.api.model import BY_CONTENT, Model
from shardfuse.api.remembered import read_for_fit, selection_as_fitted, with_id_column, with_options
from shardfuse.diagnostics.suitability import warn_of_flags_and_zeros
from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.families.base import Family
from shardfuse.families.capabilities import MixedColumns
from shardfuse.families.registry import build_product, parse_family
from shardfuse.fitting.fit import FitOptions
from shardfuse.io.fingerprint import identify
from shardfuse.io.output import PathName
from shardfuse.io.tables.options import ReadOptions
from shardfuse.mixture.alignment import with_labels
from shardfuse.mixture.mixture import Size
from shardfuse.parallel.threads import in_background, limit_cores
from shardfuse.privacy import MIN_ROWS
from shardfuse.privacy.gate import fit_and_release
from shardfuse.table import Missing, Selection, column_key

Names = str | int | Sequence[str | int]
Groups = tuple[tuple[tuple[str, ...], Family], ...]


def names_of(names: Names | None) -> tuple[str, ...]:
    """Take one column, by name or number, or several."""
    return (
        (str(names),)
        if isinstance(names, str | int)
        else tuple(map(str, () if names is None else names))
    )


@dataclass(frozen=True)
class Fitter:
    """Checked settings, ready for any number of shards, in this process or another."""

    selection: Selection
    reading: ReadOptions
    default: Family
    groups: Groups
    options: FitOptions
    init: Model | None
    by_default: bool = False  # nobody chose the family

    @classmethod
    def of(
        cls,
        family: str | Family | None = None,
        components: Size | None = None,
        *,
        covariance: str | None = None,
        families: Mapping[Any, str | Family] | None = None,
        columns: Names | None = None,
        exclude: Names | None = None,
        weight_column: str | int | None = None,
        id_column: str | int | None = None,
        missing: Missing | None = None,
        init: Model | PathName | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        restarts: int | None = None,
        seed: int = 0,
        min_rows: int = MIN_ROWS,
        detail: bool = True,
        reading: ReadOptions = BY_CONTENT,
    ) -> "Fitter":
        """The arguments are those of `shardfuse.fit`."""
        default = parse_family("gmm" if family is None else family, covariance)
        groups = tuple(
            (names_of(k), parse_family(v, covariance)) for k, v in (families or {}).items()
        )
        if any(isinstance(f, MixedColumns) for _, f in groups):
            raise UsageError("auto chooses for a whole table; give it with --family, not with --as")
        mixed = isinstance(default, MixedColumns)
        if mixed and covariance not in (None, "full") and not groups:
            raise UsageError("--family auto has full covariances; drop --covariance")
        chooses = mixed or family is None or str(family).lower().split(":")[0].strip() == "gmm"
        size = ("auto" if chooses else 1) if components is None else components
        options = FitOptions(size, None, max_iter, tol, restarts, seed, min_rows, detail)
        if init is not None:
            start = as_model(init)
            _check_init(start, default, components, family is not None, covariance)
            _check_init_columns(start, groups, names_of(columns), names_of(exclude))
            selection = selection_as_fitted(start, weight_column, missing, id_column)
            return cls(selection, reading, default, (), options, start)
        named = [name for names, _ in groups for name in names]
        if len(set(map(column_key, named))) < len(named):
            raise UsageError("--as gives one column two families; name each column once")
        selection = Selection(
            columns=None if columns is None else names_of(columns),
            exclude=names_of(exclude),
            numeric=tuple(name for names, f in groups if not f.labelled for name in names),
            labelled=tuple(name for names, f in groups if f.labelled for name in names),
            rest_labelled=default.labelled,
            mixed=mixed,
            weight=None if weight_column in (None, "") else str(weight_column),
            missing=missing or "model",
        )
        groups = tuple((names, f) for names, f in groups if not (mixed and f.labelled))
        return cls(
            with_id_column(selection, id_column),
            reading,
            default,
            groups,
            options,
            None,
            family is None and not families,
        )

    def __call__(self, rows: Any, name: str | None = None) -> Model:
        with limit_cores():
            table = read_for_fit(rows, self.selection, self.reading)
            options = self.options
            if self.by_default:
                warn_of_flags_and_zeros(table)
            if self.init is None:
                labels = {column: sorted(seen) for column, seen in table.labels.items()}
                try:
                    family = build_product(table.columns, labels, self.default, self.groups)
                except ShardfuseError as error:
                    raise type(error)(f"{table.name}: {error}") from None
            else:
                family = with_labels(self.init.family, [table.labels])
                chosen = self.init.record.asked == "auto"
                options = replace(options, init=self.init, init_was_chosen=chosen)
            shard = in_background(lambda: identify(table, name))
            fitted = with_options(
                fit_and_release(table, family, options), self.selection, self.reading
            )
            record = fitted.record
            if self.init is not None and record.slots:
                record = replace(record, start=self.init.digest())
            return Model.of(replace(fitted, shards=(shard(),), record=record))


def _check_init(
    start: Model, family: Family, components: Size | None, named: bool, covariance: str | None
) -> None:
    if components not in (None, start.components):
        raise UsageError(f"--init has {start.components} component(s), not {components}; drop -k")
    factors = start.family.factors
    if covariance is not None:
        agrees = any(f.spec == family.spec for f in factors)
    else:
        agrees = not named or any(f.name == family.name for f in factors)
    if not agrees:
        raise UsageError(f"--init is {start.family.spec}; drop --family and --covariance")


def _check_init_columns(
    start: Model, groups: Groups, columns: Sequence[str], exclude: Sequence[str]
) -> None:
    """The options of the fit that made the start may be repeated, but not contradicted."""
    specs = {column_key(name): f.spec for f in start.family.factors for name in f.columns}
    same_columns = not columns or set(map(column_key, columns)) == specs.keys()
    same_families = all(specs.get(column_key(n)) == f.spec for names, f in groups for n in names)
    if not same_columns or not same_families or specs.keys() & map(column_key, exclude):
        raise UsageError(
            "--init fixes the columns and their families; drop --columns, --exclude and --as"
        )


def fit(
    rows: Any,
    family: str | Family | None = None,
    components: Size | None = None,
    *,
    name: str | None = None,
    jobs: int | None = None,
    **settings: Any,
) -> Model:
    """Fit one shard: an array, a data frame or a path.

    `family` defaults to "gmm", Gaussians with `components="auto"`. "auto" chooses its size
    too, and any other has one component unless told otherwise.

    `name` is what the shard is listed as. `settings` are the keywords of
    `Fitter.of`, which mirror the options of `shardfuse fit`; `families` maps a column, or a tuple
    of them, to its own family.
    """
    fitter = Fitter.of(family, components, **settings)
    with limit_cores(jobs):
        return fitter(rows, name)
