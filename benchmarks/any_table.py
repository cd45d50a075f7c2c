"""`--family auto` across sites, beside peers that see all rows: `python -m benchmarks.any_table`.

DATA holds tables/*.csv.gz, whose `site` column names each row's site or is "test", and may hold
binary/*.npz with `train` and `test` arrays.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import shardfuse
from benchmarks.measuring import header, row

DRAWS = 4000


def read(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)


def cpu_seconds(*command):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    subprocess.run(list(map(str, command)), check=True)
    return used() - before


def run(*words):
    return cpu_seconds(sys.executable, "-m", "shardfuse", *words, "-q")


def with_categories(*tables):
    """Give the tables' text columns one categorical type, which scikit-learn recognises."""
    joined = pd.concat(tables, keys=range(len(tables)))
    joined = joined.astype(dict.fromkeys(tables[0].select_dtypes(exclude="number"), "category"))
    return [joined.loc[index] for index in range(len(tables))]


def detection(real, drawn):
    """Return the cross-validated AUC of boosting at telling real rows from drawn ones."""
    both = pd.concat(with_categories(real, drawn[real.columns][: len(real)]))
    is_drawn = np.arange(len(both)) >= len(real)
    judge = HistGradientBoostingClassifier(max_iter=60, early_stopping=False, random_state=0)
    chances = cross_val_predict(judge, both, is_drawn, cv=3, method="predict_proba")
    return roc_auc_score(is_drawn, chances[:, 1])


def with_holes(table):
    return table.mask(np.random.default_rng(0).random(table.shape) < 0.2)


def skill(train, test, filled):
    """Return the mean share of a constant guess's error that is removed in the hidden cells."""
    hidden, shares = with_holes(test).isna() & test.notna(), []
    for name, cells in hidden.items():
        truth = test[name][cells]
        if name in train.select_dtypes("number"):
            errors = [(truth - x).abs().sum() for x in (filled[name][cells], train[name].median())]
        else:
            errors = [(truth != x).sum() for x in (filled[name][cells], train[name].mode()[0])]
        shares += [max(1 - errors[0] / errors[1], -1)] if errors[1] else []
    return np.mean(shares)


def boosted(train, test):
    """Predict each column from the others by its own model, trained with as many holes."""
    known, asked = with_categories(with_holes(train), with_holes(test))
    filled = {}
    for name, target in train.items():
        if name in train.select_dtypes("number"):
            model = HistGradientBoostingRegressor(loss="absolute_error", max_iter=200)
            usable = target.notna()
        else:
            model = HistGradientBoostingClassifier(early_stopping=True)
            usable = target.map(target.value_counts()) >= 10
        model.set_params(random_state=0, l2_regularization=1)
        model.fit(known.drop(columns=name)[usable], target[usable])
        filled[name] = model.predict(asked.drop(columns=name))
    return pd.DataFrame(filled)


def kept_effects(real, drawn):
    """Regress each numeric column's ranks on all other columns, in real rows and in drawn ones.

    Returns the slope of the drawn coefficients on the real ones, for numbers and for labels.
    """
    numeric = real.select_dtypes("number").columns
    both = pd.concat([real, drawn], keys=["real", "drawn"])
    ranks, labels = both[numeric].rank(pct=True).fillna(0.5), both.drop(columns=numeric)
    if labels.shape[1]:
        labels = pd.get_dummies(labels, dummy_na=True).astype(float)
    design = pd.concat([ranks, labels], axis=1)
    design = design.loc[:, design.loc["real"].std() > 0.1]
    design = (design - design.loc["real"].mean()) / design.loc["real"].std()
    slopes = []
    for side in ("real", "drawn"):
        # With a slight ridge, as a column's indicators sum to 1.
        precision = np.linalg.inv(design.loc[side].cov() + 0.01 * np.eye(design.shape[1]))
        slopes.append(np.eye(len(precision)) - precision / np.diag(precision)[:, None])
    is_number = design.columns.isin(numeric)
    parts = [[own[is_number][:, kind] for own in slopes] for kind in (is_number, ~is_number)]
    return [(a * b).sum() / (a * a).sum() if a.size else np.nan for a, b in parts]


def one_table(path, folder, arf_python):
    table = read(path)
    site = table.pop("site").astype(str)
    train, test = table[site != "test"], table[site == "test"].reset_index(drop=True)
    for number, (_, rows) in enumerate(train.groupby(site)):
        rows.to_csv(folder / f"site{number}.csv", index=False)
    with_holes(test).to_csv(holes := folder / "holes.csv", index=False)
    model, drawn, filled = folder / "combined.model", folder / "drawn.csv", folder / "filled.csv"
    seconds = run("fit", *folder.glob("site*.csv"), "--family", "auto")
    seconds += run("combine", *folder.glob("site*.json"), "-o", model)
    seconds += run("sample", model, "-n", DRAWS, "-o", drawn)
    filling = run("impute", model, holes, "-o", filled)
    kept = kept_effects(train, shardfuse.load(model).sample(100_000, frame="pandas"))
    ours, peer = detection(test, read(drawn)), [np.nan, np.nan]
    if arf_python:
        train.to_csv(whole := folder / "all.csv", index=False)
        peer[1] = cpu_seconds(arf_python, Path(__file__).with_name("arf.py"), whole, DRAWS, drawn)
        peer[0] = detection(test, read(drawn))
    skills = [skill(train, test, guess) for guess in (read(filled), boosted(train, test))]
    return site.nunique() - 1, ours, peer[0], *skills, *kept, seconds, peer[1], filling


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help="tables to run; by default all")
    parser.add_argument("--arf-python", help="an interpreter that has arfpy, numpy<2, pandas<2.3")
    args = parser.parse_args()

    def chosen(pattern):
        paths = {path.name.split(".")[0]: path for path in sorted(args.data.glob(pattern))}
        return [(name, path) for name, path in paths.items() if name in (args.names or paths)]

    quality = "AUC", "ARF", "Skill", "Boosting", "Slopes: numbers", "labels"
    header("Table", "Sites", *quality, "CPU s", "ARF", "impute, CPU s")
    for name, path in chosen("tables/*.csv.gz"):
        with tempfile.TemporaryDirectory() as folder:
            sites, *figures = one_table(path, Path(folder), args.arf_python)
        row(
            name, str(sites), *(f"{x:.3f}" for x in figures[:6]), *(f"{x:.1f}" for x in figures[6:])
        )
    header("Binary set", "Test log-likelihood")
    for name, path in chosen("binary/*.npz"):
        rows = np.load(path)
        models = shardfuse.fit_many([rows["train"][i::10] for i in range(10)], "auto")
        row(name, f"{shardfuse.combine(models).logpdf(rows['test']).mean():.2f}")


if __name__ == "__main__":
    main()
