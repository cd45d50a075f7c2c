"""Whole commands, start-up included, beside the scripts that people would write instead."""

import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.csv

import shardfuse
from benchmarks import workloads
from benchmarks.measuring import header, row, run, side_by_side, watch
from shardfuse.io.tables.reading import read_table

FIT = """
import pickle, sys, numpy
from sklearn.mixture import GaussianMixture
path, size, seed = sys.argv[1:]
model = GaussianMixture(int(size), random_state=int(seed)).fit(numpy.load(path))
pickle.dump(model, open("theirs.pickle", "wb"))
"""
LOAD = "import pickle, pandas; model = pickle.load(open('theirs.pickle', 'rb'));"
SCORE = f"""{LOAD}
rows = pandas.read_csv("rows.csv").to_numpy()
chances = model.predict_proba(rows)
columns = [model.score_samples(rows), chances.argmax(1), chances.max(1)]
pandas.DataFrame(dict(enumerate(columns))).to_csv("out.csv", index=False)
"""
SAMPLE = (
    f"{LOAD}pandas.DataFrame(model.sample(10**6)[0]).sample(frac=1).to_csv('out.csv', index=False)"
)


def whole_fit(settings):
    folder = settings.scratch
    small = [
        workloads.stored(p) for p in sorted(settings.data.glob("*.npz")) if "mnist" not in p.name
    ]
    header(
        "Workload",
        "shardfuse s",
        "sklearn s",
        "Ratio",
        "Test gain, nats",
        "Memory, MB",
        "auto K",
        "auto / fixed",
    )
    for workload in workloads.chosen(
        [*small, *workloads.large(settings.data), workloads.MANY], settings
    ):
        rows, test = workload.load()
        np.save(folder / "rows.npy", rows)
        trials = []
        for seed in range(3):
            ours = watch(folder, "fit", "rows.npy", "-k", workload.size, "--seed", seed)
            theirs = watch(folder, "-c", FIT, "rows.npy", workload.size, seed)
            gain = shardfuse.load(folder / "rows.json").logpdf(test).mean()
            gain -= pickle.loads((folder / "theirs.pickle").read_bytes()).score(test)
            trials.append((ours.seconds, theirs.seconds, gain, ours.resident, theirs.resident))
            if sum(trial[1] for trial in trials) > settings.limit:
                break
        ours, theirs, gain, *memory = np.mean(trials, axis=0).tolist()
        auto = watch(folder, "fit", "rows.npy").seconds
        size = shardfuse.load(folder / "rows.json").components
        fixed = watch(folder, "fit", "rows.npy", "-k", size).seconds
        memory = " / ".join(f"{peak:.0f}" for peak in memory)
        row(workload.name, ours, theirs, theirs / ours, f"{gain:+.4f}", memory, size, auto / fixed)


def other_commands(settings):
    folder = settings.scratch
    command = partial(partial, run, folder)
    shards = [f"shard{index}.npy" for index in range(10)]
    for seed, name in enumerate(shards):
        np.save(folder / name, workloads.mixture_rows(2000, 5, 3, seed=seed)[0])
    run(folder, "fit", *shards, "-k", 3)
    models = [name.replace("npy", "json") for name in shards]
    header("Command", "shardfuse s", "Script s", "Ratio")
    script, *times = side_by_side(
        command("-c", FIT, shards[0], 3, 0),
        command("fit", shards[0], "-k", 3),
        command("combine", *models),
        command("eval", "combined.model", "--train", *shards),
        repeats=5,
    )
    for name, ours in zip(("fit -k 3", "combine of 10", "eval on 10"), times, strict=True):
        row(f"{name}, 2,000 x 5", ours, script, script / ours)

    rows, _ = workloads.mixture_rows(1_000_000, 10, 10)
    pyarrow.csv.write_csv(
        pyarrow.table(dict(zip("abcdefghij", rows.T, strict=True))), folder / "rows.csv"
    )
    model = shardfuse.fit(pd.DataFrame(rows, columns=list("abcdefghij")), components=10)
    model.save(folder / "frame.json")
    theirs = model.to_sklearn()
    del theirs.feature_names_in_
    (folder / "theirs.pickle").write_bytes(pickle.dumps(theirs))
    for name, words, script in (
        ("score, CSV to CSV", ("score", "frame.json", "rows.csv"), SCORE),
        ("sample to CSV", ("sample", "frame.json", "-n", 10**6), SAMPLE),
    ):
        ours, peer = side_by_side(
            command(*words, "-o", f"{words[0]}.csv"), command("-c", script), repeats=2
        )
        row(f"{name}, 1,000,000 x 10", ours, peer, peer / ours)
    path = folder / "rows.csv"
    ours, peer = side_by_side(
        lambda: read_table(path), lambda: pyarrow.csv.read_csv(path), repeats=5
    )
    row("reading that CSV, against `pyarrow.csv.read_csv`", ours, peer, peer / ours)


def every_format(settings):
    """Each command on each format, small and large."""
    folder, names = settings.scratch, list("abcdefgh")
    commands = {
        "fit": ("fit", "{}", "-k", 5, "-o", "m.json"),
        "eval": ("eval", "m.json", "{}"),
        "score": ("score", "m.json", "{}", "-o", "scores.csv"),
        "refine": ("refine", "m.json", "{}"),
        "split": ("split", "{}", "--shards", 4, "-o", "parts-{}"),
        "plot": ("plot", "m.json", "--data", "{}", "-o", "out.png"),
        "compare": ("compare", "parts-{}/*", "--test", "{}", "-k", 5),
    }
    header("Input", *commands)
    for count in (2_000, 500_000):
        frame = pd.DataFrame(workloads.mixture_rows(count, 8, 5)[0].round(6), columns=names)
        writers = {
            "npy": lambda path, frame=frame: np.save(path, frame.to_numpy()),
            "parquet": frame.to_parquet,
            "csv": partial(frame.to_csv, index=False),
            "csv.gz": partial(
                frame.to_csv, index=False, compression={"method": "gzip", "compresslevel": 1}
            ),
            "txt": partial(frame.to_csv, index=False, sep=" "),
        }
        for suffix, write in writers.items():
            write(folder / (name := f"rows{count}.{suffix}"))
            (folder / "m.json").unlink(missing_ok=True)  # it is the previous table's model
            times = []
            for words in commands.values():
                words = [str(word).format(name) for word in words]
                words = [p for w in words for p in (sorted(folder.glob(w)) if "*" in w else [w])]
                times.append(watch(folder, *words).seconds)
            row(f"{count:,} x 8 {suffix}", *times)
    report = json.loads(run(folder, "eval", "m.json", name, "--json"))
    assert report[0]["rows"] == count

    print()
    run(folder, "fit", *sorted(folder.glob(f"parts-{name}/*")), "-k", 5, "-o", "models")
    header("Command", "Seconds")
    for line in (
        "--help",
        "show m.json",
        "combine models",
        "diff models",
        *(f"sample m.json -n {count} -o drawn.{suffix}" for suffix in ("npy", "parquet", "csv")),
    ):
        row(f"`{line}`", *side_by_side(partial(run, folder, *line.split())))
