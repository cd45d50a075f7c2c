"""What defines a family of distributions.

`x` is always (n_columns, n_rows), with NaN for a missing value. Parameters and moments have a
leading axis of K components. What only some families can do is in `capabilities`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters
from shardfuse.limits import MAX_MAGNITUDE
from shardfuse.statistics.moments import Moments
from shardfuse.table import Array, column_key

OwnMoments = Any  # the subclass of `Moments` that `Family.statistic` names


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
    has_marginals: ClassVar[bool] = True  # any subset of its columns is in the same family
    has_own_variances: ClassVar[bool] = False  # one for each component and column
    min_columns: ClassVar[int] = 1
    labelled: ClassVar[bool] = False  # its one column holds labels
    rounds: ClassVar[bool] = False  # it gives probabilities of values as they were rounded
    full: ClassVar[bool] = True  # a full exponential family: parameters and moments are one to one

    @property
    def spec(self) -> str:
        """The name and options, as `parse_family` takes them."""
        return self.name

    @property
    def axis(self) -> tuple[str, ...]:
        """What the entries of a parameter stand for: the columns, or a column's labels."""
        return tuple(map(column_key, self.columns))

    @property
    @abstractmethod
    def statistic(self) -> tuple[type[Moments], int]:
        """The type of the sufficient statistic, and its number of features."""

    def bind(self, columns: Sequence[str], labels: Mapping[str, Sequence[str]]) -> list[Self]:
        """Return the factors that model these columns."""
        if len(columns) < self.min_columns:
            raise ShardfuseError(f"{self.name} needs at least {self.min_columns} columns")
        return [replace(self, columns=tuple(columns))]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return each parameter's shape after the component axis."""
        return dict.fromkeys(self.domains, (len(self.axis),))

    def free_parameters(self, n_components: int) -> int:
        return n_components * len(self.domains) * len(self.axis)

    def validate(self, parameters: Parameters) -> None:
        """Raise `ShardfuseError` unless these parameters define a distribution."""
        for name, domain in self.domains.items():
            if not domain.holds(parameters[name]).all():
                raise ShardfuseError(f"every value of {name!r} must be {domain.description}")

    def outside(self, x: Array) -> Array | None:
        """Mark the cells that are outside the support, if there are any."""
        bad = ~(self.support.holds(x) | np.isnan(x))
        return bad if bad.any() else None

    def marginalised(self, x: Array) -> Array:
        """Mark the cells that the density leaves out."""
        return np.isnan(x)

    def transform(self, x: Array) -> Array:
        """Return the values that the kernel, `log_base` and the moments are in terms of."""
        return x

    def log_base(self, x: Array) -> Array | None:
        """Return each row's log base measure, the term that has no parameter; None if it is 0."""
        return None

    @abstractmethod
    def kernel(self, spec: KernelSpec) -> Kernel:
        """Return the arithmetic that scores and summarises the rows of one table."""

    def kernel_parameters(self, parameters: Parameters) -> Parameters:
        """Return the parameters in the form that the kernel takes."""
        return parameters

    @abstractmethod
    def estimate(self, moments: OwnMoments, resolution: Array | None = None) -> Parameters:
        """Return each component's maximum-likelihood parameters.

        With each column's `resolution`, no component is narrower than rounding makes the data,
        and no discrete value is impossible. Without it, the result may be degenerate.
        """

    @abstractmethod
    def expect(self, parameters: Parameters, weight: Array) -> Moments:
        """Return the expected moments of `weight` rows from each component."""

    @abstractmethod
    def expected_loglik(
        self, parameters: Parameters, moments: OwnMoments, paired: bool = False
    ) -> Array:
        """Return the mean log-density, less the base measure, of the rows behind `moments`.

        The shape is (K of moments, K of parameters), or with `paired` that matrix's diagonal.
        """

    @abstractmethod
    def sample(self, one: Parameters, count: int, rng: np.random.Generator) -> Array:
        """Draw (count, n_columns) from one component, whose parameters have no leading axis."""

    @abstractmethod
    def describe(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return a centre and a spread, each (K, n_columns), in the units of the data."""


def is_discrete(family: Family) -> bool:
    return family.labelled or family.rounds or family.support.whole


def number_text(value: float) -> str:
    """Return the shortest text that reads back as `value`."""
    return repr(float(value)).removesuffix(".0")
