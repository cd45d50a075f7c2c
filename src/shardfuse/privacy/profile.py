"""Adding the profile to a model, as far as the file has room for it."""

from dataclasses import replace

import numpy as np

from shardfuse.fitting.fit import Fit
from shardfuse.mixture.fitted import Fitted
from shardfuse.mixture.profile import Outline, Profile
from shardfuse.privacy.outline import outline_of
from shardfuse.table import Table

MIN_OUTLINED_ROWS = 25  # a smaller shard is described well enough by its model
MAX_OUTLINED_COLUMNS = 10_000
OTHER_NUMBERS = 12  # that a file holds beside its arrays


def with_profile(model: Fitted, table: Table, fit: Fit) -> Fitted:
    """Add what monitoring needs. `table` holds all rows as they were read, wild ones included."""
    if len(table.columns) > MAX_OUTLINED_COLUMNS:
        return model
    min_rows = fit.options.min_rows
    outline = outline_of(table, min_rows, fit.data.weights_are_counts, model.family.labels)
    # A file of under half as many numbers as the shard has cells stays so.
    room = len(table) * len(table.columns) / 2 - _numbers_in_model(model)
    if 0 < room <= _numbers_in(outline) or outline.sampled < max(MIN_OUTLINED_ROWS, min_rows):
        return model
    return replace(model, profile=Profile((outline,)))


def _numbers_in(outline: Outline) -> int:
    known = sum(np.count_nonzero(~np.isnan(values)) for values in outline.statistics.values())
    return 4 + int(known) + sum(map(len, outline.labels.values())) + 2 * len(outline.pairs)


def _numbers_in_model(model: Fitted) -> int:
    count = OTHER_NUMBERS + len(model.columns) + model.components * model.family.stored_numbers
    for statistics in filter(None, (model.statistics, model.detail)):
        arrays = [values for block in statistics.blocks for values in block.to_arrays().values()]
        counts = 1 + statistics.is_weighted + statistics.has_missing * len(model.columns)
        count += len(statistics) * counts + sum(values.size for values in arrays)
    return count
