"""What every method of combining is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardfuse.families.product import Product
from shardfuse.fitting import budgets
from shardfuse.fitting.select_k import MAX_AUTO_COMPONENTS
from shardfuse.fusion.reducer import Reducer
from shardfuse.fusion.sources import coarsened, gather
from shardfuse.mixture.estimation import with_unknown_erased
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture, Size
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array


@dataclass(frozen=True)
class Task:
    """Aligned models, each weighing its `rows`."""

    names: list[str]
    models: list[Fitted]
    size: Size
    samples: int | None
    seed: int

    @property
    def family(self) -> Product:
        return self.models[0].family

    @cached_property
    def rows(self) -> Array:
        return np.array([model.rows for model in self.models])

    @cached_property
    def sources(self) -> Statistics:
        """The finest groups of rows that the models describe."""
        return self._gather(Fitted.finest_statistics)

    @cached_property
    def components(self) -> Statistics:
        """The models' own components."""
        if all(model.detail is None for model in self.models):
            return self.sources
        return self._gather(Fitted.own_statistics)

    @cached_property
    def reducer(self) -> Reducer:
        return Reducer(self.family, self.sources)

    @property
    def largest_auto(self) -> int:
        largest = max(model.components for model in self.models)
        return min(max(MAX_AUTO_COMPONENTS, largest), len(self.sources))

    def summary(self, n_components: int) -> Statistics | None:
        """Return a finer summary, with which the result can be combined again at little loss."""
        size = max(budgets.KEPT_NUMBERS // self.family.stored_numbers, 4 * n_components)
        if n_components == self.size == 1 or len(self.sources) <= n_components:
            return None
        return with_unknown_erased(self.family, coarsened(self.family, self.sources, size))

    def median_size(self) -> int:
        """The inputs' median number of components, by rows."""
        sizes = np.array([model.components for model in self.models])
        return int(np.quantile(sizes, 0.5, weights=self.rows, method="inverted_cdf"))

    def starts(self, size: int) -> list[Statistics]:
        """The components of the heaviest models that have enough of them."""
        order = np.argsort(-self.rows, kind="stable")
        enough = [self.models[i] for i in order if self.models[i].components >= size]
        return [model.own_statistics() for model in enough[:8]]

    def _gather(self, part: Callable[[Fitted], Statistics]) -> Statistics:
        parts = list(map(part, self.models))
        limit = min(budgets.MAX_SOURCES, budgets.SOURCE_NUMBERS // self.family.stored_numbers)
        if sum(map(len, parts)) > 4 * limit:  # every source is compared with every one that is kept
            limit //= 3
        largest = max(*map(len, parts), 0 if self.size == "auto" else self.size)
        return gather(self.family, parts, max(limit, 3 * largest))


@dataclass(frozen=True)
class Outcome:
    statistics: Statistics
    mixture: Mixture | None = None  # None: the estimate from `statistics`
    start: str | None = None  # as in `Record`, for a result that is still one EM step
    slots: tuple[int, ...] | None = None
    bic: dict[str, float] | None = None
    aic: dict[str, float] | None = None
