"""Raw tables get the right numbers from the commands, with default options."""

import json

import numpy as np
import pandas as pd
import pytest

import shardfuse

pytestmark = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")


@pytest.fixture
def fit(cli, tmp_path):
    """Write the rows as CSV, run `fit` on them, and return the model."""

    def run(rows, *options, name="shard"):
        frame = pd.DataFrame(rows).rename(columns="c{}".format)
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
        run.stderr = cli("fit", f"{name}.csv", *options).stderr
        return shardfuse.load(tmp_path / f"{name}.json")

    return run


def shown(model, key):
    components = shardfuse.describe(model)["components"]
    return np.array([list(component[key].values()) for component in components], dtype=float)


def blobs(rng, count, columns, size=2):
    rows = rng.normal(size=(count, columns))
    rows[:, 0] += 6 * rng.integers(size, size=count)
    return rows


def sparse_cluster(rng, values):
    """Two clusters, of which the smaller has only these values in the first column."""
    rows = rng.normal(size=(1000, 2))
    rows[800:] += [np.nan, 10]
    rows[800 : 800 + len(values), 0] = values
    return rows


def test_a_column_that_hardly_varies_where_another_is_observed(cli, tmp_path, rng):
    """The regression of the second on it has a huge slope, which must not be extrapolated."""
    shards = rng.normal(size=(2, 300, 3))
    shards[0, :, 0] *= 1e-9
    shards[1, :, 1] = np.nan
    for index, rows in enumerate(shards):
        shardfuse.fit(rows, components=2).save(tmp_path / f"{index}.json")
    cli("combine", "0.json", "1.json")
    assert np.nanmax(shown(tmp_path / "combined.model", "spread")) < 2


@pytest.mark.parametrize(("count", "columns", "missing"), [(250, 300, 0), (200, 100, 0.05)])
def test_a_wide_table_scores_as_well_as_a_diagonal_fit(fit, rng, count, columns, missing):
    rows = blobs(rng, count + 500, columns)
    rows[rng.random(rows.shape) < missing] = np.nan
    train, test = rows[:count], rows[count:]
    diagonal = shardfuse.fit(train, covariance="diag").logpdf(test).mean()
    assert fit(train).logpdf(test).mean() > diagonal - 1e-6


@pytest.mark.parametrize("options", [(), ("--covariance", "diag")])
@pytest.mark.parametrize("values", [[500, 510], [8, 9]])
def test_suppressed_cells_count_as_missing(fit, rng, options, values):
    rows = sparse_cluster(rng, values)
    model = fit(rows, *options)
    assert model.logpdf(rows).mean() > -3.2
    np.testing.assert_allclose(shown(model, "centre"), [[0, 0], [np.nan, 10]], atol=0.2)
    assert np.isnan(model.sample(2000)[:, 0]).mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_a_column_that_every_site_suppressed_is_unknown_until_refined(rng, covariance):
    sites = [sparse_cluster(rng, rng.normal(50, 1, 2)) for _ in range(20)]
    combined = shardfuse.combine([shardfuse.fit(rows, covariance=covariance) for rows in sites])
    np.testing.assert_allclose(shown(combined, "centre"), [[0, 0], [np.nan, 10]], atol=0.1)
    refined = shardfuse.refine(combined, sites, rounds=2)
    np.testing.assert_allclose(shown(refined, "centre"), [[0, 0], [50, 10]], atol=0.5)


@pytest.mark.parametrize("wild", [300, 2147483647])
def test_one_wild_cell_leaves_the_clean_model(fit, rng, wild):
    rows = blobs(rng, 6000, 3, 3)
    rows[777, 1] = wild
    model = fit(rows)
    assert "left out 1 row(s)" in fit.stderr
    assert (model.components, model.rows) == (3, 5999)
    np.testing.assert_allclose(shown(model, "spread"), 1, atol=0.06)
    refined = shardfuse.refine(model, [rows], rounds=1)
    np.testing.assert_allclose(shown(refined, "spread"), 1, atol=0.06)


def test_a_few_real_amounts_among_zeros_are_not_wild(rng):
    rows = np.column_stack([rng.normal(size=60), np.r_[850, 4200, 16000, np.zeros(57)]])
    assert shardfuse.fit(rows).rows == 60


