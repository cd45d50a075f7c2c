"""Log-densities under `auto`: the probability of the cell that a row rounds to, per unit volume."""

from dataclasses import replace
from typing import Any

import numpy as np

from shardfuse.families.auto.coding import NumberCoding
from shardfuse.families.auto.layout import Layout
from shardfuse.families.kernel import Kernel, KernelSpec, Parameters, Precision, Terms
from shardfuse.statistics.linalg import LOG_2PI, whitener
from shardfuse.table import Array

MAX_EXACT_COLUMNS = 40  # each row and component costs their cube; with more, midpoints must do
CONTENDING_NATS = 8  # behind a row's best component; the midpoint rule serves for any others
NARROW = (
    0.02  # squared width of a cell in standard deviations, where the midpoint rule errs by 1e-3
)
BATCH_NUMBERS = 2**18


class AutoKernel(Kernel):
    """Scores rows in the data's units. EM runs on the latent columns, so it gathers no sums.

    With `blank`, it gives only what ranks the components, and a cell that is missing counts as
    having been blanked with that probability.
    """

    def __init__(self, layout: Layout, spec: KernelSpec, blank: float | None) -> None:
        self.layout, self.blank, self.dtype = layout, blank, spec.precision.dtype
        self.states = layout.states.kernel(spec)
        self.width, self.gaussian = self.states.width, None
        if layout.scored:
            precision = spec.precision if blank is None else Precision.SINGLE
            sample = layout.encode(spec.sample)[1]
            inner = replace(spec, sample=sample, precision=precision, only_factor=False)
            self.gaussian = layout.gaussian.kernel(replace(inner, has_missing=True))

    def chunk_rows(self, n_components: int) -> int:
        return min(k.chunk_rows(n_components) for k in (self.states, self.gaussian) if k)

    def encode(self, x: Array) -> Array:
        return x

    def prepare(self, parameters: Parameters, offset: Array) -> Terms:
        chances = parameters["probability"].copy()
        chances[:, self.layout.missing] += (self.blank or 0) * (1 - chances[:, self.layout.missing])
        states = self.states.prepare({"probability": chances}, offset)
        if self.gaussian is None:
            return Terms(1.0, (states,))
        kernel = self.gaussian.suited_to(len(offset))
        sharpness = (whitener(parameters["covariance"])[0] ** 2).sum(1)
        return Terms(
            1.0, (states, kernel, kernel.prepare(parameters, 0 * offset), parameters, sharpness)
        )

    def log_density(self, terms: Terms, chunk: Array) -> tuple[Array, None]:
        states, scores = self.layout.encode(chunk)
        indicators = self.states.expand(self.states.encode(states))
        total = self.states.log_density(terms.arrays[0], indicators)[0]
        if self.gaussian is not None:
            _, kernel, own, parameters, sharpness = terms.arrays
            normal = kernel.log_density(own, kernel.expand(kernel.encode(scores)))[0]
            if self.blank is None:
                self._integrate(normal, total, chunk, states, parameters, sharpness)
            total += normal
        if self.blank is None:
            total += self._unmodelled(chunk, states)
        return total, None

    def accumulate(self, chunk: Any, resp: Array, reused: Any) -> Any:
        raise TypeError("statistics of auto come from its latent columns")

    def _integrate(
        self,
        normal: Array,
        rest: Array,
        x: Array,
        states: Array,
        parameters: Parameters,
        sharpness: Array,
    ) -> None:
        """Turn (K, n) densities of the scores at each cell's middle into those of the values."""
        cells = [_interval(coding, x[j], states[j]) for j, coding in self.layout.scored.items()]
        low, high, log_slope = map(np.array, zip(*cells, strict=True))
        if len(low) <= MAX_EXACT_COLUMNS:
            joint = normal + rest
            wide = sharpness @ np.nan_to_num(high - low) ** 2 > NARROW
            component, row = np.nonzero(wide & (joint > joint.max(0) - CONTENDING_NATS))
            size = max(256, BATCH_NUMBERS // len(low) ** 2)
            for start in range(0, len(row), size):
                k, i = component[start : start + size], row[start : start + size]
                mean, covariance = parameters["mean"][k].T, parameters["covariance"].T[:, :, k]
                normal[k, i] = mean_log_density(mean, covariance, low[:, i], high[:, i])
        normal += np.nansum(log_slope, axis=0)

    def _unmodelled(self, x: Array, states: Array) -> Array:
        """Return the terms that are the same in every component."""
        total = np.zeros(x.shape[1])
        for coding, values, own in zip(self.layout.codings, x, states, strict=True):
            if not isinstance(coding, NumberCoding):
                continue
            total -= np.log(coding.others.step) * (own < len(coding.piles))
            if not coding.has_scores and (rare := own == len(coding.piles)).any():
                low, high, log_slope = _interval(coding, values[rare], own[rare])
                standard = np.zeros((1, len(low))), np.ones((1, 1, len(low)))
                total[rare] += log_slope + mean_log_density(*standard, low[None], high[None])
        return total


def _interval(coding: NumberCoding, x: Array, states: Array) -> tuple[Array, Array, Array]:
    """Return the scores at the ends of each value's interval, and the log slope between them."""
    low, high = coding.scores(x, states, 0.0), coding.scores(x, states, 1.0)
    log_slope = np.log((high - low) / coding.others.step)
    if (lost := high - low < 1e-7).any():  # to rounding
        log_slope[lost] = coding.others.log_slope(x[lost])
    return low, high, log_slope


def mean_log_density(mean: Array, covariance: Array, low: Array, high: Array) -> Array:
    """Return the log of each of n Gaussians' mean density over its own box.

    The shapes are (d, n) and (d, d, n); a NaN side is marginalised. Each column's interval gets its
    probability given the earlier ones, whose effect is matched in mean and covariance (Mendell and
    Elston 1974). Being a chain of proper conditionals, the result sums to 1 over all boxes.
    """
    from scipy.special import log_ndtr

    mean, covariance = np.array(mean, order="C"), np.array(covariance, order="C")
    total = np.zeros(mean.shape[1])
    for j in range(len(mean)):
        std = np.sqrt(np.maximum(covariance[j, j], 1e-300))
        centre, half = ((low[j] + high[j]) / 2 - mean[j]) / std, (high[j] - low[j]) / (2 * std)
        log_density, shift, kept = -(centre**2 + LOG_2PI) / 2, centre.copy(), half**2 / 3
        if len(wide := np.flatnonzero(half * (1 + np.abs(centre)) > 0.02)):
            # Mirrored into the lower tail, where the distribution function keeps its digits.
            a, b = -np.abs(centre[wide]) + np.array([[-1], [1]]) * half[wide]
            upper = log_ndtr(b)
            log_mass = upper + np.log(-np.expm1(log_ndtr(a) - upper))
            at_a, at_b = (np.exp(-(end**2 + LOG_2PI) / 2 - log_mass) for end in (a, b))
            moved = np.clip(at_a - at_b, a, b)
            log_density[wide] = log_mass - np.log(2 * half[wide])
            shift[wide] = -np.sign(centre[wide]) * moved
            kept[wide] = np.clip(1 + a * at_a - b * at_b - moved**2, 0, np.minimum(kept[wide], 1))
        seen = ~np.isnan(centre)
        total += np.where(seen, log_density - np.log(std), 0)
        gain = covariance[j + 1 :, j] / std
        mean[j + 1 :] += gain * np.where(seen, shift, 0)
        covariance[j + 1 :, j + 1 :] -= gain[:, None] * (gain * np.where(seen, 1 - kept, 0))
    return total
