"""Where EM on all rows begins: overfit a sample, merge down, and converge on larger samples."""

from dataclasses import dataclass, replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import mean_loglik
from shardfuse.engine.em import Run
from shardfuse.fitting import budgets
from shardfuse.fitting.budgets import affordable, work
from shardfuse.fitting.rare_clusters import RareClusters, find_rare_clusters
from shardfuse.fitting.search import Search, tolerance
from shardfuse.fitting.select_k import MAX_AUTO_COMPONENTS, Descent, select_k
from shardfuse.fitting.split_merge import (
    MAYBE_REDUNDANT,
    TRIAL_ITER,
    move_redundant,
    redundant_groups,
)
from shardfuse.fitting.subsample import subsample
from shardfuse.fitting.summary import oversize, summary_size_for
from shardfuse.limits import MAX_PARAMETERS
from shardfuse.mixture.estimation import has_mle, min_samples
from shardfuse.mixture.mixture import Mixture, Size
from shardfuse.progress import report, watching


@dataclass(frozen=True)
class Start:
    mixture: Mixture | None  # None for one component, which needs no start
    fine: Mixture | None = None  # more components than the model, for its finer summary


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
        best, fine = self._best_start(search, size, self.restarts)
        if rare := find_rare_clusters(self.data, search, best.mixture):
            with_rare = rare.search.merge(rare.added_to(best.mixture), size)
            best = max(rare.search.improve(best.statistics, 40), with_rare, key=Run.rank)
        return self._on_larger_samples(search, best, fine, rare)

    def by_bic(self) -> Start:
        data, least = self.data, min_auto_rows(self.data, self.min_rows)
        largest = min(
            MAX_AUTO_COMPONENTS,
            len(data),
            int(max(data.n_samples, len(data))) // least,
            MAX_PARAMETERS // data.family.stored_numbers,
        )
        if largest < 2 or not has_mle(data.family, 1.0, len(data) / 2):
            return Start(None)

        def overfit(size: int) -> tuple[Search, Run]:
            search = replace(self._search_on_sample(2 * size), min_rows=least, leave_one_out=False)
            return search, search.from_partition(search.cluster(size), 6)

        search, best = select_k(overfit, 8, largest, data.n_samples)
        if rare := find_rare_clusters(data, search, best.mixture):
            best = Descent(rare.search, rare.added_to(best.mixture), data.n_samples).finish()
        if (size := best.mixture.components) == 1:
            return Start(None)
        # A fresh start at the chosen size gives the finer summary, and sometimes a better optimum.
        judge = search.data if rare is None else rare.search.data
        search = self._search_on_sample(self._fine_size(size))
        fresh, fine = self._best_start(search, size, self.restarts or 1)
        allowed = fresh.mixture.components == size and fresh.statistics.effective_n.min() >= least
        if allowed and mean_loglik(judge, fresh.mixture) > best.loglik + judge.mean_log_base:
            best = fresh
        return self._on_larger_samples(search, best, fine, rare)

    def _fine_size(self, size: int) -> int:
        fine = summary_size_for(self.data, size) or oversize(size, 2)
        least = max(2 * self.min_rows, 4, min_samples(self.data.family) // 4)
        return max(size, min(fine, len(self.data) // least))

    def _search_on_sample(self, n_components: int) -> Search:
        family = self.data.family
        rows_each = 20 + 3 * family.stored_numbers // len(family.columns)
        count = max(budgets.MIN_SAMPLE_ROWS, rows_each * n_components)
        return Search(subsample(self.data, count, self.rng), self.rng, self.min_rows)

    def _best_start(
        self, search: Search, size: int, restarts: int | None
    ) -> tuple[Run, Run | None]:
        """Return the best run of this size, and the finer one behind it if that explains more."""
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
            return best, fine
        # The finer run is worth a pass over all rows only if it gains more than chance explains.
        extra = self.data.family.free_parameters(fine.mixture.components - size + 1)
        chance = 0 if search.holds_out(fine.mixture.components) else extra / len(search.data)
        return best, fine if fine.loglik - best.loglik > chance else None

    def _on_larger_samples(
        self, search: Search, best: Run, fine: Run | None, rare: RareClusters | None
    ) -> Start:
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
        if fine is None:
            return Start(best.mixture)
        return Start(best.mixture, fine.mixture if rare is None else rare.merged_into(fine.mixture))


def _converge(search: Search, run: Run, max_iter: int) -> Run:
    tol = tolerance(search.data, run.mixture.components)
    return move_redundant(search, search.improve(run.statistics, max_iter, tol), tol)
