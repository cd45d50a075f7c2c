"""The verdict on a table or a model, which `check`, `diff` and `--drop-outliers` share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from shardfuse.diagnostics.drift import SHORT_HISTORY
from shardfuse.diagnostics.drift.assessment import Assessment, assess
from shardfuse.diagnostics.drift.findings import Finding, changed_columns
from shardfuse.diagnostics.drift.implied import implied_outline
from shardfuse.io.escaping import abridged
from shardfuse.io.tables.cells import listed
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.profile import Outline
from shardfuse.mixture.provenance import Input, natural_key
from shardfuse.mixture.shard import Shard
from shardfuse.progress import report

FOLD_WORK = 4096  # shards times folds. Up to 64 shards, each is judged by all the others.


@dataclass(frozen=True)
class Verdict:
    """Whether one table or model differs from a history, and how."""

    file: str
    alarm: bool
    p_value: float  # the least alarm rate at which it alarms
    findings: list[Finding]  # the most serious first
    unjudged: list[str]  # what the history cannot yet tell, in words
    history: int  # the shards that it was compared with
    closest: list[Finding] = field(repr=False)  # without an alarm: the one that came nearest
    shard_names: list[str] = field(repr=False)  # of those shards


@dataclass(frozen=True, eq=False)
class Subject:
    """A table or a model, to be judged or to judge by."""

    name: str
    shards: tuple[Shard, ...]
    outlines: tuple[Outline, ...]  # of its real rows; none, if a model lacks them
    model: Callable[[], Fitted]
    header: tuple[str, ...] = ()  # a table's columns, modelled or not

    @classmethod
    def of(cls, item: Input) -> "Subject":
        return cls(item.name, item.shards, item.outlines, lambda: item.model)

    @cached_property
    def implied(self) -> tuple[Outline, ...]:
        return (replace(implied_outline(self.model()), shard=Shard(self.name, "")),)


def has_outlines(history: Sequence[Subject]) -> bool:
    """Say whether enough of a history has outlines for the rest to be passed over."""
    return 2 * sum(bool(subject.outlines) for subject in history) >= len(history)


def against(
    history: Sequence[Subject],
    subjects: Sequence[Subject],
    rate: float,
    last: int | None = None,
    unvetted: bool = False,
) -> list[Verdict]:
    """Judge each subject by the `last` shards of a history that is in order of time."""
    verdicts = {}
    # Passing over some unvetted shards could leave the bad ones in the majority.
    outlined = all(s.outlines for s in history) if unvetted else has_outlines(history)
    for real in (True, False):
        chosen = [s for s in subjects if bool(s.outlines and outlined) == real]
        if not chosen:
            continue
        held = {o.shard: o for s in history for o in (s.outlines if real else s.implied)}
        past = list(held.values())[-(last or len(held)) :]
        own = [subject.outlines if real else subject.implied for subject in chosen]
        found = (
            assess(past, [o for outlines in own for o in outlines], rate, unvetted)
            if past
            else None
        )
        for subject, outlines in zip(chosen, own, strict=True):
            assessed = [(outline, next(found)) for outline in outlines] if found else []
            verdicts[subject] = _verdict(subject, assessed, past, rate, real, unvetted)
    return [verdicts[subject] for subject in subjects]


def _verdict(
    subject: Subject,
    assessed: list[tuple[Outline, Assessment]],
    past: Sequence[Outline],
    rate: float,
    real: bool,
    unvetted: bool,
) -> Verdict:
    """A combined model is as odd as its oddest shard, allowing for how many it has."""
    names = [outline.shard.name if outline.shard else "" for outline in past]
    if not assessed:
        return Verdict(subject.name, False, 1.0, [], ["anything: the history is empty"], 0, [], [])
    outline, oddest = min(assessed, key=lambda pair: pair[1].p_value)
    of_shard = f"in {abridged(outline.shard.name)}, " if len(assessed) > 1 and outline.shard else ""
    measured = [
        replace(f, p_value=min(f.p_value * len(assessed), 1), message=of_shard + f.message)
        for f in oddest.findings
    ]
    # Without outlines, nothing says which of a table's columns the models left out on purpose.
    header = subject.header if real and subject.header else assessed[-1][0].columns
    findings = [*changed_columns(past, assessed[-1][0], header, not unvetted)]
    if findings:  # which change what the other columns can be related to
        measured = [f for f in measured if f.measure is None or f.measure.name != "link"]
    findings += [finding for finding in measured if finding.p_value <= rate]
    unjudged = []
    if len(past) < 2:
        unjudged.append("anything but the columns: the history has one shard")
    elif len(past) < SHORT_HISTORY:
        unjudged.append(
            f"small changes, or what is usual over a cycle: the history has {len(past)} shards, "
            f"and needs {SHORT_HISTORY}"
        )
    if len(past) > 1 and oddest.unjudged:
        unjudged.append(f"{listed(oddest.unjudged)}: under two shards have values there")
    if not real:
        unjudged.append(
            "repeated rows, stuck or wild values, or new columns: models lack a profile"
        )
    p_value = min([1.0, *(finding.p_value for finding in [*findings, *measured])])
    closest = [] if findings else measured[:1]
    return Verdict(
        subject.name, bool(findings), p_value, findings, unjudged, len(past), closest, names
    )


def among_themselves(
    inputs: Sequence[Input], chosen: Sequence[Input], rate: float
) -> list[Verdict]:
    """Judge the chosen inputs, each by the others or, if they are many, by most of the others."""
    in_order = sorted(inputs, key=lambda item: (not item.is_output, natural_key(item.name)))
    subjects = {item: Subject.of(item) for item in in_order}
    judged = [subjects[item] for item in filter(set(chosen).__contains__, in_order)]
    n_folds = min(len(judged), max(4, FOLD_WORK // len(inputs)))
    verdicts: dict[Subject, Verdict] = {}
    for index in range(n_folds):
        report("Checking models", index, n_folds)
        fold = dict.fromkeys(judged[index::n_folds])
        history = [subject for subject in subjects.values() if subject not in fold]
        verdicts |= dict(zip(fold, against(history, list(fold), rate, unvetted=True), strict=True))
    return [verdicts[subjects[item]] for item in chosen]