def test_sizes_are_compared_under_one_floor(fit, rng):
    parts = np.round(10 * blobs(rng, 600, 2))
    rows = np.column_stack([parts, parts.sum(1)])
    assert fit(rows).components == 2
    one, two = (shardfuse.fit(rows, components=size).record.loglik for size in (1, 2))
    assert one + 0.2 < two


def test_resolution_does_not_depend_on_the_order_of_rows(fit, rng):
    values = np.column_stack([10 * rng.integers(10, 30, 8192), rng.normal(0, 0.1, 8192)])
    for order in "CF":
        model = fit(values.ravel(order), "-k", 2, name=order)
        assert np.sqrt(model.parameters["covariance"].min()) == pytest.approx(0.1, rel=0.03)


def test_resolution_survives_a_chain_of_updates(tmp_path, rng):
    for level in (0, 1000, 1, 2, 1001):
        day = shardfuse.fit(np.column_stack([rng.normal(size=200), np.full(200, level)]))
        history = shardfuse.combine(day, output=tmp_path / "history.model", update=True)
    np.testing.assert_allclose(history.parameters["covariance"][:, 1, 1], 1 / 12, rtol=0.01)


@pytest.mark.parametrize(("value", "unit"), [(1, 1), (2000, 1), (2.5, 0.1), (3e-7, 1e-7)])
def test_a_constant_column_has_the_floor_of_its_last_digit(fit, rng, value, unit):
    model = fit(np.column_stack([rng.normal(size=100), np.full(100, value)]))
    assert model.parameters["covariance"][0, 1, 1] == pytest.approx(unit**2 / 12, rel=1e-9, abs=0)


@pytest.mark.parametrize("missing", [0, 0.3])
def test_show_and_sample_keep_the_moments_of_a_rare_flag(fit, cli, tmp_path, rng, missing):
    flag = rng.random(4000) < 0.015
    rows = np.column_stack([flag, 0.3 * rng.normal(size=4000) - 0.6 * flag])
    rows[rng.random(4000) < missing, 0] = np.nan
    fit(rows, "-k", 1)
    observed = rows[~np.isnan(rows[:, 0])].T
    [component] = json.loads(cli("show", "shard.json", "--json").stdout)["components"]
    assert component["spread"]["c0"] == pytest.approx(observed[0].std(), rel=0.05)
    cli("sample", "shard.json", "-n", 100_000, "-o", "drawn.npy")
    drawn = np.load(tmp_path / "drawn.npy").T
    assert np.polyfit(*drawn, 1)[0] == pytest.approx(np.polyfit(*observed, 1)[0], abs=0.06)


def test_a_few_heavy_rows_count_as_their_copies_would(cli, tmp_path, rng):
    rows, weights = blobs(rng, 100_000, 2), np.ones(100_000)
    rows[5000:5060], weights[5000:5060] = rng.normal(40, 1, (60, 2)), 3000
    np.save(tmp_path / "a.npy", np.column_stack([rows, weights]))
    cli("fit", "a.npy", "--weight-column", 2)
    copies = shardfuse.fit(rows.repeat(weights.astype(int), axis=0), components=3)
    model = shardfuse.load(tmp_path / "a.json")
    assert model.record.loglik == pytest.approx(copies.record.loglik, abs=0.01)


def test_survey_weights_add_no_components(fit, rng):
    rows = np.column_stack([blobs(rng, 500, 2).round(3), rng.integers(500, 3000, 500)])
    assert fit(rows, "--weight-column", "c2").components == 2


@pytest.mark.parametrize("width", [0.1, 0.5, 1])
def test_a_histogram_keeps_its_components(fit, rng, width):
    centres = np.round(blobs(rng, 50_000, 1, 3) / width) * width
    histogram = np.column_stack(np.unique(centres, return_counts=True))
    assert fit(histogram, "--weight-column", "c1").components == 3


