"""Fitting `auto` behind the gate: first its codings, and then its latent mixture."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.em import Run
from shardfuse.engine.scoring import Scorer
from shardfuse.errors import ShardfuseError
from shardfuse.families.auto.coding import NumberCoding
from shardfuse.families.auto.recoding import MAX_LABELS
from shardfuse.families.auto.states import States
from shardfuse.families.product import Product
from shardfuse.fitting.cross_validation import Refitter
from shardfuse.fitting.fit import FitOptions, check_size
from shardfuse.fitting.predictive_size import fit_latent
from shardfuse.fitting.preparation import prepare
from shardfuse.fitting.subsample import subsample
from shardfuse.mixture.estimation import heaviest_first
from shardfuse.mixture.fitted import Fitted, Record
from shardfuse.mixture.latent import Latent
from shardfuse.mixture.mixture import Mixture
from shardfuse.privacy.codings import number_coding
from shardfuse.privacy.counting import Shards, one_shard, too_few
from shardfuse.privacy.gate import refuse_small_shard, release_statistics
from shardfuse.privacy.labels import ByColumn, count_codes, with_family, with_rare_labels_pooled
from shardfuse.privacy.profile import profiled
from shardfuse.table import Array, Table

# A larger table is fitted on a random sample. In the same time that affords many more components
# than all its rows would, which gains more than the rows left out.
MOST_ROWS, MOST_CELLS = 200_000, 2**22
SCORED_ROWS = 30_000  # give the training score of a larger table
TALLIED_ROWS = 50_000


def fit_and_release_auto(table: Table, family: Product, options: FitOptions) -> Fitted:
    """Fit one table, and return a model that may be sent."""
    min_rows, rng = options.min_rows, np.random.default_rng(options.seed)
    data = prepare(table, family, min_rows, sort=True)
    total = data.weight
    data = subsample(data, max(min(MOST_ROWS, MOST_CELLS // len(family.columns)), 5000), rng)
    refuse_small_shard(data, min_rows)
    if options.init is None:
        listed = with_rare_labels_pooled(one_shard(data), data.family, min_rows, MAX_LABELS)
        data = _with_codings(with_family(data, listed), min_rows)
        check_size(options.components, data.family)
    latent, rows = Latent(data.family), latent_dataset(data, options.seed)
    if options.init is not None:
        check_start(options.init, min_rows)
        rows = without_states(rows, rare_states(one_shard(rows), min_rows))
    run = fit_latent(rows, latent, options)
    model = release_latent(one_shard(rows), latent, run, total, min_rows, options.init is None)
    scored = subsample(data, SCORED_ROWS, rng).table
    loglik = np.average(Scorer(model, scored).log_densities(), weights=scored.row_weights())
    record = Record(
        "fit",
        "auto" if options.init_was_chosen else options.asked,
        loglik=float(loglik),
        iterations=run.iterations,
        unnamed_width=table.unnamed_width,
    )
    refitter = Refitter(rows, run.mixture, lambda s: latent.estimate(latent.visible_statistics(s)))
    model = replace(model, record=record)
    return profiled(model, table, data, min_rows, None if options.max_iter == 1 else refitter)


def _with_codings(data: Dataset, min_rows: int) -> Dataset:
    family, auto = data.family, Latent(data.family).auto
    columns = dict(zip(family.columns, data.table.rows().T, strict=True))
    codings = {
        name: number_coding(data, columns[name].copy(), min_rows)
        if isinstance(coding, NumberCoding)
        else coding
        for name, coding in auto.codings.items()
    }
    return replace(data, family=Latent(family).with_auto(replace(auto, codings=codings)))


def latent_dataset(data: Dataset, seed: int) -> Dataset:
    """Return the dataset in the latent columns of its family."""
    latent, table = Latent(data.family), data.table
    if data.weights_are_counts and (weights := table.row_weights()) is not None:
        # A tallied row stands for many, whose scores must be spread over its interval too.
        copies = np.ceil(weights * min(1, TALLIED_ROWS / data.weight)).astype(np.intp)
        index = np.arange(len(table)).repeat(copies)
        table = replace(table.take(index), weights=(weights / copies)[index])
    table, layout = latent.table(table, seed), latent.auto.layout
    if len(table) * len(table.columns) <= 3 * MOST_CELLS:
        table = table.take(slice(None))
    own = data.has_missing[data.family.positions[latent.index]]
    scores = [own[j] or len(coding.piles) > 0 for j, coding in layout.scored.items()]
    has_missing = np.array([*[False] * len(own), *scores, *data.has_missing[latent.passed]], bool)
    return replace(
        data, table=table, family=latent.family, has_missing=has_missing, observed_share=1.0
    )


def check_start(start: Mixture, min_rows: int) -> None:
    """Refuse to carry a start's codings into a file that claims a higher threshold."""
    if isinstance(start, Fitted) and start.disclosure and start.disclosure.min_rows < min_rows:
        raise ShardfuseError(
            f"the model's listed values passed only --min-rows {start.disclosure.min_rows}, and "
            "would be kept; give the same --min-rows, or fit it again"
        )


def rare_states(shards: Shards, min_rows: int) -> list[Array]:
    """Mark, in each latent column of states, the labels and piles that too few rows have.

    A start lists them already, but a count under the threshold must not be read from the result.
    """
    return [too_few(counted.size, min_rows)[:-2] for counted in shards(_count_states)]


def _count_states(data: Dataset) -> ByColumn:
    states = data.family.factors[0]
    assert isinstance(states, States)
    return count_codes(data, dict(enumerate(states.sizes)))


def without_states(data: Dataset, rare: list[Array]) -> Dataset:
    """Move the rows in these states to their column's OTHER."""
    moves = {
        j: np.where(own, len(own), np.arange(len(own))) for j, own in enumerate(rare) if own.any()
    }

    def moved(rows: Array) -> Array:
        rows = rows.copy()
        for j, own in moves.items():
            rows[:, j] = np.append(own, [len(own), len(own) + 1])[rows[:, j].astype(np.intp)]
        return rows

    return replace(data, table=data.table.through(moved)) if moves else data


def release_latent(
    shards: Shards, latent: Latent, run: Run, rows: float, min_rows: int, sort: bool
) -> Fitted:
    """Return the model in the data's own columns, once its latent groups have passed the gate."""
    statistics, disclosure = release_statistics(shards, run, min_rows)
    statistics = latent.visible_statistics(heaviest_first(statistics) if sort else statistics)
    statistics = statistics.scaled(rows / statistics.weight.sum())
    mixture = latent.estimate(statistics)
    disclosure = replace(
        disclosure,
        pooled_columns=latent.visible_names(disclosure.pooled_columns),
        decorrelated_columns=latent.visible_names(disclosure.decorrelated_columns),
    )
    return Fitted(
        mixture.family,
        mixture.weights,
        mixture.parameters,
        rows,
        (),
        statistics,
        disclosure=disclosure,
    )
