"""Which model is odd, and why: `check` of each against the others, and its KL divergence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardfuse.api.model_inputs import Models, read_inputs
from shardfuse.diagnostics.drift import ALARM_RATE, SHORT_HISTORY, check_alarm_rate
from shardfuse.diagnostics.drift.findings import Finding
from shardfuse.diagnostics.drift.verdicts import among_themselves
from shardfuse.diagnostics.leave_one_out import implied, mixed_others, pooled_others
from shardfuse.diagnostics.marginals import draws, log_densities, marginal
from shardfuse.errors import CheckFailed, UsageError
from shardfuse.families.kernel import IMPOSSIBLE, select_components, stack_parameters
from shardfuse.io.tables.cells import listed
from shardfuse.mixture.alignment import align
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.mixture import Mixture
from shardfuse.parallel.threads import limit_cores
from shardfuse.progress import report
from shardfuse.statistics.statistics import Statistics, stack
from shardfuse.table import Array

ALL_DRAWS = 200_000
DRAWS_EACH = (200, 20_000)
MAX_NATS = 500.0  # that one draw counts for, even if the others rule it out


@dataclass(frozen=True)
class Difference:
    model: str
    rows: float
    kl: float  # nats
    stderr: float  # 0 if exact
    exact: bool
    columns: dict[str, float]  # each column's own divergence, the largest first
    skipped: list[str]  # columns that were empty in this model, or in all the others
    alarm: bool  # whether `check` alarms on it, with the others as the history
    p_value: float
    findings: list[Finding]  # those that alarm or, if none does, the one that comes closest


def diff(
    models: Models,
    *,
    alarm_rate: float = ALARM_RATE,
    samples: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
) -> list[Difference]:
    """Return how each model differs from the others, the oddest first.

    `samples` is the number of draws from each model, where mixtures leave no closed form.
    """
    if seed < 0 or (samples is not None and samples < 2):
        raise UsageError("--samples must be at least 2, and --seed at least 0")
    check_alarm_rate(alarm_rate)
    inputs = sorted(read_inputs(models), key=lambda item: (item.model.digest(), item.name))
    if len(inputs) < 2:
        raise UsageError("diff needs at least two models")
    with limit_cores(jobs):
        fitted = align([item.name for item in inputs], [item.model for item in inputs])
        parts = [implied(model) for model in fitted]
        own, rest = _collapsed(fitted, parts)
        seen = np.array([~model.unseen() for model in fitted])
        shared = seen & (seen.sum(0) > 1)
        blame = np.column_stack([_blame(own, rest, name) for name in own.columns])
        if exact := all(model.components == 1 for model in fitted):
            found = np.column_stack([_exact(own, rest, shared), np.zeros(len(fitted))])
        else:
            count = samples or int(np.clip(ALL_DRAWS // len(fitted), *DRAWS_EACH))
            found = np.array(list(_sampled(fitted, parts, shared, count, seed)))
        verdicts = among_themselves(inputs, inputs, alarm_rate)
    names = np.array(own.columns, dtype=object)
    differences = []
    for index, (item, verdict, used) in enumerate(zip(inputs, verdicts, shared, strict=True)):
        nats = zip(names[used], blame[index, used].tolist(), strict=True)
        (kl, stderr), ranked = found[index].tolist(), dict(sorted(nats, key=lambda p: -p[1]))
        differences.append(
            Difference(
                item.name,
                item.model.rows,
                kl,
                stderr,
                exact,
                ranked,
                list(names[~used]),
                verdict.alarm,
                verdict.p_value,
                verdict.findings or verdict.closest,
            )
        )
    if len(inputs) <= SHORT_HISTORY:  # too few to tell small p-values apart
        return sorted(differences, key=lambda one: (not one.alarm, -one.kl, one.model))
    return sorted(differences, key=lambda one: (one.p_value, -one.kl, one.model))


def check_differences(differences: Sequence[Difference], most: float) -> None:
    if odd := [difference.model for difference in differences if not difference.kl <= most]:
        raise CheckFailed(f"more than {most:g} nats from the others: {listed(odd)}")


def _collapsed(models: Sequence[Fitted], parts: Sequence[Statistics]) -> tuple[Mixture, Mixture]:
    """Return two mixtures with one component per model: its own moments, and the others'."""
    family, totals = models[0].family, stack([part.total() for part in parts])
    own = [
        model.parameters if model.components == 1 else family.estimate(totals[i : i + 1])
        for i, model in enumerate(models)
    ]
    rest = [family.estimate(others, in_mixture=True) for others in pooled_others(family, totals)]
    ones = np.ones(len(models))
    return Mixture(family, ones, stack_parameters(own)), Mixture(
        family, ones, stack_parameters(rest)
    )


def _paired(own: Mixture, rest: Mixture, columns: Sequence[str]) -> Array | None:
    """Return the KL divergence over these columns between components of the same index."""
    first, second = marginal(own, set(columns)), marginal(rest, set(columns))
    if first is None or second is None:
        return None
    moments = first.family.expect(first.parameters, first.weights)
    ours, theirs = (m.family.expected_loglik(m.parameters, moments, True) for m in (first, second))
    return np.where(theirs > IMPOSSIBLE, np.maximum(ours - theirs, 0), MAX_NATS)


def _exact(own: Mixture, rest: Mixture, shared: Array) -> Array:
    found = np.zeros(len(shared))
    for pattern in np.unique(shared, axis=0):
        some = (shared == pattern).all(1)
        first, second = (
            Mixture(m.family, m.weights[some], select_components(m.parameters, some))
            for m in (own, rest)
        )
        nats = _paired(first, second, np.array(own.columns, dtype=object)[pattern].tolist())
        found[some] = 0 if nats is None else nats
    return found


@np.errstate(all="ignore")
def _blame(own: Mixture, rest: Mixture, column: str) -> Array:
    if (nats := _paired(own, rest, [column])) is not None:
        return nats
    # The column has no marginal in its family, so compare Gaussians of the same mean and spread.
    at = own.columns.index(column)
    (mean, spread), (other, scale) = (
        (part[:, at] for part in m.family.describe(m.parameters)) for m in (own, rest)
    )
    nats = (spread**2 + (mean - other) ** 2) / (2 * scale**2) + np.log(scale / spread) - 0.5
    return np.where(np.isfinite(nats), np.maximum(nats, 0), np.where(mean == other, 0, MAX_NATS))


def _sampled(
    models: Sequence[Fitted], parts: Sequence[Statistics], shared: Array, count: int, seed: int
) -> Iterator[tuple[float, float]]:
    for index, others in enumerate(mixed_others(models, parts)):
        report("Comparing models", index, len(models))
        columns = {name for name, used in zip(others.columns, shared[index], strict=True) if used}
        model, rest = marginal(models[index], columns), marginal(others, columns)
        if model is None or rest is None:
            yield 0.0, 0.0
            continue
        rows = draws(model, count, np.random.default_rng([seed, index]))
        ratios = np.fmin(log_densities(model, rows) - log_densities(rest, rows), MAX_NATS)
        yield max(float(ratios.mean()), 0.0), float(ratios.std(ddof=1) / np.sqrt(count))