@pytest.mark.parametrize("seed", range(3))
def test_thin_tilted_clusters_are_found(fit, seed):
    rng = np.random.default_rng(seed)
    slabs = rng.normal(size=(900, 3)) * [0.3, 10, 10] + np.outer(
        rng.integers(3, size=900), [3, 0, 0]
    )
    turn = np.linalg.qr(np.array([[1, 1, 0], [1, -1, 1], [1, 0, -1.0]]))[0]
    assert fit(slabs @ turn.T).components == 3


def test_refine_and_init_remember_the_weights(fit, cli, tmp_path, rng):
    rows = np.column_stack([np.r_[rng.normal(0, 1, 100), rng.normal(9, 1, 100)], [1, 3.5] * 100])
    rows[:, 1].sort()
    model = fit(rows, "-k", 2, "--weight-column", "c1")
    cli("combine", "shard.json")
    cli("refine", "combined.model", "shard.csv")
    again = shardfuse.fit(tmp_path / "shard.csv", init=model)
    for result in (shardfuse.load(tmp_path / "refined.model"), again):
        np.testing.assert_allclose(result.weights, [7 / 9, 2 / 9], rtol=1e-6)
    unweighted = shardfuse.refine(model, [tmp_path / "shard.csv"], weight_column="")
    np.testing.assert_allclose(unweighted.weights, 0.5, rtol=1e-6)


def test_an_edit_counts_when_the_checksum_is_removed(fit, cli, tmp_path, rng):
    for name in "ab":
        fit(rng.normal(size=500), name=name)
    document = json.loads((tmp_path / "a.json").read_text())
    document["parameters"]["mean"] = [[100]]
    del document["checksum"]
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert "edited" in cli("combine", "a.json", "b.json", "-k", 1).stderr
    assert shown(tmp_path / "combined.model", "centre").item() == pytest.approx(50, abs=0.1)


@pytest.mark.parametrize("min_rows", [0, 5])
def test_absurd_magnitudes_give_a_model_that_loads(fit, rng, min_rows):
    values = np.r_[rng.exponential(size=8), 1e60, 1e60]
    model = fit(values, "-k", 3, "--as", "c0=exponential", "--min-rows", min_rows)
    assert model.parameters["scale"].min() < 3


@pytest.mark.parametrize("method", ["kl", "bootstrap", "reduce"])
def test_values_near_the_limit_combine_or_get_a_clear_error(rng, method):
    shards = [rng.normal(size=(60, 2)) * 1e149 + [side * 6e149, 0] for side in (1, -1, 1)]
    models = [shardfuse.fit(rows, components=2) for rows in shards]
    try:
        combined = shardfuse.combine(models, method)
    except shardfuse.ShardfuseError as error:
        assert method == "bootstrap" and "too large" in str(error)
    else:
        assert np.isfinite(combined.logpdf(shards[0])).all()


def test_components_come_heaviest_first(fit, rng):
    models = []
    for name, counts in (("a", [100, 500, 300]), ("b", [500, 100, 300])):
        models.append(fit(rng.normal(np.repeat([0, 9, 18], counts)), name=name))
    for model in (*models, shardfuse.combine(models[:1], components=2), shardfuse.combine(models)):
        assert (np.diff(model.weights) <= 0).all()
    np.testing.assert_allclose(shown(models[0], "centre").ravel(), [9, 18, 0], atol=0.3)


def test_refine_learns_an_unknown_column_of_a_component_that_is_at_its_floor(rng):
    def site():
        rows = sparse_cluster(rng, rng.normal(50, 1, 2))
        counts = rng.poisson(3, (len(rows), 2))
        return np.column_stack([rows, counts, counts.sum(1)])

    sites = [site() for _ in range(10)]
    combined = shardfuse.combine([shardfuse.fit(rows, "gmm", 2) for rows in sites])
    assert shown(shardfuse.refine(combined, sites, rounds=2), "spread")[1, 0] < 3


def test_hiding_all_of_a_columns_variation_does_not_make_its_values_absurd(rng):
    rows = rng.normal(size=(120, 2))
    rows[:, 0] += 30 * (np.arange(120) % 3)
    rows[:, 1] = np.where(np.arange(120) % 3, np.nan, 0)
    rows[[1, 2, 4, 5, 7, 8], 1] = [25, 150, 85, 135, 50, 60]
    assert shardfuse.fit(rows, "gmm", 3).logpdf(rows).min() > -30
