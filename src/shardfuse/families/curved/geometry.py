"""Natural coordinates near one member of a curved family, for any parent.

The mean log-density is natural . moments - normaliser. So its difference between two fixed sets
of moments is a natural coordinate, and no family has to spell its own out.
"""

from collections.abc import Callable

import numpy as np

from shardfuse.errors import ShardfuseError
from shardfuse.families.curved.base import Curved
from shardfuse.families.kernel import Parameters
from shardfuse.table import Array

# Both are in standard errors of one row.
PARENT_STEP = 3e-4
THETA_STEP = 1e-2
ANCILLARY = ("trials",)  # parameters that are conditioned on, and so held still


class Chart:
    def __init__(self, family: Curved, theta: Array) -> None:
        family.validate({"theta": theta[None]})
        self.family, self.parent, self.theta = family, family.parent, theta
        self.centre = family.point(theta[None])
        self.moments = self.parent.expect(self.centre, np.ones(1))
        self.free = {name: v for name, v in self.centre.items() if name not in ANCILLARY}
        self.flat = np.concatenate([values.ravel() for values in self.free.values()])
        with np.errstate(all="ignore"):
            widest = THETA_STEP * np.maximum(np.abs(theta), 1)
            self.steps = np.minimum(_calibrate(self._theta_loglik, theta, THETA_STEP), widest)
            shifts = _calibrate(self._parent_loglik, self.flat, PARENT_STEP)
            ends = [self._parameters(self.flat + sign * np.diag(shifts)) for sign in (1, -1)]
            self.probes = [self.parent.expect(end, np.ones(len(shifts))) for end in ends]
            metric = self._contrasts(ends[0]) - self._contrasts(ends[1])
        # Ties among the parent's parameters, as in a symmetric matrix, leave null directions.
        values, vectors = np.linalg.eigh(_finite(metric + metric.T) / 2)
        kept = values > 1e-7 * values[-1]
        self.whitener = vectors[:, kept] / np.sqrt(values[kept])

    def natural(self, theta: Array) -> Array:
        """Return (n, m) natural parameters, for statistics of unit covariance at the centre."""
        with np.errstate(all="ignore"):
            self.loglik(theta)
            return self._contrasts(self.family.point(theta)) @ self.whitener

    def loglik(self, theta: Array) -> Array:
        """Return each theta's mean log-density on rows from the centre."""
        with np.errstate(all="ignore"):
            return _finite(self._theta_loglik(theta))

    def _theta_loglik(self, theta: Array) -> Array:
        return self.family.loglik(theta, self.moments[np.zeros(len(theta), dtype=int)])

    def _parent_loglik(self, flat: Array) -> Array:
        try:
            return self.parent.expected_loglik(self._parameters(flat), self.moments)[0]
        except np.linalg.LinAlgError:
            return np.full(len(flat), np.nan)

    def _contrasts(self, parameters: Parameters) -> Array:
        ahead, behind = (self.parent.expected_loglik(parameters, probe) for probe in self.probes)
        return (ahead - behind).T

    def _parameters(self, flat: Array) -> Parameters:
        """Unflatten, and let the parent restore what its parameters must satisfy."""
        ends = np.cumsum([values.size for values in self.free.values()])
        held = {k: v.repeat(len(flat), 0) for k, v in self.centre.items() if k in ANCILLARY}
        parameters = dict(held)
        for (name, like), part in zip(self.free.items(), np.hsplit(flat, ends), strict=False):
            part = part.reshape(len(flat), *like.shape[1:])
            parameters[name] = (part + part.transpose(0, 2, 1)) / 2 if part.ndim == 3 else part
        return self.parent.estimate(self.parent.expect(parameters, np.ones(len(flat)))) | held


def _calibrate(loglik: Callable[[Array], Array], centre: Array, target: float) -> Array:
    """Find the step along each axis that is `target` standard errors long, in any units."""
    steps, peak = 1e-6 * np.where(centre == 0, 1, np.abs(centre)), loglik(centre[None])
    for _ in range(30):
        drop = 2 * peak - loglik(centre + np.diag(steps)) - loglik(centre - np.diag(steps))
        factor = np.where(np.isfinite(drop), target / np.sqrt(np.maximum(drop, 1e-12)), 1e-2)
        if (np.abs(np.log(factor)) < 0.5).all():
            break
        steps = steps * factor
    return steps


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise ShardfuseError("theta is at the edge of its family, where the theory does not hold")
    return values
