"""One pass over a table that totals its log-likelihood under several models, in bounded memory."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from shardfuse.diagnostics.missingness import Missingness
from shardfuse.diagnostics.unlisted import Unlisted
from shardfuse.engine.scoring import Scorer
from shardfuse.errors import UsageError
from shardfuse.io.fingerprint import Fingerprint
from shardfuse.io.shards import selection_for
from shardfuse.io.tables.options import ReadOptions
from shardfuse.io.tables.reading import LONG_BLOCK, stream_table
from shardfuse.mixture.fitted import Fitted
from shardfuse.parallel.workers import is_stream
from shardfuse.progress import report
from shardfuse.table import Array, Missing, Selection, Table, column_key

BATCH_CELLS = 2**21  # on smaller blocks, setting up a Scorer takes longer than scoring


@dataclass(frozen=True)
class Scores:
    """The weighted mean and variance of some rows' log-densities."""

    weight: float
    mean: np.float64
    variance: np.float64

    @classmethod
    def of(cls, values: Array, weights: Array | None) -> "Scores":
        if not len(values):
            return cls(0.0, np.float64(0), np.float64(0))
        mean = np.average(values, weights=weights)
        variance = np.average(np.square(values - mean), weights=weights)
        return cls(float(len(values) if weights is None else weights.sum()), mean, variance)

    def __add__(self, other: "Scores") -> "Scores":
        """Merge by the pairwise formula of Chan, Golub and LeVeque."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        ours, theirs, shift = self.weight / weight, other.weight / weight, other.mean - self.mean
        variance = ours * self.variance + theirs * other.variance + ours * theirs * shift**2
        return Scores(weight, self.mean + theirs * shift, variance)


@dataclass(frozen=True)
class Tally:
    """Totals of some rows under one model. Tallies add up."""

    scores: Scores  # of the possible rows
    weight: float
    lines: int
    impossible: int  # lines
    dropped: int  # lines
    n_missing: Array  # (columns,): cells
    missingness: Missingness
    unlisted: Unlisted

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, model: Fitted, table: Table) -> "Tally":
        scorer = Scorer(model, table)
        scores, weights, n_missing = scorer.log_densities(), table.row_weights(), scorer.n_missing
        weight = float(len(table) if weights is None else weights.sum())
        if n_missing.any():
            parts = model.family.parts(table.rows())
            masks = model.family.by_column([factor.marginalised(x).T for factor, x in parts])
            missingness = Missingness.of(masks, np.ones(len(table)) if weights is None else weights)
        else:
            missingness = Missingness.of(np.zeros((1, len(n_missing)), bool), np.array([weight]))
        if not (possible := scores > -np.inf).all():
            scores, weights = scores[possible], None if weights is None else weights[possible]
        return cls(
            scores=Scores.of(scores, weights),
            weight=weight,
            lines=len(table),
            impossible=len(table) - len(scores),
            dropped=table.dropped,
            n_missing=n_missing,
            missingness=missingness,
            unlisted=Unlisted.of(model, table),
        )

    @property
    def loglik(self) -> float:
        """The mean log-density of all the rows."""
        return -np.inf if self.impossible else float(self.scores.mean)

    @np.errstate(over="ignore", invalid="ignore")
    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(ours + vars(other)[name] for name, ours in vars(self).items()))


@dataclass(frozen=True)
class Tallied:
    """One table under every model."""

    name: str
    tallies: list[Tally]  # one for each model
    own: list[bool]  # whether the table is one of that model's shards


def tally_source(
    models: Sequence[Fitted],
    weight: str | None,
    missing: Missing,
    reading: ReadOptions,
    identify: bool,
    source: Any,
) -> Tallied:
    """Read the table once for each set of columns among the models."""
    tallies: dict[int, Tally] = {}
    own = [False] * len(models)
    selections = [selection_for(model, weight, missing) for model in models]
    for selection, members in _readings(selections, is_stream(source)).items():
        fingerprint = Fingerprint()
        for table in _batches(stream_table(source, selection, reading)):
            if identify:
                fingerprint.add(table)
            for index in members:
                part = Tally.of(models[index], _in_order(table, models[index].columns))
                tallies[index] = tallies[index] + part if index in tallies else part
            report("rows", tallies[members[0]].lines)
        for index in members if identify else ():
            own[index] = str(fingerprint) in {shard.fingerprint for shard in models[index].shards}
    return Tallied(table.name, [tallies[index] for index in range(len(models))], own)


def _readings(selections: Sequence[Selection], once: bool) -> dict[Selection, list[int]]:
    """Group the models that one reading of the table can serve. A pipe is read only `once`."""
    members = defaultdict(list)
    for index, selection in enumerate(selections):
        members[selection].append(index)
    if not once or len(members) == 1:
        return members
    kinds = {tuple(frozenset(map(column_key, n)) for n in (s.numeric, s.labelled)) for s in members}
    if len(kinds) > 1:
        raise UsageError(
            "a pipe can be read only once, but the models need different columns; give a file"
        )
    # They differ in order, so only names can say which column is which.
    return {replace(selections[0], unnamed_width=0): list(range(len(selections)))}


def _in_order(table: Table, columns: tuple[str, ...]) -> Table:
    position = {column_key(name): index for index, name in enumerate(table.columns)}
    order = [position[column_key(name)] for name in columns]
    if order == sorted(order):
        return table
    names = tuple(table.columns[index] for index in order)
    return table.through(partial(np.take, indices=order, axis=1), columns=names)


def _batches(blocks: Iterable[Table]) -> Iterator[Table]:
    """Join consecutive blocks into tables of about `BATCH_CELLS` cells."""
    batch, cells = [], 0
    for block in blocks:
        batch.append(block)
        if (cells := cells + block.source.size) >= BATCH_CELLS or len(block) >= LONG_BLOCK:
            yield _joined(batch)
            batch, cells = [], 0
    if batch:
        yield _joined(batch)


def _joined(blocks: Sequence[Table]) -> Table:
    if len(blocks) == 1:
        return blocks[0]
    starts, places = [0, *accumulate(map(len, blocks))], [block.locate for block in blocks]

    def locate(row: int) -> str:
        index = bisect_right(starts, row) - 1
        return places[index](row - starts[index])

    weights = [block.weights for block in blocks if block.weights is not None]
    return replace(
        blocks[-1],  # it knows every label so far
        source=np.concatenate([block.source for block in blocks]),
        weights=np.concatenate(weights) if weights else None,
        locate=locate,
        dropped=sum(block.dropped for block in blocks),
    )
