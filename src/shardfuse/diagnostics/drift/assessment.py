"""Judging outlines against a history of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardfuse.diagnostics.drift.findings import Finding, without_consequences, word
from shardfuse.diagnostics.drift.measures import ONE_SIDED, measure
from shardfuse.diagnostics.drift.panel import Panel
from shardfuse.diagnostics.drift.variation import judge
from shardfuse.mixture.profile import Outline

BATCH_NUMBERS = 2**16  # new shards times measures; each is held for every variance that is tried


@dataclass(frozen=True)
class Assessment:
    p_value: float  # the chance that a shard like the history's has a measure as odd as this one's
    findings: list[Finding]  # those that alarm or, if none does, the one that comes closest
    unjudged: list[str]  # columns that too few of the history's shards have values in


def assess(
    past: Sequence[Outline], new: Sequence[Outline], rate: float, unvetted: bool = False
) -> Iterator[Assessment]:
    """Compare each new outline with the history, at this chance of a false alarm.

    `unvetted` says that any minority of the history may be bad, and not only a few shards.
    """
    size = max(1, BATCH_NUMBERS // (16 * len(past[-1].columns)))
    for start in range(0, len(new), size):
        yield from _assess(past, new[start : start + size], rate, unvetted)


def _assess(
    past: Sequence[Outline], new: Sequence[Outline], rate: float, unvetted: bool
) -> Iterator[Assessment]:
    panel, n_past = Panel(past, new), len(past)
    measured = measure(panel)
    measures, shown, observed = measured.measures, measured.shown, measured.observed
    names = np.array([one.name for one in measures])
    doubted = unvetted & (names != "rows")  # a few small sites among large ones are not bad
    judged = judge(observed[:n_past], observed[n_past:], np.isin(names, ONE_SIDED), names, doubted)
    p_values = -np.expm1(-np.exp(np.minimum(judged.log_p, 10)))  # Šidák's form
    short = np.count_nonzero(panel.n_values[:n_past] >= 1, axis=0) < 2

    def finding(row: int, at: int) -> Finding:
        one, value, history = measures[at], float(shown[n_past + row, at]), shown[:n_past, at]
        ordinary = history[judged.usual[:, at]]
        usual = float(ordinary.min()), float(ordinary.max())
        kind, message = word(one, value, usual, new[row], past)
        p_value = float(p_values[row, at])
        return Finding(
            kind, one.columns, message, p_value, one, value, usual, tuple(history.tolist())
        )

    for row, (log_p, deviations) in enumerate(zip(judged.log_p, judged.deviations, strict=True)):
        order = np.lexsort((-np.abs(deviations), log_p))[: np.count_nonzero(np.isfinite(log_p))]
        unjudged = np.flatnonzero(short & (panel.n_values[n_past + row] >= 1))
        odd = order[: max(1, np.count_nonzero(p_values[row] <= rate))]
        yield Assessment(
            float(p_values[row].min()),
            without_consequences([finding(row, at) for at in odd]),
            [panel.columns[at] for at in unjudged],
        )
