"""Where EM on all rows begins: overfit a sample, merge down, and converge on larger samples."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.em import Run
from shardfuse.fitting import budgets
from shardfuse.fitting.budgets import affordable, work
from shardfuse.fitting.rare_clusters import RareClusters, find_rare_clusters
from shardfuse.fitting.search import Search, tolerance
from shardfuse.fitting.select_k import AIC, MAX_AUTO_COMPONENTS, Descent, grow, select_k
from shardfuse.fitting.split_merge import (
    MAYBE_REDUNDANT,
    TRIAL_ITER,
    move_redundant,
    redundant_groups,
)
from shardfuse.fitting.subsample import subsample
from shardfuse.limits import MAX_PARAMETERS
from shardfuse.mixture.estimation import has_mle, min_samples
from shardfuse.mixture.mixture import Mixture, Size
from shardfuse.progress import report, watching

ROWS_PER_PARAMETER = 10  # so that doubling the components gains under 0.05 nats by chance


@dataclass(frozen=True)
class Start:
    mixture: Mixture | None  # None for one component, which needs no start
    is_coarse: bool = False  # more components may explain more, so a finer summary is worth having
    bic: dict[str, float] | None = None  # as in `Record`
    has_rare_rows: bool = False  # too few for a sample to show, and unlike all others


def min_auto_rows(data: Dataset, min_rows: int) -> int:
    """Return the smallest component that BIC may choose. One that fits exactly would fool it."""
    return max(min_rows, min_samples(data.family) + 2)


def find_start(data: Dataset, asked: Size, restarts: int | None, min_rows: int, seed: int) -> Start:
    initialiser = _Initialiser(data, min_rows, np.random.default_rng(seed), restarts)
    report("Finding a start", 0)
    with watching(None):
        return initialiser.by_bic() if asked == "auto" else initialiser.of_size(asked)


@dataclass(frozen=True)
class _Initialiser:
    data: Dataset
    min_rows: int
    rng: np.random.Generator
    restarts: int | None

    def of_size(self, size: int) -> Start:
        search = self._search_on_sample(self._fine_size(size))
        best, is_coarse = self._best_start(search, size, self.restarts)
        if rare := find_rare_clusters(self.data, search, best.mixture):
            with_rare = rare.search.merge(rare.added_to(best.mixture), size)
            best = max(rare.search.improve(best.statistics, 40), with_rare, key=Run.rank)
        mixture = self._on_larger_samples(search, best, rare)
        return Start(mixture, is_coarse or rare is not None, has_rare_rows=rare is not None)

    def by_bic(self) -> Start:
        data, least = self.data, min_auto_rows(self.data, self.min_rows)
        largest = min(
            MAX_AUTO_COMPONENTS,
            len(data),
            int(max(data.n_samples, len(data))) // least,
            MAX_PARAMETERS // data.family.stored_numbers,
        )
        if largest < 2 or not has_mle(data.family, 1.0, len(data) / 2):
            return Start(None, is_coarse=True)

        def overfit(size: int) -> tuple[Search, Run]:
            search = replace(self._search_on_sample(2 * size), min_rows=least, leave_one_out=False)
            return search, search.from_partition(search.cluster(size), 6)

        descent = select_k(overfit, 8, largest, data.n_samples)
        search, grown = descent.search, None
        if search.data is not data:
            larger = partial(self._search_to_judge, search)
            grown = grow(larger, descent.best, largest, data.n_samples)
        descent = grown or descent
        if rare := find_rare_clusters(data, search := descent.search, descent.best.mixture):
            descent = Descent(rare.search, rare.added_to(descent.best.mixture), data.n_samples)
            descent.finish()
        if grown is None or self.restarts:  # a fresh start sometimes finds a better optimum
            size = max(descent.size, 2) if search.data is data else descent.size
            if size > 1:
                search = self._search_on_sample(self._fine_size(size))
                fresh, _ = self._best_start(search, size, self.restarts or 1)
                if len(fresh.statistics) == size and fresh.statistics.effective_n.min() >= least:
                    descent.offer(fresh.mixture)
        is_coarse = descent.is_coarse(AIC) if descent.search.data is data else False
        is_coarse |= grown is not None
        mixture = self._on_larger_samples(search, descent.best, rare) if descent.size > 1 else None
        return Start(mixture, is_coarse, descent.tried, has_rare_rows=rare is not None)

    def _search_to_judge(self, search: Search, size: int, is_first: bool) -> Search:
        """Return the search on so many rows that little which BIC would keep is lost in noise."""
        data = self.data
        needed = ROWS_PER_PARAMETER * data.family.free_parameters(size)
        if is_first:  # often the only one, so it must cost little beside EM on all rows
            needed = min(needed, len(data) // 4)
        cheap = min(len(data) * budgets.CHEAP_PASS / work(data, size), budgets.CHEAP_ROWS)
        most = budgets.MAX_SAMPLE_CELLS // len(data.family.columns)
        count = max(min(max(needed, cheap), most), len(search.data))
        return replace(search, data=subsample(data, int(count), self.rng))

    def _fine_size(self, size: int) -> int:
        """Return how many components a start has, before they are merged down to `size`."""
        fine = min(4 * size, size + max(30, size // 4))
        least = max(2 * self.min_rows, 4, min_samples(self.data.family) // 4)
        return max(size, min(fine, len(self.data) // least))

    def _search_on_sample(self, n_components: int) -> Search:
        family = self.data.family
        rows_each = 20 + 3 * family.stored_numbers // len(family.columns)
        count = max(budgets.MIN_SAMPLE_ROWS, rows_each * n_components)
        return Search(subsample(self.data, count, self.rng), self.rng, self.min_rows)

    def _best_start(self, search: Search, size: int, restarts: int | None) -> tuple[Run, bool]:
        """Return the best run of this size, and whether more components may explain more."""
        fine_size = self._fine_size(size)
        budget = max(budgets.RESTART_WORK, work(self.data, size) / 4)
        default = affordable(budget, work(search.data, fine_size), 1, budgets.MAX_RESTARTS)
        attempts: list[tuple[Run, Run]] = []
        for _ in range(restarts or default):
            fine = search.from_partition(search.cluster(fine_size))
            attempts.append((search.refill(search.merge(fine, size), size), fine))
            if restarts is None and attempts[-1][0].iterations <= 3:
                break  # EM had nothing to do, so the clusters are clear
        best, fine = max(attempts, key=lambda pair: pair[0].rank())
        if search.data is self.data:
            return best, True
        extra = self.data.family.component_parameters * (fine.mixture.components - size)
        chance = 0 if search.holds_out(fine.mixture.components) else AIC * extra / len(search.data)
        return best, fine.loglik - best.loglik > chance

    def _on_larger_samples(self, search: Search, best: Run, rare: RareClusters | None) -> Mixture:
        """Do most of the converging on ever larger samples, where passes are cheap."""
        data, n_columns = self.data, len(self.data.family.columns)
        count = budgets.SAMPLE_GROWTH * len(search.data)
        while 3 * count < len(data) and count * n_columns < budgets.MAX_SAMPLE_CELLS:
            smallest = count * best.mixture.weights.min()
            if rare is None or smallest > 30 + 10 * min_samples(data.family):
                search = replace(search, data=subsample(data, count, self.rng))
                best = _converge(search, best, 60)
            count *= budgets.SAMPLE_GROWTH
        if search.data is not data and len(data) * n_columns <= 3 * budgets.MAX_SAMPLE_CELLS:
            groups = redundant_groups(search.data, best, MAYBE_REDUNDANT)
            if groups.max() + 1 < len(groups):  # all rows may show that some are redundant
                best = _converge(replace(search, data=data), best, TRIAL_ITER)
        return best.mixture


def _converge(search: Search, run: Run, max_iter: int) -> Run:
    tol = tolerance(search.data, run.mixture.components)
    return move_redundant(search, search.improve(run.statistics, max_iter, tol), tol)
