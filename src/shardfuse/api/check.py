"""Check tables against a history of shard models."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shardfuse.api.inputs import sources_of
from shardfuse.api.model import BY_CONTENT, Model
from shardfuse.api.model_inputs import Models, read_latest
from shardfuse.api.remembered import selection_as_fitted
from shardfuse.diagnostics.drift import ALARM_RATE, SHORT_HISTORY, check_alarm_rate
from shardfuse.diagnostics.drift.findings import Finding
from shardfuse.diagnostics.drift.verdicts import Subject, Verdict, against, has_outlines
from shardfuse.errors import ShardfuseError, ShardfuseWarning, UsageError, warn
from shardfuse.families.registry import build_product, parse_family
from shardfuse.fitting.fit import FitOptions
from shardfuse.fitting.weights import weights_are_counts
from shardfuse.io.escaping import abridged
from shardfuse.io.fingerprint import identify
from shardfuse.io.models.files import read_model
from shardfuse.io.models.sniffing import looks_like_model
from shardfuse.io.output import PathName
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.reading import read_table
from shardfuse.mixture.alignment import with_labels
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.provenance import Input, in_time_order
from shardfuse.mixture.shard import Shard
from shardfuse.mixture.sketch import find_overlap
from shardfuse.parallel.threads import limit_cores
from shardfuse.parallel.workers import is_stream
from shardfuse.privacy import MIN_ROWS
from shardfuse.privacy.identifiers import with_subjects
from shardfuse.privacy.outline import outline_of
from shardfuse.privacy.sample import Sample
from shardfuse.progress import report
from shardfuse.table import Selection, Table, column_key


def check(
    history: Models,
    data: Any,
    *,
    alarm_rate: float = ALARM_RATE,
    last: int | None = None,
    plot: PathName | None = None,
    reading: ReadOptions = BY_CONTENT,
    jobs: int | None = None,
) -> list[Verdict]:
    """Say of each table or model in `data` whether it differs from the history, and how.

    `history` is a folder of shard models, or a list of them. `alarm_rate` is the chance of a false
    alarm for one table. `plot` names a picture of each alarming measure over the history.
    """
    check_alarm_rate(alarm_rate)
    if last is not None and last < 1:
        raise UsageError(f"--last must be at least 1, not {last}")
    is_list = isinstance(data, list | tuple) and any(isinstance(item, Model) for item in data)
    sources = list(data) if is_list else sources_of(data)
    if plot is not None:
        from shardfuse.api.plot import check_picture

        check_picture(plot)
    with limit_cores(jobs):
        inputs = in_time_order(read_latest(history, last and last + len(sources)))
        if not inputs:
            raise UsageError("the history is empty; give a folder of shard models")
        past = list(map(Subject.of, inputs))
        reader = _Reader([item.model for item in inputs], has_outlines(past), reading)
        subjects = []
        for index, source in enumerate(sources):
            report("Reading tables", index, len(sources))
            subjects.append(reader(source, index))
        verdicts = _verdicts(past, subjects, alarm_rate, last)
    if short := [verdict for verdict in verdicts if verdict.history < SHORT_HISTORY]:
        warn(f"cannot yet judge {short[0].unjudged[0]}")
    if plot is not None:
        _draw(verdicts, plot)
    return verdicts


def _draw(verdicts: list[Verdict], output: PathName) -> None:
    from shardfuse.api.plot import saved, styled
    from shardfuse.plots.history import history_figure

    with styled():
        saved(history_figure(verdicts), output)


def _verdicts(
    past: list[Subject], subjects: list[Subject], rate: float, last: int | None
) -> list[Verdict]:
    """Judge each subject by the history less its own model. Other copies of its rows are faults."""
    copies = {subject: _copies(subject, past) for subject in subjects}
    own = {s: next((held for held, _ in copies[s] if _is_own(held, s)), None) for s in subjects}
    verdicts: dict[Subject, Verdict] = {}
    for left_out in dict.fromkeys(own.values()):
        group = [subject for subject in subjects if own[subject] is left_out]
        history = [held for held in past if held is not left_out]
        verdicts |= dict(zip(group, against(history, group, rate, last), strict=True))
    for subject, verdict in verdicts.items():
        if others := [pair for pair in copies[subject] if pair[0] is not own[subject]]:
            held, shard = others[-1]
            where = held.name if len(held.shards) == 1 else f"{abridged(shard.name)} in {held.name}"
            message = f"the rows are mostly those of {where}"
            findings = [*verdict.findings, Finding("copy", (), message)]
            verdicts[subject] = replace(verdict, alarm=True, p_value=0.0, findings=findings)
    return [verdicts[subject] for subject in subjects]


def _is_own(held: Subject, subject: Subject) -> bool:
    """Say whether a model with the subject's rows is the subject itself, or was fitted to it."""
    stems = {Path(one.name).name.partition(".")[0] for one in (held, subject)}
    unnamed = not all(shard.is_named for shard in subject.shards) or not subject.header
    return len(held.shards) == len(subject.shards) and (
        len(stems) == 1 or (unnamed and held.shards == subject.shards)
    )


