"""A mean log-likelihood that unusually many missing cells cannot raise.

A row with missing cells is scored on its other cells, so a table that loses half of its cells
loses about half of its negative log-likelihood. The adjusted score puts that part back.
"""

from dataclasses import dataclass

import numpy as np

from shardfuse.diagnostics.marginals import draws, log_densities
from shardfuse.mixture.fitted import Fitted
from shardfuse.table import Array

_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 4096, 512, 2**20  # in a sample of masks, and of draws


@dataclass(frozen=True)
class Missingness:
    """Which cells of some rows are missing, in bounded memory."""

    by_column: Array  # (columns,): the weight of the rows that lack each column
    masks: Array  # (n, columns): the rows' masks of missing cells, or a sample of them
    weights: Array  # (n,): the weight that each mask stands for

    @classmethod
    def of(cls, masks: Array, weights: Array) -> "Missingness":
        return cls(np.einsum("i,ij->j", weights, masks), *_bounded(masks, weights))

    def __add__(self, other: "Missingness") -> "Missingness":
        masks = np.concatenate([self.masks, other.masks])
        weights = np.concatenate([self.weights, other.weights])
        return Missingness(self.by_column + other.by_column, *_bounded(masks, weights))


def adjusted_loglik(model: Fitted, loglik: float, found: Missingness) -> float:
    """Return `loglik`, lowered for the missing cells beyond each column's share in training.

    Three amounts are taken off, and all are 0 for a table that lacks no more than is usual:

    - what the extra missing cells would have cost on average, found from the model's own draws;
    - the shortfall of the cells that are present, extended to those that are not;
    - how unlikely so many missing cells are, as the KL divergence between the two shares.

    The first cancels the gain in any units, and the other two do not depend on the units.
    """
    seen = ~model.unseen()
    usual = _usual_shares(model)
    shares = np.minimum(found.by_column / found.weights.sum(), 1.0)
    if not (excess := seen & (shares > usual + 1e-9)).any() or not np.isfinite(loglik):
        return loglik

    rng = np.random.default_rng(0)
    count = max(_FEWEST_ROWS, min(_sample_size(len(shares)), 4 * len(found.masks)))
    masks = found.masks[_stratified_sample(found.weights, count, rng)]
    # One number for each row, so that columns which go missing together still do.
    usual_masks = masks & (~excess | (rng.random((count, 1)) * shares < usual))
    rows = draws(model, count, rng)
    scores = np.array(
        [log_densities(model, np.where(mask, np.nan, rows)) for mask in (masks, usual_masks)]
    )
    expected, expected_as_usual = scores[:, np.isfinite(scores).all(0)].mean(1)

    present = max((1 - shares[seen]).sum(), 1e-9)
    shortfall = max(expected - loglik, 0) * (shares - usual)[excess].sum() / present
    gain = max(expected - expected_as_usual + shortfall, 0)
    return float(loglik - gain - _surprise(model, shares[excess], usual[excess]))


def _usual_shares(model: Fitted) -> Array:
    """Return the share of each column that was missing in the model's own rows."""
    if model.statistics is None:
        return np.zeros(len(model.columns))
    observed = model.family.observed(model.statistics).sum(0)
    return np.clip(1 - observed / model.statistics.weight.sum(), 0, 1)


def _surprise(model: Fitted, shares: Array, usual: Array) -> float:
    """Return KL(Bernoulli(share) || Bernoulli(usual)) summed over columns, in nats per row."""
    if model.statistics is None or model.record.missing == "drop":
        return 0.0  # the model cannot tell how often its rows lacked a cell
    # A column that was never missing counts as missing in half a row, as by Jeffreys' prior.
    usual = np.minimum(np.maximum(usual, 0.5 / (max(model.rows, 1) + 1)), shares)
    p, q = np.clip([np.r_[shares, 1 - shares], np.r_[usual, 1 - usual]], 1e-300, 1)
    return float(p @ np.log(p / q))


def _sample_size(columns: int) -> int:
    return min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_CELLS // columns))


def _bounded(masks: Array, weights: Array) -> tuple[Array, Array]:
    if len(masks) <= (size := _sample_size(masks.shape[1])):
        return masks, weights
    chosen = _stratified_sample(weights, size, np.random.default_rng(0))
    return masks[chosen], np.full(size, weights.sum() / size)


def _stratified_sample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw one index from each of `count` equal stretches of the cumulative weight."""
    cumulative = np.cumsum(weights)
    points = (np.arange(count) + rng.random(count)) / count * cumulative[-1]
    return np.minimum(cumulative.searchsorted(points), len(weights) - 1)
