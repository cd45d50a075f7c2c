"""One table of families drives the property tests, with SciPy as the oracle."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

import shardfuse


@dataclass(frozen=True)
class Case:
    spec: str
    draw: Callable  # (rng, rows, shift) -> rows; different shifts give unlike shards
    logpdf: Callable  # (one component's parameters, rows) -> SciPy's log-densities
    rival: Callable  # rows -> the log-densities under SciPy's or the textbook's fit

    def rows(self, seed, count, shift=0.0):
        return np.asarray(self.draw(np.random.default_rng(seed), count, shift), dtype=float)

    def clusters(self, seed, count):
        parts = [self.rows([seed, 0], 2 * count // 3), self.rows([seed, 1], count // 3, 3.0)]
        return np.random.default_rng(seed).permutation(np.concatenate(parts))

    def fit(self, rows, components=1, **settings):
        return shardfuse.fit(rows, self.spec, components, **settings)


def component(model, index=0):
    return {name: values[index] for name, values in model.parameters.items()}


def by_column(distribution, **fixed):
    def rival(x):
        return sum(distribution(*distribution.fit(c, **fixed)).logpdf(c) for c in x.T)

    return rival


def _correlated(rng, n, shift):
    return rng.normal(size=(n, 3)) @ [[1, 0.5, 0], [0, 2, 1], [0, 0, 0.5]] + 3 * shift


def _normal(mean, covariance, x):
    return stats.multivariate_normal(mean, covariance).logpdf(x)


def _gaussian(kind, covariance):
    return Case(
        f"gaussian:covariance={kind}",
        _correlated,
        lambda p, x: _normal(p["mean"], p["covariance"], x),
        lambda x: _normal(x.mean(0), covariance(x), x),
    )


def _dirichlet_by_moments(x):
    total = np.mean(x.mean(0) * (1 - x.mean(0)) / x.var(0)) - 1
    return stats.dirichlet(total * x.mean(0)).logpdf(x.T)


def _odds(shift, size):
    odds = np.exp(np.linspace(-0.5, 0.5, size) * (1 - 1.5 * shift))
    return odds / odds.sum()


CASES = [
    _gaussian("full", lambda x: np.cov(x.T, bias=True)),
    _gaussian("tied", lambda x: np.cov(x.T, bias=True)),
    _gaussian("diag", lambda x: x.var(0)),
    _gaussian("spherical", lambda x: x.var(0).mean()),
    Case(
        "lognormal",
        lambda rng, n, shift: rng.lognormal([shift, 2 + shift], [0.4, 0.7], (n, 2)),
        lambda p, x: stats.lognorm(p["sigma"], scale=np.exp(p["mu"])).logpdf(x).sum(1),
        by_column(stats.lognorm, floc=0),
    ),
    Case(
        "exponential",
        lambda rng, n, shift: rng.exponential(np.exp([shift, 2 * shift - 3]), (n, 2)),
        lambda p, x: stats.expon(scale=p["scale"]).logpdf(x).sum(1),
        by_column(stats.expon, floc=0),
    ),
    Case(
        "gamma",
        lambda rng, n, shift: rng.gamma([0.7 + 4 * shift, 9], [2, 0.1 + shift], (n, 2)),
        lambda p, x: stats.gamma(p["shape"], scale=p["scale"]).logpdf(x).sum(1),
        by_column(stats.gamma, floc=0),
    ),
    Case(
        "beta",
        lambda rng, n, shift: rng.beta([2 + 9 * shift, 0.6 + 4 * shift], [8, 3], (n, 2)),
        lambda p, x: stats.beta(p["alpha"], p["beta"]).logpdf(x).sum(1),
        by_column(stats.beta, floc=0, fscale=1),
    ),
    Case(
        "dirichlet",
        lambda rng, n, shift: rng.dirichlet([1 + 9 * shift, 6, 3], n),
        lambda p, x: stats.dirichlet(p["alpha"]).logpdf(x.T),
        _dirichlet_by_moments,
    ),
    Case(
        "vonmises",
        lambda rng, n, shift: rng.vonmises([3 - shift, shift], [6, 2], (n, 2)),
        lambda p, x: stats.vonmises(p["concentration"], p["direction"]).logpdf(x).sum(1),
        by_column(stats.vonmises, fscale=1),
    ),
    Case(
        "poisson",
        lambda rng, n, shift: rng.poisson([2 + 6 * shift, 40 + 9 * shift], (n, 2)),
        lambda p, x: stats.poisson(p["rate"]).logpmf(x).sum(1),
        lambda x: stats.poisson(x.mean(0)).logpmf(x).sum(1),
    ),
    Case(
        "geometric",
        lambda rng, n, shift: rng.geometric(np.array([0.6, 0.3]) / (1 + 15 * shift), (n, 2)),
        lambda p, x: stats.geom(p["probability"]).logpmf(x).sum(1),
        lambda x: stats.geom(1 / x.mean(0)).logpmf(x).sum(1),
    ),
    Case(
        "bernoulli",
        lambda rng, n, shift: rng.random((n, 8)) < np.linspace(0.1, 0.3, 8) + 0.2 * shift,
        lambda p, x: stats.bernoulli(p["probability"]).logpmf(x).sum(1),
        lambda x: stats.bernoulli(x.mean(0)).logpmf(x).sum(1),
    ),
    Case(
        "categorical",
        lambda rng, n, shift: rng.choice(3, (n, 4), p=_odds(shift, 3)),
        lambda p, x: sum(np.log(p[f"{j}.probability"][c.astype(int)]) for j, c in enumerate(x.T)),
        lambda x: sum(np.log(np.bincount(c)[c] / len(c)) for c in x.T.astype(int)),
    ),
    Case(
        "multinomial",
        lambda rng, n, shift: rng.multinomial(rng.integers(8, 12 + 9 * shift, n), _odds(shift, 4)),
        lambda p, x: stats.multinomial.logpmf(x, x.sum(1), p["probability"]),
        lambda x: stats.multinomial.logpmf(x, x.sum(1), x.sum(0) / x.sum()),
    ),
]


def assert_same_model(first, second, rtol=1e-9):
    assert first.columns == second.columns
    np.testing.assert_allclose(first.weights, second.weights, rtol=rtol)
    for name, values in first.parameters.items():
        scale = np.abs(values).max()
        np.testing.assert_allclose(values, second.parameters[name], rtol=rtol, atol=rtol * scale)


def blobs(seed, count, columns=3, size=3, apart=6.0):
    """Rows from a mixture that depends only on the shape, and not on the seed."""
    fixed, rng = np.random.default_rng([columns, size]), np.random.default_rng(seed)
    means = fixed.normal(size=(size, columns)) * apart
    roots = np.eye(columns) + fixed.normal(size=(size, columns, columns)) * 0.4 / np.sqrt(columns)
    which = rng.integers(size, size=count)
    return means[which] + np.einsum("nij,nj->ni", roots[which], rng.normal(size=(count, columns)))
