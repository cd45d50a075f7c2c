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
