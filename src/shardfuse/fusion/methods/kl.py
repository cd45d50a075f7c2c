"""The KL average: the mixture that is likeliest for the data that the inputs describe."""

from dataclasses import dataclass

import numpy as np

from shardfuse.engine.dataset import Sweep
from shardfuse.engine.em import Run, Schedule, em
from shardfuse.families.product import Product
from shardfuse.fitting.search import Search
from shardfuse.fitting.select_k import choose_size
from shardfuse.fusion.reducer import Reducer, chance_gain
from shardfuse.fusion.sources import mend, pool
from shardfuse.fusion.task import Outcome, Task
from shardfuse.mixture.mixture import Mixture
from shardfuse.progress import report, watching
from shardfuse.statistics.statistics import Statistics, members, ratio, stack
from shardfuse.table import Array, Table

SEARCH_DRAWS = 8_000
FINAL_DRAWS = (30_000, 120_000)
FINAL_WORK = 3e7  # per pass; small models get more draws for it
SEARCH_WORK = 1.2e9  # in all


@dataclass(frozen=True)
class Draws:
    """Weighted rows that stand in for the sources' data."""

    sources: Statistics
    rows: Sweep
    owner: Array  # the source of each row

    @classmethod
    def of(
        cls, family: Product, sources: Statistics, count: int, rng: np.random.Generator
    ) -> "Draws":
        # The square root gives rare sources more than their share, at little cost to the rest.
        share = np.sqrt(sources.weight)
        least = family.least_draws()
        # A few different counts, so that many sources are drawn from at once.
        level = np.rint(2 * np.log2(np.maximum(count * share / share.sum() / least, 1)))
        counts = (least * 2 ** (level / 2) / 2).astype(int) * 2
        alike = members(counts)
        drawn = [family.draws(sources[some], counts[some[0]], rng) for some in alike]
        rows, weights = map(np.concatenate, zip(*drawn, strict=True))
        order = np.concatenate(alike)
        table = Table("draws", family.columns, rows, weights=weights / weights.mean())
        sweep = Sweep(table, family, np.zeros(len(family.columns), dtype=bool))
        return cls(sources, sweep, np.repeat(order, counts[order]))

    def in_rows(self, run: Run) -> Statistics:
        """Return a run's statistics with the counts of the real rows, in place of the draws'."""
        family, weights = self.rows.family, self.rows.table.weights
        assert weights is not None
        counts = np.column_stack([self.sources.lines, family.observed(self.sources)])
        per_draw = ratio(counts, np.bincount(self.owner, weights)[:, None])

        def count(_: Array, shares: Array, span: slice) -> Array:
            return (shares * weights[span]) @ per_draw[self.owner[span]]

        statistics = run.statistics.scaled(self.sources.weight.sum() / self.rows.weight)
        if np.allclose(counts, self.sources.weight[:, None], rtol=1e-12, atol=0):
            return Statistics(statistics.weight, statistics.blocks)
        counts = sum(self.rows.posteriors(run.mixture, count), np.zeros(1))
        observed = np.minimum(counts[:, 1:], statistics.weight[:, None])
        return family.counted(statistics, counts[:, 0], observed)


def exact_average(task: Task) -> Outcome:
    """One component: merge the moments that each model expects."""
    family, parts = task.family, []
    for model in task.models:
        own = model.own_statistics()
        if not all(factor.full for factor in family.factors):
            # The paper's estimator sees a curved model's parameters, and not its statistics.
            expected = family.expect(model.parameters, own.weight)
            triples = zip(family.factors, own.blocks, expected.blocks, strict=True)
            blocks = Statistics(own.lines, tuple(a if f.full else b for f, a, b in triples))
            own = family.counted(blocks, own.lines, family.observed(own))
        parts.append(own)
    everything = stack(parts)
    merged = pool(family, everything, np.zeros(len(everything), dtype=int))
    if all(factor.full for factor in family.factors):
        return Outcome(merged)
    stored = stack([model.own_statistics() for model in task.models])
    return Outcome(
        pool(family, stored, np.zeros(len(stored), int)), Mixture.estimate(family, merged)
    )


