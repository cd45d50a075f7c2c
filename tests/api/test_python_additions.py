"""Frames, keyed shards and the scikit-learn estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from family_table import blobs
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import shardfuse


def test_draws_come_back_as_frames_with_their_types():
    rows = pd.DataFrame({"n": np.arange(90) % 7, "kind": list("abc") * 30})
    model = shardfuse.fit(rows, "poisson", families={"kind": "categorical"})
    assert model.labels == {"kind": ("a", "b", "c")}
    frame = shardfuse.sample(model, 50, frame="pandas")
    assert list(map(str, frame.dtypes)) == ["int64", "category"]
    assert frame.to_numpy().tolist() == model.sample(50).tolist()
    assert model.sample(5, frame="polars").schema["n"] == pl.Int64


def test_fit_many_keeps_the_keys_of_a_dict_or_groupby():
    rows = pd.DataFrame(blobs(0, 90), columns=list("xyz")).assign(site=list("abc") * 30)
    by_site = shardfuse.fit_many(rows.groupby("site")[["x", "y"]], "gaussian", jobs=1)
    assert {key: model.shards[0].name for key, model in by_site.items()} == {k: k for k in "abc"}
    alone = shardfuse.fit_many({"a": rows[rows.site == "a"][["x", "y"]]}, "gaussian")
    assert alone["a"].digest() == by_site["a"].digest()
    with pytest.raises(shardfuse.ShardfuseError, match="shard 'tiny'"):
        shardfuse.fit_many({"tiny": blobs(0, 3)})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["gmm", "auto"])
def test_the_estimator_passes_scikit_learns_checks(family):
    check_estimator(shardfuse.MixtureEstimator(family))


def test_the_estimator_works_in_pipelines_and_searches():
    rows = blobs(0, 600)
    pipeline = make_pipeline(StandardScaler(), shardfuse.MixtureEstimator())
    search = GridSearchCV(pipeline, {"mixtureestimator__n_components": [1, 3]}, cv=2).fit(rows)
    assert search.best_params_ == {"mixtureestimator__n_components": 3}
    holes = np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)
    regression = make_pipeline(shardfuse.MixtureEstimator(n_components=3), LinearRegression())
    assert regression.fit(holes, rows.sum(1)).score(holes, rows.sum(1)) > 0.8
