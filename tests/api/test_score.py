import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import shardfuse


@pytest.fixture
def normal(written):
    return written("m.json", "xy", mean=[[0, 0]], covariance=[np.eye(2)])


def test_scores_match_scipy_over_several_files(cli, written, tmp_path):
    means, covariance = [[0, 0], [3, 1]], [[2, 0.5], [0.5, 1]]
    written("m.json", "xy", [0.25, 0.75], mean=means, covariance=[covariance] * 2)
    rows = pd.DataFrame(np.random.default_rng(0).normal(1, 2, (70_000, 2)), columns=["y", "x"])
    rows["id"] = [f"{i:07}" for i in rows.index]
    rows[:10].to_csv(tmp_path / "a.csv", index=False)
    rest = rows[10:].to_csv(index=False)
    out = cli("score", "m.json", "a.csv", "-", "--keep", "id", stdin=rest).stdout
    found = pd.read_csv(io.StringIO(out), dtype={"id": str})
    each = [stats.multivariate_normal(mean, covariance).pdf(rows[["x", "y"]]) for mean in means]
    joint = np.transpose(each) * [0.25, 0.75]
    assert list(found) == ["id", "loglik", "component", "probability"]
    assert list(found.id) == list(rows.id)
    np.testing.assert_allclose(found.loglik, np.log(joint.sum(1)))
    np.testing.assert_allclose(found.probability, joint.max(1) / joint.sum(1))
    assert (found.component == joint.argmax(1)).all()


@pytest.mark.parametrize("share", [0.3, 0.01, 0.0005])
def test_each_pattern_has_its_own_chi_square_threshold(normal, share):
    def radii(freedom):
        return np.sqrt(stats.chi2.isf([share * 1.15, share / 1.15], freedom))

    rows = [[r, 0] for r in radii(2)] + [[np.nan, r] for r in radii(1)] + [[np.nan, np.nan]]
    assert list(shardfuse.score(normal, np.array(rows), outliers=share)["outlier"]) == [
        0,
        1,
        0,
        1,
        0,
    ]


def test_the_rate_is_right_over_thousands_of_patterns(written):
    names, rng = [f"c{i}" for i in range(11)], np.random.default_rng(1)
    model = written("m.json", names, family="exponential", scale=[np.arange(1, 12) ** 2])
    rows = rng.exponential(np.arange(1, 12) ** 2, (40_000, 11))
    rows[rng.random(rows.shape) < 0.45] = np.nan
    flags = shardfuse.score(model, rows, outliers=0.02)["outlier"]
    sparse = np.isnan(rows).sum(1) > 5
    assert flags[sparse].mean() == pytest.approx(0.02, rel=0.2)
    assert flags[~sparse].mean() == pytest.approx(0.02, rel=0.2)


@pytest.mark.parametrize("seed", range(6))
def test_ties_do_not_carry_the_rate_past_the_share(written, seed):
    model = written("m.json", "n", family="poisson", rate=[[2]])
    counts, share = np.arange(30), 0.995 * stats.poisson.sf(5, 2)
    flags = shardfuse.score(model, counts[:, None], outliers=share, seed=seed)["outlier"]
    assert list(flags) == list(counts > 6)


def test_impossible_rows_are_outliers_and_dropped_rows_keep_their_lines(cli, written):
    written("m.json", "ab", family="poisson", rate=[[2, 2]])
    text = "a,b\n2,2\n-1,2\n,40\nNA,\n"
    flags = {}
    for missing in ("model", "drop"):
        out = cli("score", "m.json", "-", "--outliers", 0.01, "--missing", missing, stdin=text)
        flags[missing] = [line.split(",")[-1] for line in out.stdout.splitlines()[1:]]
    assert flags == {"model": ["0", "1", "1", "0"], "drop": ["0", "1", "", ""]}


def test_without_a_record_every_family_flags_its_own_draws_at_the_rate(family_case):
    family, rows, model = family_case
    drawn = pd.DataFrame(model.sample(6000, seed=5), columns=rows.columns)
    drawn.iloc[::3, 0] = np.nan
    found = shardfuse.score(replace(model, profile=None), drawn, outliers=0.05)
    informed = np.abs(found["loglik"]) > 1e-9  # in some families one gap hides the whole row
    rate = found["outlier"][informed].mean()
    assert not found["outlier"][~informed].any()
    tied = family in ("bernoulli", "categorical")
    assert (0 if tied else 0.038) <= rate < 0.062


@pytest.mark.parametrize("share", [0, 1e-7, 1, np.nan])
def test_a_share_that_cannot_be_calibrated_is_refused(normal, share):
    with pytest.raises(shardfuse.ShardfuseError, match="--outliers"):
        shardfuse.score(normal, np.zeros((1, 2)), outliers=share)


def test_a_kept_column_cannot_hide_a_result(normal):
    with pytest.raises(shardfuse.ShardfuseError, match="name of a result"):
        shardfuse.score(normal, pd.DataFrame({"x": [0], "y": [0], "loglik": [1]}), keep="loglik")


