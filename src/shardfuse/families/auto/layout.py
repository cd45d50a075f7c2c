"""The latent columns behind a table: every column's state, and the normal scores of some."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardfuse.families.auto.coding import MISSING, OTHER, Coding, NumberCoding
from shardfuse.families.auto.sparse import ScoreGaussian
from shardfuse.families.auto.states import RowMeans, States
from shardfuse.families.base import Family
from shardfuse.statistics.linalg import outer
from shardfuse.statistics.moments import FullMoments, Moments
from shardfuse.table import Array

SCORE_RESOLUTION = 0.01  # sets the floor on the variance of a normal score


@dataclass(frozen=True, eq=False)
class Layout:
    """Converts between values and latent columns, and between their statistics."""

    codings: tuple[Coding, ...]

    @cached_property
    def scored(self) -> dict[int, NumberCoding]:
        """The columns that have normal scores, by position."""
        pairs = enumerate(self.codings)
        return {j: c for j, c in pairs if isinstance(c, NumberCoding) and c.has_scores}

    @cached_property
    def states(self) -> States:
        names = tuple(f"\0state {j}" for j in range(len(self.codings)))  # no table has such names
        return States(columns=names, sizes=tuple(coding.n_states for coding in self.codings))

    @cached_property
    def gaussian(self) -> ScoreGaussian:
        return ScoreGaussian(columns=tuple(f"\0score {j}" for j in self.scored))

    @property
    def factors(self) -> tuple[Family, ...]:
        return (self.states, self.gaussian) if self.scored else (self.states,)

    @cached_property
    def other(self) -> Array:
        """Where each column's OTHER is among all states."""
        return np.cumsum(self.states.sizes) + OTHER

    @cached_property
    def missing(self) -> Array:
        """Where each column's MISSING is among all states."""
        return np.cumsum(self.states.sizes) + MISSING

    @property
    def n_numbers(self) -> int:
        """How many numbers the codings take in a model file."""
        numeric = (c for c in self.codings if isinstance(c, NumberCoding))
        return sum(len(c.piles) + 2 * (len(c.others.values) + len(c.others.edges)) for c in numeric)

    def encode(self, x: Array, place: Array | float = 0.5) -> tuple[Array, Array]:
        """Return the states and the scores of (n_columns, n) values.

        `place` says where in its interval each value's score is taken, from 0 to 1.
        """
        states = np.array([coding.states(own) for coding, own in zip(self.codings, x, strict=True)])
        scores = np.empty((len(self.scored), x.shape[1]))
        for index, (j, coding) in enumerate(self.scored.items()):
            own = place[index] if isinstance(place, np.ndarray) else place
            scores[index] = coding.scores(x[j], states[j], own)
        return states, scores

    def decode(self, states: Array, scores: Array) -> Array:
        """Undo `encode`."""
        x = np.array([c.values(own) for c, own in zip(self.codings, states, strict=True)])
        for own, (j, coding) in zip(scores, self.scored.items(), strict=True):
            other = states[j] == len(coding.piles)
            x[j, other] = coding.others.invert(own[other])[0]
        return x

    def drawable(self, chances: Array, with_missing: bool = True) -> Array:
        """Return (K, n_states) chances given that the state names a value, or else is MISSING.

        The pool of labels names none, and nor does OTHER in a column without scores.
        """
        chances = chances.copy()
        present = 1 - chances[:, self.missing]
        chances[:, np.delete(self.other, list(self.scored))] = chances[:, self.missing] = 0
        present = (self.states.totals(chances) > 0) * (present if with_missing else 1)
        chances = self.states.normalised(chances) * present.repeat(self.states.sizes, axis=1)
        chances[:, self.missing] = np.maximum(1 - present, 0)
        return chances

    def pack(self, weight: Array, shares: Array, *normal: Array) -> RowMeans:
        """Join the shares of the states with the mean and covariance of the scores, if any.

        Scores are of order 1, so their raw second moments lose no digits, and merge as means.
        """
        features = [shares]
        if normal:
            mean, covariance = normal
            features += [mean, (covariance + outer(mean))[:, *np.tril_indices(mean.shape[1])]]
        present = np.add.reduceat(
            np.delete(shares, self.missing, axis=1),
            self.states.starts - np.arange(len(self.codings)),
            axis=1,
        )
        return RowMeans(weight, weight[:, None] * np.minimum(present, 1), np.hstack(features))

    def joined(self, blocks: list[Moments]) -> RowMeans:
        """Undo `unpack`."""
        normal = [a for m in blocks if isinstance(m, FullMoments) for a in (m.mean, m.covariance)]
        return self.pack(blocks[0].weight, blocks[0].mean, *normal)

    def unpack(self, moments: Moments) -> list[Moments]:
        """Return the moments of each of `factors`."""
        weight, size = moments.weight, len(self.scored)
        shares, mean, lower = np.split(
            moments.mean, sum(self.states.sizes) + np.array([0, size]), 1
        )
        blocks: list[Moments] = [RowMeans.complete(weight, len(self.codings), shares)]
        if size:
            observed = weight[:, None] * shares[:, self.other[list(self.scored)]]
            second = np.empty((len(weight), size, size))
            second[:, *np.tril_indices(size)] = second.mT[:, *np.tril_indices(size)] = lower
            blocks.append(FullMoments(weight, observed, mean, second - outer(mean)))
        return blocks