def _copies(subject: Subject, past: Sequence[Subject]) -> list[tuple[Subject, Shard]]:
    """Return the history's shards that have the subject's content, or mostly its rows."""
    held = [(one, shard) for one in past for shard in one.shards]
    prints = {shard.fingerprint for shard in subject.shards}
    found = [pair for pair in held if pair[1].fingerprint in prints]
    rest = [(pair, sketch) for pair in held if (sketch := pair[1].sketch) and pair not in found]
    own = [shard.sketch for shard in subject.shards if shard.sketch]
    groups = [0] * len(rest) + [1] * len(own)
    if overlap := find_overlap([*(sketch for _, sketch in rest), *own], groups):
        found.append(rest[overlap[0]][0])
    return found


class _Reader:
    """Reads a table as the history's shards were read, whichever of their columns it has."""

    def __init__(self, models: list[Fitted], outlined: bool, reading: ReadOptions) -> None:
        self.latest, self.outlined, self.reading = models[-1], outlined, reading
        self.selection = _selection(models)
        disclosure = self.latest.disclosure
        self.min_rows = MIN_ROWS if disclosure is None else disclosure.min_rows

    def __call__(self, source: Any, index: int) -> Subject:
        is_path = isinstance(source, str | os.PathLike)
        name = os.fspath(source) if is_path else f"data[{index}]"
        if is_path and not is_stream(name) and not Path(name).is_dir() and looks_like_model(name):
            return Subject.of(Input(name, read_model(name)))
        if isinstance(source, Model):
            return Subject.of(Input(name, source))
        with warnings.catch_warnings():  # what the reader would warn of is judged instead
            warnings.simplefilter("ignore", ShardfuseWarning)
            table = read_table(source, self.selection, self.reading)
            table = with_subjects(table) if self.selection.keep else table
            model = None if self.outlined else self._fitted(table)
        resolutions = dict(zip(self.latest.columns, self.latest.family.resolution, strict=True))
        resolution = np.array([resolutions.get(column, 0.0) for column in table.columns])
        are_counts = weights_are_counts(table, replace(self.latest.family, resolution=resolution))
        outline = outline_of(table, Sample.of(table, are_counts), self.min_rows)
        header = table.header or table.columns
        return Subject(name, (identify(table),), (outline,), partial(_given, model), header)

    def _fitted(self, table: Table) -> Fitted:
        """Fit the table as the latest shard was fitted, for a history that has only models."""
        from shardfuse.privacy.gate import fit_and_release

        family = self.latest.family.marginal(table.columns)
        if not family.columns:
            raise ShardfuseError(f"{table.name}: too few of the columns of the latest model")
        at = [table.columns.index(name) for name in family.columns]
        table = table.through(lambda rows: rows[:, at], columns=family.columns)
        if family.mixed:  # its codings are chosen afresh
            labels = {name: sorted(own) for name, own in table.labels.items()}
            groups = [(f.columns, parse_family(f.spec)) for f in family.factors]
            family = build_product(family.columns, labels, groups[0][1], groups)
        else:
            family = with_labels(family, [table.labels])
        size, min_rows = (min(n, len(table)) for n in (self.latest.components, self.min_rows))
        return fit_and_release(table, family, FitOptions(size, min_rows=min_rows, detail=False))


def _given(model: Fitted | None) -> Fitted:
    assert model is not None
    return model


def _selection(models: Sequence[Fitted]) -> Selection:
    """Choose every column of the history, each as the latest model with values there read it."""
    latest = selection_as_fitted(models[-1], None, None, None)
    names: dict[str, str] = {}
    is_labelled: dict[str, bool] = {}
    for model in reversed(models):
        labels = model.family.labels
        for name, unseen in zip(model.columns, model.unseen(), strict=True):
            names.setdefault(key := column_key(name), name)
            if not unseen:
                is_labelled.setdefault(key, name in labels)
    for name in (*latest.keep, latest.weight or ""):
        names.pop(column_key(name), None)
    # A column that has always been empty may turn out to hold anything, which labels can.
    labelled = {name: None for key, name in names.items() if is_labelled.get(key, True)}
    return replace(
        latest,
        columns=tuple(names.values()),
        numeric=tuple(name for name in names.values() if name not in labelled),
        labelled=tuple(labelled),
        missing="drop" if latest.missing == "drop" else "model",
        optional=True,
    )