def test_an_output_never_replaces_an_input(cli, normal, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    before = normal.read_bytes()
    cli("score", "m.json", "a.csv", "-o", "./a.csv", status=1)
    cli("sample", "m.json", "-n", 1, "-o", normal, status=1)
    assert (normal.read_bytes(), (tmp_path / "a.csv").read_text()) == (before, "x,y\n1,2\n")


def test_a_line_of_delimiters_only_keeps_its_place(cli, tmp_path):
    rows = pd.DataFrame({"x": [1, np.nan, 2, 4], "y": [1, np.nan, 3, 2]})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    model = shardfuse.fit(rows.dropna(), min_rows=0)
    model.save(tmp_path / "m.json")
    cli("score", "m.json", "rows.csv", "-o", "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv").loglik
    np.testing.assert_allclose(scores, model.logpdf(rows), atol=1e-12)
    np.testing.assert_allclose(scores, model.logpdf(tmp_path / "rows.csv"), atol=1e-12)


def heavy_tailed(seed, count):
    rng = np.random.default_rng(seed)
    rows = stats.multivariate_t(shape=np.eye(4) + 1, df=4).rvs(count, random_state=rng)
    rows[rng.random(count) < 0.3, :2] = np.nan
    return rows


def wide(seed, count):
    mixing = np.random.default_rng(0).normal(size=(20, 20))
    return np.random.default_rng([1, seed]).normal(size=(count, 20)) @ mixing


@pytest.mark.parametrize(("draw", "count"), [(heavy_tailed, 1500), (wide, 150)])
@pytest.mark.parametrize("sites", [1, 5])
def test_the_rate_holds_for_new_rows_where_the_draws_mislead(draw, count, sites):
    model = shardfuse.combine([shardfuse.fit(draw(s, count), "gaussian") for s in range(sites)])
    found = shardfuse.score(model, draw(9, 20_000), outliers=0.01)
    assert (found["outlier"] == (found["p_value"] <= 0.01)).all()
    for share, fewer in ((0.01, 4), (0.1, 2), (0.5, 1.5)):  # small shards make it cautious
        assert share / fewer < np.mean(found["p_value"] <= share) < share * 1.5
    if sites == 1:
        by_draws = shardfuse.score(replace(model, profile=None), draw(9, 20_000), outliers=0.01)
        assert by_draws["outlier"].mean() > 0.025


def test_every_family_flags_new_rows_at_about_the_rate(family_case, draw_rows):
    family, _, _ = family_case
    rows = draw_rows(family, *[1, 5] * 20).sample(frac=1, random_state=0)
    model = shardfuse.fit(rows[:2000], family, 2, restarts=1)
    rate = shardfuse.score(model, rows[2000:], outliers=0.05)["outlier"].mean()
    assert (0 if family in ("bernoulli", "categorical") else 0.03) <= rate < 0.07


def test_anomalies_in_the_training_rows_do_not_vouch_for_others():
    rng = np.random.default_rng(0)
    ordinary, attack = rng.normal(size=(8000, 3)), rng.normal([12, 0, 0], 0.05, (180, 3))
    shards = [np.vstack([ordinary[i:4000:4], attack[i:80:4]]) for i in range(4)]
    model = shardfuse.combine([shardfuse.fit(rows, components=2) for rows in shards])
    assert np.median(model.logpdf(attack[80:])) > np.median(model.logpdf(ordinary))
    with pytest.warns(shardfuse.ShardfuseWarning, match="2% of the model's rows lie far"):
        found = shardfuse.score(model, np.vstack([attack[80:], ordinary[4000:]]), outliers=0.01)
    assert found["outlier"][:100].all()
    assert 0.005 < found["outlier"][100:].mean() < 0.02


def test_explain_gives_the_conditional_mean_and_the_place(cli, written, tmp_path):
    covariance = np.eye(3) * 0.1 + 0.9
    written("m.json", "xyz", mean=[[0, 0, 0]], covariance=[covariance])
    (tmp_path / "a.csv").write_text("x,y,z\n1,1,-1\n\n,,\n")
    out = cli("score", "m.json", "a.csv", "-", "--explain", stdin="z,y,x\n2,2,0\n").stdout
    found = pd.read_csv(io.StringIO(out)).fillna({"blame": ""})
    assert list(found.blame) == ["z", "", "x"]
    assert list(zip(found.file, found.line, strict=True)) == [
        ("a.csv", 2),
        ("a.csv", 4),
        ("stdin", 2),
    ]
    np.testing.assert_allclose(found.expected, [1.8 / 1.9, np.nan, 3.6 / 1.9], rtol=1e-6)


def test_explain_names_a_planted_cell_among_numbers_and_labels(sample_data):
    rows = pd.read_csv(sample_data / "weather/test.csv")[
        ["origin", "temp", "dewp", "humid"]
    ].dropna()
    model = shardfuse.fit(rows[::2], components=6, families={"origin": "categorical"})
    spoilt = pd.concat(
        [rows[1::20].assign(dewp=lambda t: t.dewp + 80), rows[:1].assign(origin="?")]
    )
    found = shardfuse.score(model, spoilt, explain=True)
    assert np.mean(found["blame"][:-1] == "dewp") > 0.9
    assert found["blame"][-1] == "origin"
    assert found["expected"][-1] in ("EWR", "JFK", "LGA")


def test_explain_blames_a_missing_cell_where_the_model_scores_that():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["x", "y"])
    new = pd.DataFrame({"x": [0.5, 9], "y": [np.nan, 0]})
    assert list(shardfuse.score(shardfuse.fit(rows, "auto"), new, explain=True)["blame"]) == [
        "y",
        "x",
    ]
