"""The Python API, with imports already paid for."""

import warnings
from collections import defaultdict
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats

import shardfuse
from benchmarks import workloads
from benchmarks.measuring import header, row, side_by_side
from shardfuse.families.registry import FAMILIES
from shardfuse.fusion.combine import METHODS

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
    chosen = workloads.chosen(workloads.large(settings.data), settings)
    for kind, workload in product(("full", "diag"), chosen):
        rows, _ = workload.load()
        model = shardfuse.fit(rows[:20_000], "gmm", workload.size, covariance=kind, max_iter=2)
        works = (model.logpdf, partial(shardfuse.evaluate, model), model.to_sklearn().score_samples)
        *ours, theirs = side_by_side(*(partial(work, rows) for work in works), repeats=5)
        ratios = ", ".join(f"{theirs / each:.1f}" for each in ours)
        row(f"{kind} {workload.name}", *ours, theirs, ratios)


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
        row(family, *side_by_side(*works, repeats=2))


def every_call(settings):
    """The entry points that take rows, on each kind of input, and then those that take models."""
    names, rng = list("abcdefgh"), np.random.default_rng(0)
    rows, _ = workloads.mixture_rows(300_000, 8, 5)
    frame = pd.DataFrame(rows, columns=names)
    model = shardfuse.fit(frame[:20_000], components=5)
    inputs = {
        "2,000 x 8": rows[:2000],
        "300,000 x 8": rows,
        "float32": rows.astype(np.float32),
        "by column": np.asfortranarray(rows),
        "pandas": frame,
        "5% gaps": np.where(rng.random(rows.shape) < 0.05, np.nan, rows),
    }

    def halves(x):
        return [x[: len(x) // 2], x[len(x) // 2 :]]

    calls = {
        "fit": partial(shardfuse.fit, components=5),
        "fit_many, 2 shards": lambda x: shardfuse.fit_many(halves(x), components=5),
        "refine, 10 rounds": lambda x: shardfuse.refine(model, halves(x)),
        "logpdf": model.logpdf,
        "predict": model.predict,
        "predict_proba": model.predict_proba,
        "evaluate": partial(shardfuse.evaluate, model),
        "score": partial(shardfuse.score, model),
        "score, outliers=0.001": partial(shardfuse.score, model, outliers=0.001),
        "compare": lambda x: shardfuse.compare(halves(x), x, components=5),
        "plot": lambda x: shardfuse.plot(model, x, output=settings.scratch / "out.png"),
    }
    header("Call, K=5", *inputs)
    for name, call in calls.items():
        row(name, *side_by_side(*(partial(call, x) for x in inputs.values()), repeats=2))

    print()
    shapes, times = ((8, 5), (100, 10)), defaultdict(list)
    for columns, size in shapes:
        rows, _ = workloads.mixture_rows(20_000, columns, size)
        models = shardfuse.fit_many(np.split(rows, 10), components=size)
        one, path = models[0], settings.scratch / "one.json"
        calls = {
            **{
                f"combine, {m}": partial(shardfuse.combine, models, m)
                for m in METHODS
                if m != "pooled"
            },
            "diff": partial(shardfuse.diff, models),
            "save": partial(one.save, path),
            "load": partial(shardfuse.load, path),
            "describe": partial(shardfuse.describe, one),
            "sample 100,000": partial(one.sample, 100_000),
            "to_sklearn": one.to_sklearn,
            "from_sklearn": partial(shardfuse.from_sklearn, one.to_sklearn(), 2000),
        }
        for name, time in zip(calls, side_by_side(*calls.values(), repeats=2), strict=True):
            times[name].append(time)
    header("Ten models, or one", *(f"{columns} columns, K={size}" for columns, size in shapes))
    for name, each in times.items():
        row(name, *each)
