"""What every family provides. `x` is always columns x rows, with NaN for a gap."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.kernel import Job, Kernel, Parameters
from shardfuse.limits import MAX_MAGNITUDE
from shardfuse.statistics.statistics import Moments, ratio
from shardfuse.table import Array, column_key


@dataclass(frozen=True)
class Domain:
    """The values that a column or a parameter may take."""

    description: str
    low: float = -np.inf
    high: float = np.inf
    open: bool = False
    whole: bool = False

    def holds(self, values: Array) -> Array:
        if self.open:
            inside = (values > self.low) & (values < self.high)
        else:
            inside = (values >= self.low) & (values <= self.high)
        return inside & (np.rint(values) == values) if self.whole else inside


VALUES = Domain(f"numbers up to {MAX_MAGNITUDE:g} in size", -MAX_MAGNITUDE, MAX_MAGNITUDE)
POSITIVE_VALUES = Domain("numbers above 0", 0, MAX_MAGNITUDE, open=True)
FINITE = Domain("finite", open=True)
POSITIVE = Domain("above 0", 0, open=True)
PROBABILITY = Domain("from 0 to 1", 0, 1)


@dataclass(frozen=True)
class Family(ABC):
    """A parametric family over some columns. Further dataclass fields are its options."""

    columns: tuple[str, ...] = field(default=(), kw_only=True)

    name: ClassVar[str]
    support: ClassVar[Domain] = VALUES
    domains: ClassVar[Mapping[str, Domain]]  # of each parameter
    separable: ClassVar[bool] = True  # columns are independent, so groups of them may be joined
    least_columns: ClassVar[int] = 1
    labelled: ClassVar[bool] = False  # its one column holds labels
    full: ClassVar[bool] = True  # a full exponential family: parameters and moments are one to one

    @abstractmethod
    def kernel(self, job: Job) -> Kernel:
        """Return the arithmetic for one table."""

    @abstractmethod
    def estimate(self, moments: Moments, step: Array | None = None) -> Parameters:
        """Return each component's maximum-likelihood parameters.

        `step` is each column's rounding. It is given for mixtures, whose components must be no
        narrower than the rounding and must leave no value impossible.
        """

    @abstractmethod
    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        """Return the moments that `weight` rows from each component would have on average."""

    @abstractmethod
    def expected_loglik(
        self, parameters: Parameters, moments: Moments, paired: bool = False
    ) -> Array:
        """Return the mean log-density, less the base measure, of the rows behind `moments`.

        The shape is (moments, parameters), or with `paired` that matrix's diagonal.
        """

    @abstractmethod
    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        """Draw (count, columns) from one component, whose parameters have no leading axis."""

    @abstractmethod
    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return a centre and a spread, each (K, columns), in the units of the data."""

    @property
    def spec(self) -> str:
        """The text that `--family` takes."""
        chosen = [f"{key}={value}" for key, value in self.options().items()]
        return f"{self.name}:{','.join(chosen)}" if chosen else self.name

    def options(self) -> dict[str, str]:
        return {}

    def bind(self, columns: Sequence[str], labels: Mapping[str, Sequence[str]]) -> list[Self]:
        """Return the factors that model these columns."""
        if len(columns) < self.least_columns:
            raise ShardfuseError(f"{self.name} needs at least {self.least_columns} columns")
        return [replace(self, columns=tuple(columns))]

    @property
    def axis(self) -> tuple[str, ...]:
        """What the entries of a parameter stand for."""
        return tuple(map(column_key, self.columns))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each parameter's shape after the component axis."""
        return dict.fromkeys(self.domains, (len(self.axis),))

    def free_parameters(self, components: int) -> int:
        return components * len(self.domains) * len(self.axis)

    @abstractmethod
    def moment_shape(self) -> tuple[int, int]:
        """How many means one component has, and how many axes its spread has, if any."""

    def moment_count(self) -> int:
        features, axes = self.moment_shape()
        return features + (0, features, features * (features + 1) // 2)[axes]

    def validate(self, parameters: Parameters) -> None:
        for name, domain in self.domains.items():
            if not domain.holds(parameters[name]).all():
                raise ShardfuseError(f"every value of {name!r} must be {domain.description}")

    @property
    def range_is_support(self) -> bool:
        """Whether values lie in the support as soon as the least and the greatest do."""
        return not self.support.whole and type(self).outside is Family.outside

    def outside(self, x: Array) -> Array | None:
        """Mark the cells that the family cannot hold, if there are any."""
        bad = ~(self.support.holds(x) | np.isnan(x))
        return bad if bad.any() else None

    def gaps_in(self, x: Array) -> Array:
        """Mark the cells that are marginalised."""
        return np.isnan(x)

    def log_base(self, x: Array) -> Array | None:
        """The part of each row's log-density that no parameter touches."""
        return None

    def embed(self, x: Array) -> Array:
        """Coordinates in which nearby rows are likely to share a component."""
        return x

    def without_spread(self, moments: Moments) -> Array:
        """Mark the columns whose one-component likelihood has no maximum."""
        return np.zeros(len(self.columns), dtype=bool)

    def best_loglik(self, moments: Moments, step: Array) -> Array:
        """Return `expected_loglik` of each component under a fit to it alone."""
        return self.expected_loglik(self.estimate(moments, step), moments, paired=True)

    def untied(self) -> "Family":
        """The nearest family whose components share no parameter."""
        return self

    def for_kernel(self, parameters: Parameters) -> Parameters:
        """Return the parameters as the family's kernels take them."""
        return parameters

    def transform(self, x: Array) -> Array:
        """Return the values that the family's kernels, `log_base` and `embed` take."""
        return x

    @abstractmethod
    def least_draws(self) -> int:
        """The fewest rows with which `draws` can stand in for a component."""

    def shrink(self, moments: Moments, rows: Array) -> Moments:
        """Pull what too few `rows` determine towards what the components have in common."""
        return moments

    def scarcity(self) -> int:
        """Rows per component at which a fit merely repeats the rows that it was given."""
        return 0

    def smooth(self, moments: Moments, rows: Array) -> tuple[Moments, Array]:
        """Add made-up rows that keep a scarce component from being flat; say how many."""
        return moments, np.zeros(len(rows))

    def leave_out(self, densities: Array, peak: Array, own: Array) -> Array:
        """Return log-densities as if each row, a share `own` of a component, had not been in it."""
        return densities

    def mend(self, moments: Moments, rows: Array, alike: bool) -> Moments:
        """Give components what the others know about columns that they hardly saw."""
        return moments.blended(trusted_share(moments, rows, alike))

    def conceal(self, moments: Moments, rare: Array) -> Moments:
        """Pass the `rare` (K, columns) cells to the component that saw most of their column."""
        moved = replace(moments, observed=moments.observed * rare).total()
        hosts = moments.observed.argmax(0) == np.arange(len(rare))[:, None]
        guests = replace(moved[np.zeros(len(rare), dtype=int)], observed=moved.observed * hosts)
        kept = replace(moments, observed=moments.observed * ~rare)
        return replace(kept + guests, weight=moments.weight).blended(~rare)

    def average(self, stacked: Parameters, shares: Array) -> Parameters:
        """Average (models, K, ...) parameters over the first axis; `shares` is (models, K)."""
        shares = ratio(shares, shares.sum(0))
        return {name: np.einsum("mk,mk...->k...", shares, v) for name, v in stacked.items()}

    @abstractmethod
    def draws(self, some: Moments, weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return (K, n, columns) rows that stand in for each component's data, and new weights.

        `weights` is (K, n), and sums to 1 for each component.
        """

    def union(self, others: Sequence[Self]) -> Self:
        """Return a family that holds this one and the others, which model the same columns."""
        return self

    def rearranger(self, target: Self) -> Callable[[Array], Array]:
        """Return what takes an array of parameters or moments to `target`'s order of entries."""
        if self.axis == target.axis:
            return lambda array: array
        position = {key: index for index, key in enumerate(self.axis)}
        order = np.array([position.get(key, -1) for key in target.axis])

        def rearrange(array: Array) -> Array:
            if array.ndim == 1:
                return array
            if array.ndim == 3:
                return array[:, order[:, None], order]
            by_feature = array.reshape(len(array), -1, len(self.axis))
            return np.where(order >= 0, by_feature[:, :, order], 0.0).reshape(len(array), -1)

        return rearrange


def trusted_share(moments: Moments, rows: Array, alike: bool) -> Array:
    """Return how far each component's own view of each column should stand, from 0 to 1.

    An estimate from hardly more sightings than it has unknowns is noise. Among components that
    are `alike`, each also counts only for the share of its rows in which it saw the column.
    """
    seen, unknowns = moments.seen, moments.mean.shape[1] if moments.joint else 1
    sightings = (seen * rows[:, None]) ** 2
    share = seen + (1 - seen) * sightings / (sightings + (4 * unknowns) ** 2)
    share = share * seen if alike else share
    best = share.max(0)
    # Where none saw enough to correct the others, each keeps what its own fit made of it.
    share = ratio(share, best) + (seen > 0) * np.maximum(1 - best / 0.05, 0)
    share = np.where(best > 0, share, 1.0)
    return np.where(share > 0.8, 1.0, share)


def complete_moments(weight: Array, columns: int, mean: Array, spread: Any = None) -> Moments:
    """The moments of rows that have no gaps."""
    return Moments(weight, np.repeat(weight[:, None], columns, axis=1), mean, spread)


def number_text(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value)).removesuffix(".0")
