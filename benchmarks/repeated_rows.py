"""How often a corrected or grown shard is refused: `python -m benchmarks.repeated_rows`."""

import numpy as np

from benchmarks.measuring import header, row
from shardfuse.io.fingerprint import identify
from shardfuse.mixture.sketch import find_overlap
from shardfuse.table import Table

TRIALS = 200
GROWTH = (1, 1.5, 2, 3, 4)  # 1 stands for a resend with one row corrected


def is_refused(count, growth, rng):
    first = (second := rng.normal(size=(int(count * growth), 2)))[:count].copy()
    if growth == 1:
        second[0] += 1
    sketches = [identify(Table("rows", ("0", "1"), rows)).sketch for rows in (first, second)]
    return find_overlap(sketches, [0, 1]) is not None


def main():
    rng = np.random.default_rng(0)
    header("Rows", "One row corrected", *(f"{growth} times" for growth in GROWTH[1:]))
    for count in (60, 100, 200, 1000):
        shares = [np.mean([is_refused(count, g, rng) for _ in range(TRIALS)]) for g in GROWTH]
        row(f"{count:,}", *(f"{share:.0%}" for share in shares))


if __name__ == "__main__":
    main()
