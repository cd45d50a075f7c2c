"""A sceptical recipient looks for one distinctive person in every kind of file that we write."""

import json

import numpy as np
import pandas as pd
import pytest

import shardfuse
from shardfuse import combine, fit, refine
from shardfuse.io.models.files import model_bytes

pytestmark = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")

PERSON = {"age": 91.37, "weight": 143.21, "salary": 987654.0, "diagnosis": "kuru"}
LABELS = {"families": {"diagnosis": "categorical"}}


def site(seed, visits=0):
    """Two clusters of people. Only the first has salaries, so the person's is the other's only."""
    rng = np.random.default_rng(seed)
    old = np.arange(300) % 2
    rows = pd.DataFrame(
        {
            "patient": 1000 * seed + rng.permutation(900)[:300],
            "age": rng.normal(30 + 35 * old, 4).round(2),
            "weight": rng.normal(70, 9, 300).round(2),
            "salary": np.where(old, np.nan, rng.normal(5e4, 9e3, 300).round()),
            "diagnosis": rng.choice(["flu", "gout"], 300),
        }
    )
    person = pd.DataFrame([{"patient": 173_300, **PERSON}] * visits)
    return pd.concat([rows, person], ignore_index=True) if visits else rows


def numbers_in(node):
    if isinstance(node, dict | list):
        items = node.values() if isinstance(node, dict) else node
        return [number for item in items for number in numbers_in(item)]
    return [node] if type(node) in (int, float) else []


def assert_person_is_absent(content):
    assert b"kuru" not in content
    document = json.loads(content)
    values = [PERSON[name] for name in ("age", "weight", "salary")]
    assert not np.isclose(np.c_[numbers_in(document)], [173_300, *values], rtol=1e-5).any()
    assert not np.isclose(document["parameters"]["0.mean"], values, rtol=0.05).any()
    for statistics in filter(None, map(document.get, ("statistics", "detail"))):
        assert not np.isclose(statistics["moments"][0]["mean"], values, rtol=0.05).any()
        assert min(statistics["weight"]) > 4.999
        observed = np.array(numbers_in([m.get("observed", []) for m in statistics["moments"]]))
        assert ((observed == 0) | (observed > 4.999)).all()


def revealing_start(rows, **settings):
    """A model that was made with no threshold, and has a component on the person alone."""
    start = fit(rows, components=3, min_rows=0, **LABELS, **settings)
    with pytest.raises(AssertionError):
        assert_person_is_absent(model_bytes(start))
    assert np.isclose(start.parameters["0.mean"], PERSON["age"], rtol=1e-3).any()
    return start


def one_round(start, shards, **settings):
    steps = [fit(rows, init=start, max_iter=1, **settings) for rows in shards]
    return [*steps, combine(steps, "pooled")]


PATHS = {
    "one component": lambda s, m, **o: [fit(s[0], "gaussian", **LABELS, **o)],
    "auto": lambda s, m, **o: [fit(s[0], **LABELS, **o)],
    "too many": lambda s, m, **o: [fit(s[0], components=12, **LABELS, **o)],
    "counted steps": lambda s, m, **o: [fit(s[0], components=4, max_iter=3, **LABELS, **o)],
    "combine": lambda s, m, **o: [combine(shardfuse.fit_many(s, None, 4, jobs=1, **LABELS, **o))],
    "init": lambda s, m, **o: [fit(s[0], init=m, id_column=o.get("id_column"))],
    "round": lambda s, m, **o: one_round(m, s, id_column=o.get("id_column")),
    "refine": lambda s, m, **o: [refine(m, s, 2, jobs=1, id_column=o.get("id_column"))],
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.parametrize("visits", [1, 12])
def test_no_path_writes_the_person(path, covariance, visits):
    shards, settings = [site(0, visits), site(1)], {"covariance": covariance, "exclude": "patient"}
    start = revealing_start(shards[0], **settings)
    for model in PATHS[path](
        shards, start, id_column="patient" if visits > 1 else None, **settings
    ):
        assert_person_is_absent(model_bytes(model))


def test_the_commands_write_no_person(cli, tmp_path):
    site(0, 12).to_csv(tmp_path / "a.csv", index=False)
    site(1).to_csv(tmp_path / "b.csv", index=False)
    cli("fit", "a.csv", "b.csv", "-k", 4, "--as", "diagnosis=categorical", "--id-column", "patient")
    cli("combine", "a.json", "b.json", "--update")
    cli("refine", "combined.model", "a.csv", "b.csv")  # the model remembers its --id-column
    for name in ("a.json", "combined.model", "refined.model"):
        assert_person_is_absent((tmp_path / name).read_bytes())
    shown = " ".join(cli("show", "refined.model").stdout.split())
    assert "5 people, by patient" in shown
    assert "rare labels pooled in diagnosis" in shown


def test_dask_workers_write_no_person(tmp_path):
    distributed = pytest.importorskip("distributed")
    paths = [str(tmp_path / "a.csv"), str(tmp_path / "b.csv")]
    site(0, 12).to_csv(paths[0], index=False)
    site(1).to_csv(paths[1], index=False)
    start = revealing_start(site(0, 12), exclude="patient")
    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        remote = {"scheduler": cluster.scheduler_address, "id_column": "patient"}
        fitted = shardfuse.fit_many(paths, components=4, **LABELS, **remote)
        refined = refine(start, paths, 2, **remote)
    for model in (*fitted, refined):
        assert_person_is_absent(model_bytes(model))
