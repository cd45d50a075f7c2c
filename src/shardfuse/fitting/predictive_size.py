"""Fitting the latent mixture of `auto`: many small components, as many as held-out rows allow."""

from dataclasses import dataclass

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.e_step import rough_densities, summarise
from shardfuse.engine.em import Run, Schedule, em
from shardfuse.errors import warn
from shardfuse.families.auto.sparse import inversion_work
from shardfuse.families.auto.states import States
from shardfuse.families.capabilities import embed
from shardfuse.fitting import budgets
from shardfuse.fitting.fit import FitOptions
from shardfuse.fitting.kmeans import kmeans
from shardfuse.fitting.subsample import subsample
from shardfuse.mixture.latent import Latent
from shardfuse.mixture.mixture import Mixture
from shardfuse.mixture.reduction import agglomerate
from shardfuse.statistics.groups import ratio
from shardfuse.statistics.statistics import Statistics
from shardfuse.table import Array

ROWS_EACH = 20  # at the least, for the average component
MOST_COMPONENTS = 256
NUMBERS_PER_CELL = 0.42  # that the file may hold, so that it is never a copy of the table
HELD_OUT_SHARE = 0.2
SLACK = 0.15  # nats per row by which a larger size may trail the best, beside two standard errors

SEARCH_ROWS = (10_000, 24_000)
SEARCH_WORK = 1.5e9  # per pass over those rows
WHOLE_WORK = 2e10  # per pass over all rows
FIRST_ITER, MERGED_ITER, LAST_ITER = 20, 5, 15
TOL = 2e-3

FLAG_LENGTH = 1.4  # of a flag's indicators in k-means, in standard deviations of a number
COMMON_STATES = 256  # the others get no coordinate


def fit_latent(data: Dataset, latent: Latent, options: FitOptions) -> Run:
    """Run EM on latent rows, from the options' start or else from k-means on a sample."""
    rng = np.random.default_rng(options.seed)
    steps = _Steps(latent, options.min_rows, options.restarts or 1, rng)
    if options.init is not None:
        start = latent.mixture(options.init)
    else:
        count = budgets.affordable(
            SEARCH_WORK, MOST_COMPONENTS * _work_per_pair(data), *SEARCH_ROWS
        )
        if options.components == "auto":
            sample = subsample(data, count, rng)
            start = _best_size(sample, _largest_size(data, sample, latent, options.min_rows), steps)
        else:
            sample = subsample(data, max(count, ROWS_EACH * options.components), rng)
            start = steps.from_clusters(sample, options.components).mixture
    affordable = budgets.affordable(
        WHOLE_WORK / 4, len(data) * start.components * _work_per_pair(data), 1, LAST_ITER
    )
    tol = TOL if options.tol is None else options.tol
    run = steps.run(data, start, options.max_iter or affordable, tol)
    if options.init is None and options.components not in ("auto", run.mixture.components):
        warn(
            f"{data.table.name}: fitted {run.mixture.components} component(s), not "
            f"{options.components}: the others held fewer rows than --min-rows {options.min_rows}"
        )
    return run


