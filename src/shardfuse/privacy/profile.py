"""Adding the profile to a model, as far as the file has room for it."""

from dataclasses import replace

import numpy as np

from shardfuse.engine.dataset import Dataset
from shardfuse.engine.draw_scores import draws_for, log_densities, patterns_of, references
from shardfuse.engine.scoring import Scorer
from shardfuse.engine.validation import conform
from shardfuse.fitting.budgets import SORTED_CELLS
from shardfuse.fitting.cross_validation import Refitter
from shardfuse.fitting.fit import Fit
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.isolation import isolated_components, without_components
from shardfuse.mixture.latent import Latent
from shardfuse.mixture.profile import Profile
from shardfuse.mixture.score_record import ScoreRecord
from shardfuse.privacy.outline import outline_of
from shardfuse.privacy.sample import Sample
from shardfuse.table import Table

MIN_SAMPLED_ROWS = 25  # a smaller shard is described well enough by its model
MAX_PROFILED_COLUMNS = 10_000
OTHER_NUMBERS = 12  # that a file holds beside its arrays
SCORED_WORK = 2**24  # rows times parameters
MIN_SCORED_ROWS = 1024
MAX_PATTERNS = 128  # of missing cells among the scored rows; each needs draws of its own
REFERENCE_DRAWS = 512
SLIGHT_OVERFIT = 0.02  # parameters per row, below which Akaike's correction is close enough


def with_profile(model: Fitted, table: Table, fit: Fit) -> Fitted:
    """Add what monitoring needs. `table` holds all rows as they were read, wild ones included."""
    is_round = fit.options.max_iter == 1  # whose model is only to be added to others
    refitter = None if is_round else Refitter.of(fit.data, model, fit.options.asked != 1)
    return profiled(model, table, fit.data, fit.options.min_rows, refitter)


def profiled(
    model: Fitted, table: Table, data: Dataset, min_rows: int, refitter: Refitter | None
) -> Fitted:
    """As `with_profile`. `data` holds the rows that were fitted, and scores need a `refitter`."""
    if len(table.columns) > MAX_PROFILED_COLUMNS:
        return model
    sample = Sample.of(table, data.weights_are_counts)
    if len(sample.positions) < max(MIN_SAMPLED_ROWS, min_rows):
        return model
    outline = outline_of(table, sample, min_rows, model.family.labels)
    scores = None
    if refitter is not None:
        scores = _score_record(model, data, sample, len(table), min_rows, refitter)
    # A file of under half as many numbers as the shard has cells stays so.
    room = len(table) * len(table.columns) / 2 - _numbers_in_model(model)
    brief = replace(outline, pairs=outline.pairs[:0], correlations=outline.correlations[:0])
    for outlines in ((outline,), (brief,), ()):
        profile = Profile(outlines, scores)
        if not 0 < room <= _numbers_in(profile):
            return replace(model, profile=profile if outlines or scores else None)
    return model


def _score_record(
    model: Fitted, data: Dataset, sample: Sample, n_read: int, min_rows: int, refitter: Refitter
) -> ScoreRecord | None:
    """Score a sample of the ordinary rows: as they were fitted, and as if held out."""
    n_parameters, cells = (
        model.family.free_parameters(model.components),
        n_read * len(model.columns),
    )
    overfit = n_parameters / data.n_samples
    is_quick = model.components == 1 and cells > SORTED_CELLS  # the fit itself was one pass
    refits = overfit > SLIGHT_OVERFIT and not is_quick and not data.weights_are_counts
    if refits or len(data) < n_read:
        sample = Sample.of(data.table, data.weights_are_counts)
    rows = conform(sample.table, model.family).rows()
    count = min(len(rows), max(SCORED_WORK // max(n_parameters, 1), MIN_SCORED_ROWS))
    chosen = np.arange(count) * len(rows) // count
    if (isolated := isolated_components(model)).any():
        some = Table("sample", model.columns, rows[chosen], labels=model.family.labels)
        chosen = chosen[~isolated[Scorer(model, some).assignments()[1]]]
    firsts = np.sort(np.unique(patterns_of(model, rows[chosen])[1], return_index=True)[1])
    chosen = chosen[: firsts[MAX_PATTERNS] if len(firsts) > MAX_PATTERNS else None]
    if len(rows := rows[chosen]) < max(MIN_SAMPLED_ROWS, 4 * min_rows):
        return None

    fitted = log_densities(model, rows)
    held_out = (
        refitter.scores(model, rows, sample.positions[chosen], fitted)
        if refits
        else fitted - overfit
    )
    patterns, index = patterns_of(model, rows)
    counts = draws_for(np.bincount(index) / len(index), REFERENCE_DRAWS)
    ordinary = without_components(model, isolated)
    reference = references(ordinary, patterns, counts, np.random.default_rng(0))[index]
    return ScoreRecord.of(reference - fitted, reference - held_out, max(min_rows, 5))


def _numbers_in(profile: Profile) -> int:
    count = 1 + 3 * len(profile.scores.shares) if profile.scores else 0
    for outline in profile.outlines:
        count += 4 + sum(map(len, outline.labels.values())) + 2 * len(outline.pairs)
        count += sum(int((~np.isnan(values)).sum()) for values in outline.statistics.values())
    return count


def _numbers_in_model(model: Fitted) -> int:
    """Count the numbers in the file. That of `auto` has codings, but no parameters or counts."""
    width, mixed = len(model.columns), model.family.mixed
    count = OTHER_NUMBERS + width + (Latent(model.family).auto.layout.n_numbers if mixed else 0)
    count += model.components * (1 if mixed else model.family.stored_numbers)
    for statistics in filter(None, (model.statistics, model.detail)):
        arrays = [values for block in statistics.blocks for values in block.to_arrays().values()]
        counts = 1 + statistics.is_weighted + (statistics.has_missing and not mixed) * width
        count += len(statistics) * counts + sum(values.size for values in arrays)
    return count
