"""What combining mixtures keeps, and which shards it counts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson
import pytest
from family_table import assert_same_model, blobs
from sklearn.mixture import GaussianMixture

import shardfuse
from shardfuse import CheckFailed, ShardfuseError, ShardfuseWarning, combine, fit
from shardfuse.fusion.combine import METHODS
from shardfuse.io.models.files import model_bytes


def score(model, rows):
    return model.logpdf(rows).mean()


def curved_rows(seed, count):
    """Heavy-tailed, and with no true number of components."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(-3, 3, count)
    return np.column_stack([t, np.sin(2 * t), t**2 / 3]) + 0.15 * rng.standard_t(6, (count, 3))


def count_numbers(value):
    if isinstance(value, dict | list):
        return sum(map(count_numbers, value.values() if isinstance(value, dict) else value))
    return type(value) in (int, float)


@pytest.fixture(scope="module")
def sites():
    return [fit(curved_rows(seed, 500), components=4, name=f"s{seed}") for seed in range(6)]


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"pooled"}))
def test_the_order_of_arguments_changes_no_byte(sites, method):
    assert model_bytes(combine(sites, method)) == model_bytes(combine(sites[::-1], method))


def test_kl_is_close_to_the_central_fit_whatever_the_seed(sites):
    test = curved_rows(99, 20_000)
    central = score(fit(np.vstack([curved_rows(seed, 500) for seed in range(6)]), "gmm", 4), test)
    scores = [score(combine(sites, seed=seed), test) for seed in range(3)]
    assert min(scores) > central - 0.02
    assert min(scores) > score(combine(sites, "linear"), test) + 0.1


def test_unlike_shards_of_different_sizes():
    rows, test = blobs(0, 6000, 4, 6, apart=8), blobs(1, 6000, 4, 6, apart=8)
    models = [fit(part) for part in np.array_split(rows[np.argsort(rows[:, 0])], 5)]
    assert len({model.components for model in models}) > 1
    central = score(fit(rows, components=6), test)
    for method in ("kl", "reduce"):
        model = combine(models, method)
        assert model.components == 6
        # One shard holds a single row of a cluster, which --min-rows hides in another component.
        assert score(model, test) > central - 0.03
    for method in ("bootstrap", "matched", "linear"):
        assert np.isfinite(score(combine(models, method), test))


def test_a_small_shard_with_a_rare_component_is_kept():
    models = [fit(blobs(seed, 20_000), components=3) for seed in range(3)]
    models.append(fit(blobs(9, 12) * 0.1 + 200, "gaussian"))
    for size in (4, "auto"):
        model = combine(models, components=size)
        assert model.components == 4
        assert model.weights.min() == pytest.approx(12 / 60_012, rel=1e-3)


def test_nearly_collinear_columns():
    def rows(seed, count):
        plain = blobs(seed, count, apart=2)
        return np.column_stack([plain[:, :2], plain[:, 0] - plain[:, 1] + 1e-4 * plain[:, 2]])

    shards, test = [rows(seed, 400) for seed in range(6)], rows(9, 5000)
    central = score(fit(np.vstack(shards), components=3), test)
    assert score(combine([fit(x, components=3) for x in shards]), test) > central - 0.02


def test_equal_mixtures_combine_to_themselves(written):
    parameters = {"mean": [[0], [1.5]], "covariance": [[[1]], [[0.5]]]}
    first, second = (written(parameters, [0.4, 0.6], rows=rows) for rows in (100, 300))
    grid = np.linspace(-3, 4)
    np.testing.assert_allclose(combine([first, second]).logpdf(grid), first.logpdf(grid))


def test_imported_mixtures_combine_well():
    shards, test = [blobs(seed, 400, apart=2) for seed in range(5)], blobs(9, 5000, apart=2)
    fitted = [GaussianMixture(3, random_state=0).fit(rows) for rows in shards]
    combined = combine([shardfuse.from_sklearn(one, n_rows=400) for one in fitted])
    central = GaussianMixture(3, random_state=0).fit(np.vstack(shards)).score(test)
    local = np.mean([one.score(test) for one in fitted])
    assert central - score(combined, test) < (central - local) / 2


def test_updates_and_trees_neither_drift_nor_grow(tmp_path):
    shards, test = [curved_rows(seed, 200) for seed in range(12)], curved_rows(99, 20_000)
    days = [fit(rows, components=4) for rows in shards]
    flat, parts = combine(days), []
    for day in days:
        parts.append(combine([day], output=tmp_path / "all.model", update=True))
    tree = combine([combine(days[start : start + 4]) for start in (0, 4, 8)])
    for model in (parts[-1], tree):
        assert score(model, test) > score(flat, test) - 0.02
        assert len(model.detail) == len(flat.detail)
        spread = model.detail.total().blocks[0].covariance[0]
        np.testing.assert_allclose(spread, np.cov(np.vstack(shards).T, bias=True), rtol=1e-9)


def test_many_models_pass_through_a_bounded_summary(monkeypatch):
    monkeypatch.setattr("shardfuse.fitting.budgets.MAX_SOURCES", 16)
    monkeypatch.setattr("shardfuse.fitting.budgets.BATCH_NUMBERS", 0)
    shards = [blobs(seed, 60, 2) for seed in range(60)] + [blobs(99, 9, 2) * 0.1 + 300]
    start = fit(shards[0], components=3)
    models = [fit(rows, init=start) for rows in shards[:-1]] + [fit(shards[-1], "gaussian")]
    rows = np.vstack(shards)
    assert score(combine(models, components=4), rows) > score(fit(rows, "gmm", 4), rows) - 0.01


