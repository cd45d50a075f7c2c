"""What Liu and Ihler's theory predicts for a curved family, at any theta.

`family` is a name such as "ellipse:a=1,b=5", or what `curved_family` returned. Derivatives are
numerical: expect about five digits, and a curvature below 1e-4 to be noise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from shardfuse.errors import ShardfuseError, UsageError
from shardfuse.families.base import Family
from shardfuse.families.curved.base import Curved
from shardfuse.families.curved.geometry import Chart
from shardfuse.families.registry import parse_family
from shardfuse.mixture.fitted import Fitted
from shardfuse.statistics.linalg import outer
from shardfuse.table import Array


@dataclass(frozen=True)
class Prediction:
    """How an estimate differs from the central MLE, to leading order in 1 / rows."""

    bias: Array  # (q,): the mean difference
    error: Array  # (q, q): the mean of the difference's outer product

    @property
    def mse(self) -> float:
        return float(self.error.trace())


def fisher_information(family: str | Family, theta: Any) -> Array:
    """Return the (q, q) information about theta in one row."""
    return _joined([part.information / outer(part.chart.steps) for part in _parts(family, theta)])


def curvature(family: str | Family, theta: Any) -> float:
    """Return the statistical curvature gamma, of Definitions 4.2 and A.5."""
    chosen = parse_family(family)
    if isinstance(chosen, Curved) and chosen.evenly_curved and np.size(theta) > 1:
        chosen.validate({"theta": np.reshape(theta, (1, -1))})
        return float(np.sqrt(np.size(theta))) * curvature(chosen, np.ravel(theta)[0])
    return float(np.sqrt(sum(part.curvature_squared for part in _parts(family, theta))))


def predict(
    family: str | Family, theta: Any, method: str = "kl", *, shards: int, rows: float = 1
) -> Prediction:
    """Predict `kl` or `linear` (Theorems B.1 and C.1) on `rows` in all, in equal shards.

    With `rows` left at 1, the results are the limits of rows x bias and rows^2 x error.
    """
    if method not in ("kl", "linear"):
        raise UsageError(f"the theory covers kl and linear, not {method!r}")
    if not (shards >= 1 and rows > 0):
        raise UsageError("shards must be at least 1, and rows above 0")
    # Rows x the difference tends to tr(F W), with W Wishart on shards - 1 degrees of freedom.
    forms = [part.forms(method) for part in _parts(family, theta)]
    bias = (shards - 1) * np.concatenate([np.einsum("iaa->i", form) for form in forms])
    bias = bias if method == "linear" else np.zeros_like(bias)  # zero but for rounding
    covariance = (
        2 * (shards - 1) * _joined([np.einsum("iab,jab->ij", form, form) for form in forms])
    )
    return Prediction(bias / rows, (covariance + np.outer(bias, bias)) / rows**2)


def rows_lost(model: Fitted) -> float | None:
    """Return (shards - 1) x curvature squared: the rows that combining local MLEs costs at least.

    It is 0 for the methods that use the shards' statistics instead, and None unless the model was
    combined, has one component and a curved factor, and is at a point where the theory holds.
    """
    family, method = model.family, model.record.method
    curved = [(f, own["theta"][0]) for f, own in family.each(model.parameters) if not f.full]
    if not curved or model.components > 1 or len(model.shards) < 2 or method == "refine":
        return None
    if method in ("pooled", "reduce") and model.statistics is not None:
        return 0.0
    try:
        return (len(model.shards) - 1) * sum(curvature(f, theta) ** 2 for f, theta in curved)
    except ShardfuseError:
        return None


class _Part:
    """The paper's quantities, in natural coordinates in which its Sigma is the identity.

    Theta is measured in the chart's steps, so that no choice of units overflows.
    """

    def __init__(self, family: Curved, theta: Array) -> None:
        self.chart = Chart(family, theta)
        self.tangent = self.derivative(self.chart.natural, 1)  # (q, m)
        self.information = self.tangent @ self.tangent.T

    def derivative(self, function: Callable[[Array], Array], order: int) -> Array:
        """Nested fourth-order differences; the axes of theta come first."""
        steps, points = self.chart.steps, self.chart.theta
        offsets = np.diag(steps)[:, None, :] * np.array([-2, -1, 1, 2])[:, None]
        for _ in range(order):
            points = points[..., None, None, :] + offsets
        values = function(points.reshape(-1, len(steps)))
        values = values.reshape(points.shape[:-1] + values.shape[1:])
        for axis in range(order):
            values = np.tensordot(values, np.array([1, -8, 8, -1]) / 12, (axis + 1, 0))
        return values

    @cached_property
    def inverse(self) -> Array:
        unit = outer(np.sqrt(self.information.diagonal()))
        if not unit.all() or np.linalg.eigvalsh(self.information / unit)[0] < 1e-10:
            raise ShardfuseError("the Fisher information is singular: the data cannot tell theta")
        return np.linalg.inv(self.information / unit) / unit

    @cached_property
    def hessian(self) -> Array:
        return self.derivative(self.chart.natural, 2)  # (q, q, m)

    @cached_property
    def normal_hessian(self) -> Array:
        return self.hessian - self.hessian @ self.tangent.T @ self.inverse @ self.tangent

    @property
    def curvature_squared(self) -> float:
        turned = np.tensordot(self.inverse, self.normal_hessian, 1)
        return max(0.0, float(np.einsum("ija,jia->", turned, turned)))

    def forms(self, method: str) -> Array:
        """Return I^-1 G for `kl` and I^-1 L for `linear`, as (q, m, m), in theta's own units."""
        score = self.inverse @ self.tangent
        forms = score.T @ (self.normal_hessian if method == "kl" else self.hessian)
        if method == "linear":
            forms += score.T @ self.derivative(self.chart.loglik, 3) @ score / 2
        inverse = self.chart.steps[:, None] * self.inverse
        return np.tensordot(inverse, forms + forms.transpose(0, 2, 1), 1) / 2


def _parts(family: str | Family, theta: Any) -> list[_Part]:
    """Split a family into parts with independent rows and separate entries of theta."""
    chosen, theta = parse_family(family), np.array(theta, dtype=float).ravel()
    if not isinstance(chosen, Curved):
        raise UsageError(
            f"{chosen.name} is a full family, whose curvature is 0; give a curved one, or choose "
            "its parameters with curved_family"
        )
    if chosen.separable and len(theta):
        return [_Part(replace(chosen, columns=()).alone(), one) for one in theta[:, None]]
    if len(theta) != (chosen := chosen.alone()).size:
        raise UsageError(f"theta of {chosen.name} has {chosen.size} number(s), not {len(theta)}")
    return [_Part(chosen, theta)]


def _joined(blocks: list[Array]) -> Array:
    return blocks[0] if len(blocks) == 1 else np.diag(np.ravel(blocks))
