"""Figures 1 and 2: the Gaussian on an ellipse. Each trial is one component of the family."""

import numpy as np

from shardfuse.families.registry import parse_family
from shardfuse.statistics.moments import DiagonalMoments
from shardfuse.table import Array

SHARDS = 10
MODEL, THETA = "ellipse:a=1,b=5", np.pi / 4
# The paper's text gives a=1, b=5 here too, but its modes at +-pi/2 need the axes this way round.
WRONG_MODEL, TRUE_MEAN = "ellipse:a=5,b=1", np.array([0, 0.5])


def estimates(spec: str, mean: Array, rows: int, trials: int) -> dict[str, Array]:
    """Return each estimator's theta in each trial, on rows from N(mean, I).

    The shards' means are sufficient, so they are drawn directly. The second half of the trials
    mirrors the first, which cancels the noise of order 1 / sqrt(rows) in the biases.
    """
    family = parse_family(spec).bind(("x", "y"), {})[0]

    def fit(means: Array) -> Array:
        means = means.reshape(-1, 2)
        moments = DiagonalMoments.complete(np.ones(len(means)), 2, means, np.ones_like(means))
        return family.estimate(moments)["theta"]

    noise = np.random.default_rng(rows).standard_normal((SHARDS, (trials + 1) // 2, 2))
    means = mean + np.concatenate([noise, -noise], axis=1) * np.sqrt(SHARDS / rows)
    local = fit(means)
    expected = family.expect({"theta": local}, np.ones(len(local))).mean.reshape(means.shape)
    stacked = {"theta": local.reshape(SHARDS, -1, 1)}
    return {
        "central": fit(means.mean(0))[:, 0],
        "kl": fit(expected.mean(0))[:, 0],
        "linear": family.average(stacked, np.ones(means.shape[:2]))["theta"][:, 0],
    }


def errors(rows: int, trials: int) -> dict[str, dict[str, float]]:
    """Return each estimator's bias and MSE, against the central MLE and against the truth."""
    mean = parse_family(MODEL).alone().describe({"theta": np.array([[THETA]])})[0][0]
    found = estimates(MODEL, mean, rows, trials)

    def summary(theta: Array) -> dict[str, float]:
        apart, off = theta - found["central"], theta - THETA
        excess = off**2 - (found["central"] - THETA) ** 2
        values = apart, apart**2, off, off**2, excess
        names = "bias", "mse", "true_bias", "true_mse", "excess"
        pairs = [value.reshape(2, -1).mean(0) for value in values]
        means = {name: float(pair.mean()) for name, pair in zip(names, pairs, strict=True)}
        return means | {
            f"{name}_stderr": float(pair.std() / np.sqrt(len(pair)))
            for name, pair in zip(names, pairs, strict=True)
        }

    return {name: summary(theta) for name, theta in found.items()}
