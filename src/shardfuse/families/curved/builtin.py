"""The curved families that `--family` knows by name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.families.base import Family, OwnMoments, number_text
from shardfuse.families.curved.base import Curved
from shardfuse.families.kernel import Parameters
from shardfuse.statistics.linalg import variance_floor
from shardfuse.statistics.moments import Moments
from shardfuse.table import Array


def _check_option(family: Family, key: str, value: float) -> None:
    if not 1e-6 <= value <= 1e6:
        raise UsageError(f"{family.name} needs {key} from 1e-6 to 1e6, not {value:g}")


@dataclass(frozen=True)
class Ellipse(Curved):
    """N((a cos theta, b sin theta), I) on two columns, with theta from -pi to pi."""

    a: float = 1.0
    b: float = 1.0

    name = "ellipse"

    def __post_init__(self) -> None:
        _check_option(self, "a", self.a)
        _check_option(self, "b", self.b)

    @property
    def spec(self) -> str:
        return f"{self.name}:a={number_text(self.a)},b={number_text(self.b)}"

    def bind(self, columns: Sequence[str], labels: Mapping[str, Sequence[str]]) -> list[Self]:
        if len(columns) != 2:
            raise ShardfuseError(
                f"ellipse needs exactly 2 columns, not {len(columns)}; name them with --columns "
                "or --as"
            )
        return super().bind(columns, labels)

    def alone(self) -> Self:
        return self if self.columns else replace(self, columns=("0", "1"))

    def point(self, theta: Array) -> Parameters:
        mean = np.hstack([self.a * np.cos(theta), self.b * np.sin(theta)])
        return {"mean": mean, "covariance": np.ones_like(mean)}

    def loglik(self, theta: Array, moments: Moments) -> Array:
        """The parent's, less a constant that would drown it for rows far from the ellipse."""
        near = np.clip(moments.mean, [-self.a, -self.b], [self.a, self.b])
        mean = self.point(theta)["mean"]
        return np.vecdot(
            moments.observed_share, (moments.mean - near) * mean - (near - mean) ** 2 / 2
        )

    def solve(self, moments: Moments, resolution: Array | None) -> Array:
        # By symmetry the higher mode is in the mean's own quadrant, and it is the only one there.
        x, y = moments.mean.T[:, :, None]
        angles = (np.arange(6) + 0.5) * np.pi / 12
        starts = np.arctan2(np.copysign(np.sin(angles), y), np.copysign(np.cos(angles), x))
        theta = self.climb(moments, starts[:, :, None])
        return np.arctan2(np.copysign(np.sin(theta), y), np.copysign(np.cos(theta), x))


@dataclass(frozen=True)
class FixedVariation(Curved):
    """N(theta, (cv theta)^2) on each column, with theta of either sign."""

    cv: float = 1.0

    name = "gaussian-cv"
    separable = evenly_curved = True

    def __post_init__(self) -> None:
        _check_option(self, "cv", self.cv)

    @property
    def size(self) -> int:
        return len(self.columns)

    @property
    def spec(self) -> str:
        return f"{self.name}:cv={number_text(self.cv)}"

    def point(self, theta: Array) -> Parameters:
        return {"mean": theta, "covariance": (self.cv * theta) ** 2}

    def solve(self, moments: OwnMoments, resolution: Array | None) -> Array:
        """Of the roots of (cv theta)^2 + mean theta = E x^2, the likelier has the mean's sign."""
        mean = np.abs(moments.mean)
        root = np.hypot(mean, np.sqrt(np.maximum(moments.variance, 0)))
        share = np.divide(mean, root, out=np.ones_like(mean), where=root > 0)
        theta = 2 * root / (share + np.hypot(share, 2 * self.cv))
        if resolution is not None:
            # Only theta = 0 is degenerate. A floor on cv theta would move the mean.
            floor = np.sqrt(variance_floor(theta, theta**2, resolution))
            theta = np.maximum(theta, floor / max(self.cv, 1))
        return np.copysign(theta, moments.mean)
