"""The figures of docs/monitoring.md: `python -m benchmarks.monitoring DATA [SECTION...]`.

DATA holds `streams/*.csv.gz`, tables with a column `shard`, and `anomalies/*.npz`, with rows `X`
and labels `y`.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import shardfuse
from benchmarks.measuring import header, row

HISTORY = 28
SITES = 5
MOST_ROWS = 20_000  # of each half of a set of anomalies


def read_streams(data):
    for path in sorted((data / "streams").glob("*.csv.gz")):
        yield path.name.split(".")[0], pd.read_csv(path)


def varied_columns(rows):
    numbers = rows.select_dtypes("number")
    return list(numbers.columns[numbers.nunique() > 20])


def day_model(rows):
    """`check` reads only the profile, so one component will do."""
    return shardfuse.fit(rows, "auto", 1)


def faults(rows, rng):
    """Yield each kind of fault, the rows with it, and the columns that it touches."""
    first, second = rng.permutation(varied_columns(rows))[:2]
    text = rng.choice(rows.select_dtypes(exclude="number").columns)
    values, chance = rows[first], rng.random(len(rows))
    changes = {
        "unit": {first: (values * 1.609).round(2 * (values % 1 > 0).any())},
        "stuck": {first: values.median()},
        "half missing": {first: values.mask(chance < 0.5)},
        "3% wild": {first: values.mask(chance < 0.03, 99_999)},
        "swapped": {first: rows[second], second: values},
        "shuffled": {first: rng.permutation(values)},
        "renamed label": {text: rows[text].replace(rows[text].mode()[0], "other")},
    }
    for kind, change in changes.items():
        yield kind, rows.assign(**change), set(change)
    yield "repeated", rows.iloc[np.arange(len(rows)) % 10], set()


def drift(data):
    """Each real shard, as it was and with each fault, against the 28 before it."""
    results = []
    for name, table in read_streams(data):
        shards = [rows.drop(columns="shard") for _, rows in table.groupby("shard")]
        models, rng = list(map(day_model, shards)), np.random.default_rng(0)
        for index in range(HISTORY, len(shards)):
            cases = [("untouched", shards[index], set()), *faults(shards[index], rng)]
            verdicts = shardfuse.check(models[index - HISTORY : index], [c[1] for c in cases])
            for (kind, _, touched), verdict in zip(cases, verdicts, strict=True):
                first = set(verdict.findings[0].columns) if verdict.alarm else set()
                named = verdict.alarm and (not touched or bool(first & touched))
                results.append((name, kind, verdict.alarm, named))
    frame = pd.DataFrame(results, columns=["stream", "kind", "alarm", "named"])
    header("Fault", *(f"{name}: alarms (named first)" for name in frame.stream.unique()))
    for kind, own in frame.groupby("kind", sort=False):
        shares = own.groupby("stream")[["alarm", "named"]].mean().to_numpy()
        row(kind, *(f"{alarm:.0%} ({named:.0%})" for alarm, named in shares))


def false_alarms(data):
    """Shards that are drawn from one distribution, against 28 others."""
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(40, 40))
    sources = {
        "Gaussian, 2 columns": lambda n: rng.normal(size=(n, 2)),
        "Gaussian, 40 columns": lambda n: rng.normal(size=(n, 40)) @ mixing,
        "Student's t (2), 5 columns": lambda n: rng.standard_t(2, (n, 5)),
        "Poisson, 5 columns": lambda n: rng.poisson([0.02, 0.1, 1, 5, 50], (n, 5)),
    }
    for name, table in read_streams(data):
        rows = table.drop(columns="shard")
        sources[f"{name}, resampled"] = lambda n, rows=rows: rows.iloc[
            rng.permutation(len(rows))[:n]
        ]
    header("Rows", *(f"{size} rows: A = 0.01, 0.1" for size in ("300", "100 to 2,000")))
    for name, draw in sources.items():
        cells = []
        for least, most in ((300, 300), (100, 2000)):
            found = []
            for _ in range(10):
                sizes = np.exp(rng.uniform(np.log(least), np.log(most), HISTORY + 100)).round()
                shards = [draw(int(size)) for size in sizes]
                past = list(map(day_model, shards[:HISTORY]))
                found += [verdict.p_value for verdict in shardfuse.check(past, shards[HISTORY:])]
            cells.append(", ".join(f"{np.mean(np.array(found) <= a):.3f}" for a in (0.01, 0.1)))
        row(name, *cells)


def outliers(data):
    """Models from five shards of half the rows, which had the anomalies taken out or left in."""
    results = []
    for path in sorted((data / "anomalies").glob("*.npz")):
        (train, test), (known, truth) = (
            [half[:MOST_ROWS] for half in np.array_split(np.load(path)[key], 2)] for key in "Xy"
        )
        for clean, rows in ((True, train[known == 0]), (False, train)):
            scale = np.where(rows.std(0) > 0, rows.std(0), 1)
            nearest = NearestNeighbors(n_neighbors=5).fit(rows / scale).kneighbors(test / scale)
            forest = IsolationForest(random_state=0).fit(rows).score_samples(test)
            for name, oddness in (
                ("5 nearest neighbours", nearest[0][:, -1]),
                ("IsolationForest", -forest),
            ):
                results.append((name, clean, roc_auc_score(truth, oddness), np.nan))
            for family in ("gmm", "auto"):
                models = [shardfuse.fit(rows[site::SITES], family) for site in range(SITES)]
                found = shardfuse.score(shardfuse.combine(models), test, outliers=0.01)
                area = roc_auc_score(truth, -found["loglik"].clip(-1e300))
                results.append((family, clean, area, found["outlier"][truth == 0].mean() / 0.01))
    frame = pd.DataFrame(results, columns=["detector", "clean", "area", "rate"])
    header("Detector", "AUROC, clean", "AUROC, left in", "Flagged / asked: median", "worst")
    for name, own in frame.groupby("detector", sort=False):
        clean = own[own.clean]
        row(
            name,
            clean.area.mean(),
            own[~own.clean].area.mean(),
            clean.rate.median(),
            clean.rate.max(),
        )


def explain(data):
    """One cell of each new row is moved by four of its column's standard deviations."""
    rng = np.random.default_rng(0)
    header("Table", "gmm", "auto")
    for name, table in read_streams(data):
        rows = table.drop(columns="shard").dropna().sample(5000, random_state=0)
        train, test = rows[:4000], rows[4000:].astype(dict.fromkeys(varied_columns(rows), float))
        planted = rng.choice(varied_columns(rows), len(test))
        for column in set(planted):
            signs = np.random.default_rng(1).choice([-4, 4], len(test))
            test[column] += (planted == column) * signs * round(train[column].std())
        scores = (
            shardfuse.score(shardfuse.fit(train, f), test, explain=True) for f in ("gmm", "auto")
        )
        row(name, *(f"{np.mean(found['blame'] == planted):.1%}" for found in scores))


if __name__ == "__main__":
    warnings.simplefilter("ignore", shardfuse.ShardfuseWarning)
    sections = {work.__name__: work for work in (drift, false_alarms, outliers, explain)}
    for section in sys.argv[2:] or sections:
        print(f"\n## {section}\n")
        sections[section](Path(sys.argv[1]))
