"""Data larger than memory, and thousands of models."""

import shutil

import numpy as np
import pyarrow.csv

import shardfuse
from benchmarks import workloads
from benchmarks.measuring import header, row, watch

BLOCK = 1_000_000


def larger_than_memory(settings):
    folder, columns = settings.scratch, [f"c{index}" for index in range(16)]
    block, _ = workloads.mixture_rows(BLOCK, 16, 5)
    table = pyarrow.table(dict(zip(columns, block.round(6).T, strict=True)))
    header("fit -k 5, 16 columns", "File, GB", "Seconds", "Private MB")
    for suffix, blocks in (("csv", 1), ("csv", 10), ("npy", 8), ("npy", 80)):
        path = folder / f"rows.{suffix}"
        if suffix == "csv":
            with pyarrow.csv.CSVWriter(path, table.schema) as writer:
                for _ in range(blocks):
                    writer.write_table(table)
        else:
            rows = np.lib.format.open_memmap(path, "w+", float, (blocks * BLOCK, 16))
            rows.reshape(blocks, BLOCK, 16)[:] = block
            rows.flush()
            del rows
        usage = watch(folder, "fit", path.name, "-k", 5)
        row(
            f"{blocks * BLOCK:,} rows of {suffix}",
            path.stat().st_size / 1e9,
            usage.seconds,
            usage.private,
        )
        path.unlink()


def many_models(settings):
    """Cut the same rows into ever more shards."""
    folder = settings.scratch
    rows, test = workloads.mixture_rows(2_000_000, 10, 10)
    rows, test = (x * 0.25 + np.random.default_rng(1).normal(size=x.shape) for x in (rows, test))
    central = shardfuse.fit(rows, components=10).logpdf(test).mean()
    header("Shards", "fit s", "combine s", "Peak MB", "diff s", "Local loss", "Combined loss")
    for count in (10, 100, 1000, 10_000):
        if settings.only and settings.only != str(count):
            continue
        (shards := folder / "shards").mkdir()
        for index, part in enumerate(np.split(rows, count)):
            np.save(shards / f"{index}.npy", part)
        fit = watch(shards, "fit", *(f"{index}.npy" for index in range(count)), "-k", 10, "-q")
        combine = watch(folder, "combine", "shards")
        diff = watch(folder, "diff", "shards").seconds if count <= 1000 else ""
        local = np.mean(
            [shardfuse.load(shards / f"{i}.json").logpdf(test).mean() for i in range(10)]
        )
        combined = shardfuse.load(folder / "combined.model").logpdf(test).mean()
        row(
            f"{count:,}",
            fit.seconds,
            combine.seconds,
            round(combine.resident),
            diff,
            f"{central - local:.3f}",
            f"{central - combined:.3f}",
        )
        shutil.rmtree(shards)
