"""The Python API, with imports already paid for."""

import warnings
from functools import partial

import numpy as np
from scipy import stats

import shardfuse
from benchmarks import workloads
from benchmarks.measuring import header, row, seconds, side_by_side
from shardfuse.families.registry import FAMILIES

SCIPY = {
    "gaussian": stats.norm.fit,
    "lognormal": partial(stats.lognorm.fit, floc=0),
    "exponential": partial(stats.expon.fit, floc=0),
    "gamma": partial(stats.gamma.fit, floc=0),
    "beta": partial(stats.beta.fit, floc=0, fscale=1),
    "vonmises": partial(stats.vonmises.fit, fscale=1),
}
OPTIONS = {"ellipse": "ellipse:a=1,b=5", "gaussian-cv": "gaussian-cv:cv=0.2"}


def scoring(settings):
    header("Workload", "logpdf s", "evaluate s", "score_samples s", "Ratios")
    for workload in workloads.chosen(workloads.large(settings.data)[:4], settings):
        rows, _ = workload.load()
        model = shardfuse.fit(rows[:20_000], components=workload.size, max_iter=2)
        works = (model.logpdf, partial(shardfuse.evaluate, model), model.to_sklearn().score_samples)
        *ours, theirs = side_by_side(*(partial(work, rows) for work in works), repeats=5)
        row(workload.name, *ours, theirs, ", ".join(f"{theirs / each:.1f}" for each in ours))


def against_scipy(settings):
    header("One component, 10,000,000 values", "shardfuse s", "scipy.stats s", "Ratio")
    for family, peer in SCIPY.items():
        values = workloads.family_rows(family, 10**7, 1, 1)[:, 0]
        ours, theirs = side_by_side(
            partial(shardfuse.fit, values, family), partial(peer, values), repeats=5
        )
        row(family, ours, theirs, theirs / ours)


def every_family(settings):
    """Every entry point for every family, with and without gaps and weights."""
    warnings.simplefilter("ignore", shardfuse.ShardfuseWarning)
    header(
        "Family, K=4",
        "fit 2,000",
        "fit 300,000",
        "with weights",
        "with 5% gaps",
        "auto",
        "logpdf",
        "with gaps",
        "sample",
        "refine",
        "combine 10",
        "diff 10",
    )
    for family in (OPTIONS.get(name, name) for name in FAMILIES if settings.only in name):
        rows, rng = workloads.family_rows(family, 300_000, 6, 4), np.random.default_rng(0)
        gappy = np.where(rng.random(rows.shape) < 0.05, np.nan, rows)
        weighted = np.column_stack([rows, rng.uniform(0.5, 2, len(rows))])
        fit = partial(shardfuse.fit, family=family, components=4)
        shards = [fit(part) for part in np.split(rows[:20_000], 10)]
        model = shardfuse.combine(shards)
        works = (
            partial(fit, rows[:2000]),
            partial(fit, rows),
            partial(fit, weighted, weight_column=rows.shape[1]),
            partial(fit, gappy),
            partial(fit, rows, components="auto"),
            partial(model.logpdf, rows),
            partial(model.logpdf, gappy),
            partial(model.sample, len(rows)),
            partial(shardfuse.refine, model, np.split(rows, 3)),
            partial(shardfuse.combine, shards),
            partial(shardfuse.diff, shards),
        )
        row(family, *map(seconds, works))