def _work_per_pair(data: Dataset) -> float:
    """Return the work for one row and component. Piles leave many scores missing, which costs."""
    absent = np.isnan(data.table.rows(slice(None, None, 1 + len(data) // 1024)))
    absent = absent[:, len(data.family.factors[0].columns) :]  # no state is missing
    completing = 2 * absent.shape[1] ** 2 * absent.any(1).mean() + 6 * min(inversion_work(absent.T))
    return budgets.work(data, 1) / len(data) + completing


@dataclass(frozen=True)
class _Steps:
    latent: Latent
    min_rows: int
    restarts: int
    rng: np.random.Generator

    def run(
        self, data: Dataset, start: Mixture | Statistics, max_iter: int, tol: float = TOL
    ) -> Run:
        """Run EM under the prior. It need not raise the likelihood, so it gets no momentum."""
        if isinstance(start, Statistics):
            start = self.latent.m_step(data.family, start)
        schedule = Schedule(max_iter, tol, self.min_rows, momentum=False, m_step=self.latent.m_step)
        return em(data, start, schedule)

    def from_clusters(self, data: Dataset, size: int) -> Run:
        points, weights = _coordinates(data), data.table.row_weights()
        starts = (kmeans(points, size, self.rng, weights) for _ in range(self.restarts))
        runs = (
            self.run(data, summarise(data, groups, single=True), FIRST_ITER) for groups in starts
        )
        return max(runs, key=Run.rank)

    def halved(self, data: Dataset, run: Run) -> Run:
        comparable = self.latent.smoothed(run.statistics)
        groups = agglomerate(data.family, comparable, len(comparable) // 2)
        return self.run(data, run.statistics.merge(groups), MERGED_ITER)


def _largest_size(data: Dataset, sample: Dataset, latent: Latent, min_rows: int) -> int:
    """Return the most components that the rows, the file's size and the budgets allow."""
    subjects, visible = data.table.subjects, latent.visible
    people = np.inf if subjects is None else np.count_nonzero(np.bincount(subjects))
    room = NUMBERS_PER_CELL * data.n_samples * len(visible.columns) - latent.auto.layout.n_numbers
    passed = (
        f.statistic[0].n_stored(f.statistic[1]) for f in visible.factors if f is not latent.auto
    )
    numbers = 2 + latent.auto.statistic[1] + 3 * sum(passed)
    bounds = (
        MOST_COMPONENTS,
        sample.n_samples / max(ROWS_EACH, 2 * min_rows),
        people / max(2 * min_rows, 1),
        max(room / numbers, 4),
        max(SEARCH_WORK / (len(sample) * _work_per_pair(data)), 4),
        max(WHOLE_WORK / (len(data) * _work_per_pair(data)), 32),
    )
    return max(1, int(min(bounds)))


def _best_size(data: Dataset, size: int, steps: _Steps) -> Mixture:
    """Halve the size while held-out rows score better, and keep the largest that is near the best.

    Components that add little to one shard's score keep weak associations in its draws, and pay
    off once shards are combined.
    """
    units = np.arange(len(data)) if data.table.subjects is None else data.table.subjects
    _, first, person = np.unique(units, return_index=True, return_inverse=True)
    order = first.argsort().argsort()[person]  # as the sorted rows have them, not as the file did
    held = (steps.rng.permutation(order.max() + 1) < HELD_OUT_SHARE * order.max())[order]
    if size == 1 or held.sum() < 2:
        return steps.from_clusters(data, size).mixture
    train, test = (data.with_table(data.table.take(np.flatnonzero(part))) for part in (~held, held))
    runs = [steps.from_clusters(train, size)]
    scores = [rough_densities(test, runs[0].mixture)]
    best = 0
    while runs[-1].mixture.components > 1 and len(runs) - best < 3:
        runs.append(steps.halved(train, runs[-1]))
        scores.append(rough_densities(test, runs[-1].mixture))
        if not _trails(scores[-1], scores[best], test, 0, 0):
            best = len(runs) - 1
        elif _trails(scores[-1], scores[best], test):
            break
    return next(
        r.mixture
        for r, own in zip(runs, scores, strict=True)
        if not _trails(own, scores[best], test)
    )


def _trails(
    scores: Array, best: Array, test: Dataset, errors: float = 2, slack: float = SLACK
) -> bool:
    """Say whether these held-out scores are below the best by so many paired standard errors."""
    weights = test.table.row_weights()
    gaps = np.clip(np.nan_to_num(best, neginf=-1e9) - np.nan_to_num(scores, neginf=-1e9), -20, 20)
    mean = np.average(gaps, weights=weights)
    error = np.sqrt(np.average((gaps - mean) ** 2, weights=weights) / test.n_samples)
    return bool(mean > errors * error + slack)


def _coordinates(data: Dataset) -> Array:
    """Return (coordinates, n_rows) for k-means: indicators of states, and standardised numbers."""
    parts = []
    for factor, x in data.family.parts(data.table.rows()):
        if isinstance(factor, States):
            codes = x.astype(np.intp) + factor.starts[:, None]
            counts = np.bincount(codes.ravel(), minlength=sum(factor.sizes))
            common = np.argsort(-counts, kind="stable")
            common = common[counts[common] % len(data) > 0][:COMMON_STATES]  # some rows, not all
            owner = factor.starts.searchsorted(common, side="right") - 1
            # Few states cost few components to keep apart, and their associations then survive.
            n_effective = 1 / factor.totals((counts[None] / len(data)) ** 2)[0]
            length = FLAG_LENGTH * np.sqrt(2 / np.maximum(n_effective, 2))
            parts.append(length[owner, None] * (codes[owner] == common[:, None]))
        else:
            known = ~np.isnan(points := embed(factor, x).astype(float))
            points = np.nan_to_num(points)
            points = known * (points - ratio(points.sum(1), known.sum(1))[:, None])
            parts.append(ratio(points, np.sqrt(ratio((points**2).sum(1), known.sum(1)))[:, None]))
    return np.concatenate([np.zeros((1, len(data))), *parts])
