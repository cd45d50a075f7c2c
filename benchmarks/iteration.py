"""Seconds per EM iteration: the time for a long run less that for a short one."""

import multiprocessing
from statistics import geometric_mean

import numpy as np

import shardfuse
from benchmarks import workloads
from benchmarks.contenders import CONTENDERS
from benchmarks.measuring import header, row, seconds, side_by_side

SHORT, LONG = 2, 6
LONGER = 14  # for iterations so quick that the noise of setting up would swamp four
ROUNDS, PATIENCE = 5, 3  # a contender sits out further rounds once it has used this many seconds
AGREEMENT = 1e-3  # nats per row; the float32 peers get no closer

_ready = {}


def _prepare(name, folder):
    _ready["iterate"] = CONTENDERS[name](
        np.load(folder / "rows.npy"), shardfuse.load(folder / "start.json")
    )


def _time(count, check):
    reached = []
    taken = seconds(lambda: reached.append(_ready["iterate"](count)))
    return taken, reached[0]() if check else None


class Lane:
    """One contender in a process of its own, so that it can be stopped at the time limit."""

    def __init__(self, name, settings):
        self.name, self.settings, self.pool = name, settings, None

    def enter(self, count):
        self.count = count
        self.pool = self.pool or multiprocessing.get_context("spawn").Pool(1)
        self.short, self.long, self.loglik, self.failure = [], [], None, None
        self._call(_prepare, self.name, self.settings.scratch)

    def race(self):
        # gmmx compiles in its first round, so everyone who is quick enough gets a second.
        spent = sum(self.short + self.long)
        if self.failure or spent > (PATIENCE if len(self.long) > 1 else 2 * PATIENCE):
            return
        for count, times in ((SHORT, self.short), (self.count, self.long)):
            if result := self._call(_time, count, count > SHORT and self.loglik is None):
                times.append(result[0])
                self.loglik = result[1] or self.loglik

    def result(self, reference):
        if self.failure:
            return self.failure
        if not abs(self.loglik - reference) < AGREEMENT:
            return f"off by {self.loglik - reference:.2g} nats ({self.each():.3g})"
        return self.each()

    def each(self):
        return (min(self.long) - min(self.short)) / (self.count - SHORT)

    def _call(self, work, *arguments):
        if self.failure:
            return None
        try:
            return self.pool.apply_async(work, arguments).get(self.settings.limit)
        except multiprocessing.TimeoutError:
            self.failure = "time limit"
            self.close()
        except Exception as error:
            self.failure = type(error).__name__
        return None

    def close(self):
        if self.pool:
            self.pool.terminate()
        self.pool = None


def _race(lanes, rows, start, settings, count=LONG):
    """Return each lane's seconds, or why it has none, and the fastest peer's."""
    np.save(settings.scratch / "rows.npy", rows)
    start.save(settings.scratch / "start.json")
    for lane in lanes:
        lane.enter(count)
    for _ in range(ROUNDS):
        for lane in lanes:
            lane.race()
    results = [lane.result(lanes[0].loglik) for lane in lanes]
    return results, min((lane.each() for lane in lanes[1:] if not lane.failure), default=np.nan)


def gemm_peak():
    """Flops per second in single precision, on all cores."""
    matrix = np.ones((3000, 3000), dtype=np.float32)
    return 2 * 3000**3 / side_by_side(lambda: matrix @ matrix)[0]


def gaussians(settings):
    lanes, peak, gains = [Lane(name, settings) for name in CONTENDERS], gemm_peak(), []
    plan = [(kind, w) for kind in ("full", "diag") for w in workloads.large(settings.data)]
    plan += [(kind, workloads.MANY) for kind in ("diag", "full")]
    header("Workload", *CONTENDERS, "x fastest peer", "Of GEMM peak")
    for kind, workload in plan:
        if settings.only not in (name := f"{kind} {workload.name}"):
            continue
        rows, _ = workload.load()
        sample = rows[: max(20_000, 300 * workload.size)]
        start = shardfuse.fit(sample, "gmm", workload.size, covariance=kind, max_iter=1, restarts=1)
        count = LONGER if kind == "diag" and workload is not workloads.MANY else LONG
        results, fastest = _race(lanes, rows, start, settings, count)
        # One product with the quadratic features for each of the two steps.
        flops = 4 * len(rows) * start.family.free_parameters(start.components)
        row(name, *results, fastest / results[0], f"{flops / results[0] / peak:.0%}")
        if kind == "full" and workload is not workloads.MANY and isinstance(results[1], float):
            gains.append(results[1] / results[0])
    for lane in lanes:
        lane.close()
    print(f"\nGEMM peak: {peak / 1e9:.0f} GFLOP/s in float32.")
    if gains:
        print(f"Full covariance, geometric mean: {geometric_mean(gains):.1f}x sklearn f64.")


def other_families(settings):
    lanes = [Lane(name, settings) for name in ("shardfuse", "pomegranate")]
    header("Workload", "shardfuse", "pomegranate", "Ratio")
    for family in ("poisson", "gamma", "categorical"):
        for count, columns, size in ((1_000_000, 2, 4), (500_000, 10, 10)):
            rows = workloads.family_rows(family, count, columns, size)
            start = shardfuse.fit(rows[:20_000], family, size, max_iter=1)
            results, peer = _race(lanes, rows, start, settings)
            row(f"{family} {count:,} x {columns}, K={size}", *results, peer / results[0])
    for lane in lanes:
        lane.close()
