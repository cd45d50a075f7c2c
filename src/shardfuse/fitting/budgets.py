"""How much computation each stage may spend, and why.

Work is counted in multiplications, as `work_per_pass` estimates them; a core does about 1e10 a
second. A budget decides how many rows, starts or passes a stage gets. It never decides what
counts as converged or significant.
"""

import numpy as np

from shardfuse.engine.chunks import work_per_pass
from shardfuse.engine.dataset import Dataset

# Fitting: rows.
SORTED_CELLS = 2**20  # a smaller table is sorted first, at a few percent of the fit's time
RESOLUTION_ROWS = 8192  # show a column's grid, unless the column is nearly constant
MIN_SAMPLE_ROWS = 3000  # below this, the calls of a pass cost more than its rows
CHEAP_ROWS = 2**15  # and above this, k-means costs more than a few passes over a large table
COPIED_CELLS = 2**21  # may be copied without a thought for memory: 16 MB
MAX_SAMPLE_CELLS = 2**23  # 64 MB
SAMPLE_GROWTH = 8  # from one sample to the next, so that the smaller ones cost a seventh in all

# Fitting: starts and passes.
MAX_ITER = 1000
RESTART_WORK = 2e7  # per pass, shared among the starts of a small fit; about 2 ms
MAX_RESTARTS = 2  # a third start rarely wins
STRICT_WORK = 5e8  # spent on iterating past the tolerance, in case EM is only on a plateau
MAX_STRICT_ITER = 300  # on a tiny table, the calls and not the work limit those iterations
COSTLY_PASS = 1e9  # from which each size that BIC tries gets a third of the iterations
CHEAP_PASS = 1e8  # below which one last pass in float64 goes unnoticed
MIN_SINGLE_WORK = 1e6  # below which float32 saves no time
MIN_SINGLE_WORK_FROM_INIT = 2.5e7  # higher, as users compare such steps with other programs'
SUMMARY_WORK = 1e9  # for the one pass that gathers the finer summary
MAX_GROUPS = 256  # that it adds to a shard's components; a few such files fill `MAX_SOURCES`

# Combining.
MAX_SOURCES = 1000  # groups kept apart; comparing them takes time quadratic in their number
KEPT_NUMBERS = 2**19  # in a combined model's summary, unless the model is large: about 5 MB
SOURCE_NUMBERS = 2**22  # in those groups' moments: 32 MB
BATCH_NUMBERS = 2**20  # in the groups that join the running summary at once
REDUCTION_WORK = 1e8  # per round of reassignment, shared among the starts
SEARCH_DRAWS = 8_000  # are enough to rank candidates
FINAL_DRAWS = (30_000, 120_000)  # sampling then costs well under 0.01 nats for a small model
FINAL_WORK = 3e7  # per pass over those draws, so that small models get more of them
DRAWS_WORK = 1.2e9  # for the search among candidates, and again for the final EM


def work(data: Dataset, n_components: int) -> float:
    """Return the work of one pass over this dataset."""
    return work_per_pass(data.family, len(data), n_components)


def affordable(budget: float, cost: float, least: int, most: int) -> int:
    """Return how many times `cost` fits in `budget`, within these bounds."""
    return int(np.clip(budget / cost, least, most))