@pytest.mark.parametrize(("count", "columns", "size"), [(3000, 1, 3), (400, 3, 4), (4000, 8, 5)])
@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_the_finer_summary_keeps_to_its_limits(count, columns, size, kind):
    rows = np.random.default_rng(0).gamma(2, size=(count, columns))
    rows[::9, 0] = np.nan if columns == 3 else rows[::9, 0]
    model = fit(rows, components=size, covariance=kind, min_rows=5)
    document = orjson.loads(model_bytes(model))
    assert count_numbers(document) < rows.size / 2
    assert len(model.detail) > 2 * size
    assert model.detail.effective_n.min() >= 20 - 1e-4
    bare = fit(rows, components=size, covariance=kind, min_rows=5, detail=False)
    assert bare.detail is None
    assert_same_model(bare, model, rtol=0)


def test_a_sparse_column_counts_only_where_it_was_seen():
    rng = np.random.default_rng(0)
    shards = [rng.normal(size=(2000, 4)) @ np.triu(np.ones((4, 4))) + shift for shift in (0, 0, 1)]
    shards[1][6:, 3] = np.nan
    shards[2][:, 3] = np.nan
    central = fit(np.vstack(shards), "gaussian")
    assert_same_model(combine([fit(rows, "gaussian") for rows in shards]), central, rtol=0.01)


def test_a_column_seen_only_at_its_high_values_keeps_its_mean():
    shards = [blobs(seed, 3000, 2, 2) for seed in range(3)]
    for rows in shards:
        rows[:, 1] = rows[:, 0] + np.random.default_rng(0).normal(0, 0.3, len(rows))
    mean = np.vstack(shards)[:, 1].mean()
    for rows in shards:
        rows[rows[:, 0] < np.quantile(rows[:, 0], 0.7), 1] = np.nan
    model = combine([fit(rows, components=3) for rows in shards])
    assert model.weights @ model.parameters["mean"][:, 1] == pytest.approx(mean, abs=0.3)


def test_forty_percent_of_bad_shards_are_dropped():
    good = [fit(blobs(seed, 100 + 300 * (seed % 2)), "gmm", 3, name="good") for seed in range(6)]
    bad = [fit(blobs(seed, 400) * [1.8, 1, 1] + 32, "gmm", 3, name="bad") for seed in range(4)]
    with pytest.warns(ShardfuseWarning, match=r"models\[6\]"):
        model = combine([*good, *bad], drop_outliers=True)
    assert [shard.name for shard in model.shards] == ["good"] * 6
    assert len(combine([*good, *bad], "reduce").shards) == 10


def test_each_shard_counts_once():
    a, b, c = (fit(blobs(seed, 50), "gaussian", name=name) for seed, name in enumerate("abc"))
    ab, bc = combine([a, b]), combine([b, c])
    for inputs in ([ab, a, b, c], [ab, c], [ab, bc, a], [ab, bc, combine([a, b, c])]):
        assert_same_model(combine(inputs), combine([a, b, c]))
    with pytest.raises(ShardfuseError, match="both hold shard 'b'"):
        combine([ab, bc])
    copy = fit(blobs(0, 50), "gaussian", name="copy")
    with pytest.raises(ShardfuseError, match="same content"):
        combine([a, copy])
    assert combine([a, copy], allow_duplicates=True).rows == 100
    newer = replace(c, shards=(replace(c.shards[0], name="a"),))
    assert combine([a, newer]).rows == 100
    with pytest.raises(ShardfuseError, match="holds a different 'a'"):
        combine([ab, newer])
    with pytest.raises(CheckFailed, match="expected 3"):
        combine([ab, a], expect=3)


def test_pooled_refuses_unrelated_mixtures(sites):
    with pytest.raises(ShardfuseError, match="--init M --max-iter 1"):
        combine(sites, "pooled")
    steps = [fit(curved_rows(i, 99), init=sites[i], max_iter=1) for i in range(2)]
    with pytest.raises(ShardfuseError, match="same M"):
        combine(steps, "pooled")


@pytest.mark.filterwarnings("ignore:.*(not numeric|no spread)")
@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("kind", ["full", "diag", "tied", "spherical"])
def test_a_text_column_that_is_empty_in_one_shard_is_left_out(tmp_path, kind, size):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for seed, (path, note) in enumerate(zip(paths, ("", "checked"), strict=True)):
        rows = blobs(seed, 200, 2, 2, apart=12)
        path.write_text("x,note,y\n" + "".join(f"{x},{note},{y}\n" for x, y in rows))
    options = {"components": size, "covariance": kind}
    models = [fit(path, **options) for path in paths]
    clean = combine([fit(path, exclude="note", **options) for path in paths])
    assert combine(models).columns == ("x", "y")
    assert score(combine(models), paths[1]) == pytest.approx(score(clean, paths[1]), abs=2e-3)
    assert len(shardfuse.diff(models)) == 2
    assert shardfuse.compare(paths, paths[1], **options)[0].method == "central"


def test_a_column_that_is_mostly_zero_costs_the_average_little():
    """Draws from a group that mixes dry and wet rows would all be a little wet."""
    weather = Path(__file__).parents[2] / "sample_data" / "weather"
    paths, test = sorted(weather.glob("airport_*.csv")), weather / "test.csv"
    models = [fit(p, components=6, exclude=["origin", "year", "time_hour"]) for p in paths]
    combined = combine(models)
    assert score(combined, test) > score(shardfuse.refine(combined, paths), test) - 0.15
