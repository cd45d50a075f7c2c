"""Where EM on all rows begins, and how many components it has."""

from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.dataset import Sweep
from shardfuse.engine.em import Run, default_tol
from shardfuse.fitting.rare_clusters import Rarities, find_rarities
from shardfuse.fitting.search import Search, subsample
from shardfuse.fitting.select_k import LARGEST_AUTO, Descent, choose_size
from shardfuse.fitting.split_merge import PASSES, may_have_spares, respend
from shardfuse.fitting.summary import detail_size_for, oversize
from shardfuse.limits import MAX_PARAMETERS
from shardfuse.mixture.mixture import Mixture, Size
from shardfuse.progress import report, watching
from shardfuse.table import Array

LEAST_SAMPLE = 3000
RESTART_WORK = 2e7  # per pass, shared among the restarts of a small fit
MOST_RESTARTS = 2
SAMPLE_CELLS = 2**23
GROWTH = 8  # from one sample to the next


@dataclass(frozen=True)
class Start:
    mixture: Mixture | None  # None for one component, which needs no start
    fine: Mixture | None = None  # more components than the model, for its finer summary


def find_start(rows: Sweep, asked: Size, restarts: int | None, min_rows: int, seed: int) -> Start:
    finder = _Finder(rows, min_rows, np.random.default_rng(seed))
    report("Finding a start", 0)
    with watching(None):
        return finder.choose(restarts) if asked == "auto" else finder.fixed(asked, restarts)


class _Finder:
    def __init__(self, rows: Sweep, min_rows: int, rng: np.random.Generator) -> None:
        self.rows, self.family, self.min_rows, self.rng = rows, rows.family, min_rows, rng
        self.index: Array  # of the latest sample

    def fixed(self, size: int, restarts: int | None) -> Start:
        search = self._sample(self._fine_size(size))
        best, fine = self._best_of(search, size, restarts)
        telling = self._is_telling(search, best, fine)
        if rare := self._rarities(search, best):
            with_rare = rare.search.merge(rare.grown(best.mixture), size)
            best = max(rare.search.improve(best.statistics, 40), with_rare, key=Run.rank)
        return self._finish(search, best, fine if telling else None, rare)

    def choose(self, restarts: int | None) -> Start:
        # A component with no more rows than columns fits them perfectly, and would fool BIC.
        least = max(self.min_rows, self.family.scarcity() + 2)
        largest = min(LARGEST_AUTO, len(self.rows) // least)
        largest = min(largest, MAX_PARAMETERS // self.family.stored_numbers())
        if largest < 2:
            return Start(None)
        evidence = max(self.rows.weight, len(self.rows))

        def overfit(size: int) -> tuple[Search, Run]:
            search = replace(self._sample(2 * size), min_rows=least, held_out=False)
            return search, search.settle(search.cluster(size), 6)

        search, best = choose_size(overfit, 8, largest, evidence)
        if rare := self._rarities(search, best):
            best = Descent(rare.search, rare.grown(best.mixture), evidence).finish()
        if (size := best.mixture.components) == 1:
            return Start(None)
        judge = search.rows if rare is None else rare.search.rows
        search = self._sample(self._fine_size(size))
        fresh, fine = self._best_of(search, size, restarts or 1)
        telling = self._is_telling(search, fresh, fine)
        sound = fresh.mixture.components == size and fresh.statistics.lines.min() >= least
        if sound and judge.loglik(fresh.mixture) > best.loglik + judge.base:
            best = fresh
        return self._finish(search, best, fine if telling else None, rare)

    def _fine_size(self, size: int) -> int:
        fine = detail_size_for(self.rows, size) or oversize(size, 2)
        least = max(2 * self.min_rows, 4, self.family.scarcity() // 4)
        return max(size, min(fine, len(self.rows) // least))

    def _sample(self, components: int) -> Search:
        each = 20 + 3 * self.family.stored_numbers() // len(self.family.columns)
        sample, self.index = subsample(self.rows, max(LEAST_SAMPLE, each * components), self.rng)
        return Search(sample, self.rng, self.min_rows)

    def _best_of(self, search: Search, size: int, restarts: int | None) -> tuple[Run, Run]:
        """Return the best run of `size` components, and the finer one that it was merged from."""
        fine_size = self._fine_size(size)
        budget = max(RESTART_WORK, self.rows.work(size) / 4)
        affordable = int(np.clip(budget / search.rows.work(fine_size), 1, MOST_RESTARTS))
        attempts: list[tuple[Run, Run]] = []
        for _ in range(restarts or affordable):
            fine = search.settle(search.cluster(fine_size))
            attempts.append((search.restore(search.merge(fine, size), size), fine))
            if restarts is None and attempts[-1][0].iterations <= 3:
                break  # EM had nothing to do, so the clusters are clear
        return max(attempts, key=lambda pair: pair[0].rank())

    def _is_telling(self, search: Search, best: Run, fine: Run) -> bool:
        """Whether the finer mixture may know something, and so is worth a pass over all rows."""
        if search.rows is self.rows:
            return True
        if search.scarce(fine.mixture.components):  # then its score is a held-out one
            return fine.loglik > best.loglik
        spare = self.family.free_parameters(fine.mixture.components - best.mixture.components + 1)
        return fine.loglik - best.loglik > spare / len(search.rows)

    def _rarities(self, search: Search, run: Run) -> Rarities | None:
        if search.rows is self.rows:
            return None
        return find_rarities(self.rows, search, self.index, run.mixture)

    def _finish(self, search: Search, best: Run, fine: Run | None, rare: Rarities | None) -> Start:
        """Do most of the converging on ever larger samples, where passes are cheap."""
        size, count = best.mixture.components, GROWTH * len(search.rows)
        while 3 * count < len(self.rows) and count * len(self.family.columns) < SAMPLE_CELLS:
            if (
                rare is None
                or count * best.mixture.weights.min() > 30 + 10 * self.family.scarcity()
            ):
                larger = replace(search, rows=subsample(self.rows, count, self.rng)[0])
                best, search = _carried_to(larger, best, size, 60), larger
            count *= GROWTH
        affordable = len(self.rows) * len(self.family.columns) <= 3 * SAMPLE_CELLS
        if search.rows is not self.rows and affordable and may_have_spares(search.rows, best):
            best = _carried_to(replace(search, rows=self.rows), best, size, PASSES)
        if fine is None:
            return Start(best.mixture)
        return Start(best.mixture, fine.mixture if rare is None else rare.beside(fine.mixture))


def _carried_to(larger: Search, best: Run, size: int, passes: int) -> Run:
    tol = default_tol(larger.rows, size)
    return respend(larger, larger.improve(best.statistics, passes, tol), size, tol)