def kl_average(task: Task) -> Outcome:
    if task.size == 1 or len(task.sources) == 1:
        return exact_average(task)
    solver = _Solver(task)
    if task.size != "auto":
        return solver.solve(task.size, [])
    report("Choosing the size", 0)
    with watching(None):
        chosen = solver.choose()
    return solver.solve(len(chosen), [chosen]) if len(chosen) > 1 else exact_average(task)


class _Solver:
    def __init__(self, task: Task) -> None:
        self.task, self.family = task, task.family
        self.rng = np.random.default_rng(task.seed)
        self.reducer = task.reducer

    def choose(self) -> Statistics:
        """Return the components of the size that BIC prefers, at the pooled number of rows."""
        task = self.task
        first = min(max(8, 2 * task.usual_size()), task.largest_auto)
        count = max(SEARCH_DRAWS, 400 * first)
        search = self._search(self._draws(self.reducer.greedy(first).groups, count))

        def overfit(size: int) -> tuple[Search, Run]:
            return search, search.improve(self.reducer.greedy(size).merged, 4)

        rows = task.sources.evidence.sum()
        return choose_size(overfit, first, task.largest_auto, rows)[1].statistics

    def solve(self, size: int, hints: list[Statistics]) -> Outcome:
        task, family = self.task, self.family
        if len(task.sources) <= size:
            return Outcome(self.reducer.sources)
        report("Merging components", 0)
        self.reducer.greedy(task.detail_size(size) or size)  # on the way, and needed for the file
        found = self.reducer.search(size, task.starts(size))
        reduced = [pool(family, task.sources, found[0].groups)]
        if task.components is not task.sources and len(task.components) >= size:
            whole = Reducer(family, task.components).greedy(size)
            reduced.append(pool(family, task.components, whole.groups))
        trial = self._draws(found[0].groups, SEARCH_DRAWS)
        report("Searching", 0)
        with watching(None):
            starts = [reduced[0], *hints, *reduced[1:], *(other.merged for other in found[1:])]
            best = self._explore(self._search(trial), starts, size)

        wanted = np.clip(FINAL_WORK / trial.rows.work(size) * len(trial.rows), *FINAL_DRAWS)
        wanted = wanted if task.samples is None else task.samples * len(task.models)
        enough = task.samples is None and wanted < 1.5 * len(trial.rows)
        draws = trial if enough else self._draws(found[0].groups, int(wanted))
        noise = chance_gain(family, size, len(draws.rows))
        passes = int(np.clip(SEARCH_WORK / draws.rows.work(size), 6, 100))
        run = em(draws.rows, best.mixture, Schedule(passes, noise / 50, 2, exact_finish=True))

        # Where sampling gains no more than its own noise, the answer without noise is better.
        scores = [draws.rows.step(Mixture.estimate(family, own), True).loglik for own in reduced]
        if max(scores) + min(noise, 0.02) >= run.loglik:
            return Outcome(reduced[int(np.argmax(scores))])
        return Outcome(draws.in_rows(run))

    def _draws(self, groups: Array, count: int) -> Draws:
        return Draws.of(self.family, mend(self.family, self.task.sources, groups), count, self.rng)

    def _search(self, draws: Draws) -> Search:
        return Search(draws.rows, self.rng, self.family.scarcity() + 2, held_out=False)

    def _explore(self, search: Search, starts: list[Statistics], size: int) -> Run:
        """Try the starts, then split and merge components, for as many passes as are affordable."""
        passes = min(SEARCH_WORK / search.rows.work(size), 200)
        margin = chance_gain(self.family, size, self.task.sources.evidence.sum()) / 4
        best = search.improve(starts[0], int(np.clip(passes / 16, 1, 10)))

        def better(trial: Run) -> bool:
            kept = trial.mixture.components >= best.mixture.components
            return kept and trial.loglik > best.loglik + margin

        for start in starts[1 : int(passes / 40) + 1]:
            if better(trial := search.improve(start, 10)):
                best = trial
        for _ in range(int(passes / 50)):
            wider = search.settle(search.divide(best.mixture, max(1, size // 2)), 8)
            if better(trial := search.merge(wider, size, 15)):
                best = trial
        return best
