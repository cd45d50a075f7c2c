"""`check`, and the commands that must agree with it."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import shardfuse
from shardfuse import check, combine, diff, fit
from shardfuse.diagnostics.drift.assessment import assess
from shardfuse.privacy.outline import outline_of
from shardfuse.privacy.sample import Sample
from shardfuse.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")


def day(seed, count=400):
    """Days differ honestly in `load`, by several times its sampling error."""
    rng = np.random.default_rng(seed)
    km = rng.gamma(4, 50, count)
    return pd.DataFrame(
        {
            "km": km.round(1),
            "minutes": (km / 2 + rng.normal(20, 10, count)).round(1),
            "load": rng.normal(rng.normal(50, 2), 10, count).round(2),
            "depot": rng.choice(["east", "west", "north"], count, p=[0.5, 0.3, 0.2]),
            "note": "none",
        }
    )


def model_of(rows, name=None):
    return fit(rows, "gaussian", families={"depot": "categorical"}, name=name)


@pytest.fixture(scope="module")
def history():
    return [model_of(day(seed), f"day{seed}") for seed in range(20)]


@pytest.fixture
def folder(history, tmp_path):
    (tmp_path / "days").mkdir()
    for seed, model in enumerate(history):
        model.save(tmp_path / f"days/day{seed}.json")
    return tmp_path / "days"


def some(rows, every):
    return np.arange(len(rows)) % every == 0


FAULTS = {
    "level": (["km"], lambda t: t.assign(km=t.km + 100)),
    "spread": (["load"], lambda t: t.assign(load=(50 + 2 * (t.load - t.load.mean())).round(2))),
    "missing": (["load"], lambda t: t.assign(load=t.load.mask(some(t, 4)))),
    "stuck": (["load"], lambda t: t.assign(load=50.25)),
    "wild": (["load"], lambda t: t.assign(load=t.load.mask(some(t, 70), 9999.5))),
    "rounding": (["load"], lambda t: t.assign(load=t.load.round())),
    "labels": (["depot"], lambda t: t.assign(depot=t.depot.mask(some(t, 15), "south"))),
    "relation": (["km", "minutes"], lambda t: t.assign(km=t.km.to_numpy()[::-1])),
    "repeated": ([], lambda t: t.iloc[np.arange(len(t)) % 10]),
    "rows": ([], lambda t: t[:100]),
    "columns": (["gate"], lambda t: t.assign(gate=3)),
}


@pytest.mark.parametrize("kind", FAULTS)
def test_each_fault_is_named_even_with_a_like_day_in_the_history(history, kind):
    columns, spoil = FAULTS[kind]
    rows = spoil(day(100))
    past = history if kind in ("columns", "labels") else [*history, model_of(spoil(day(101)))]
    for verdict in check(past, [rows, model_of(rows)]):
        assert verdict.alarm
        assert (verdict.findings[0].kind, list(verdict.findings[0].columns)) == (kind, columns)


def test_ordinary_days_pass_and_a_code_for_missing_does_not(history):
    assert not any(verdict.alarm for verdict in check(history, [day(s) for s in range(50, 60)]))
    rows = day(100)
    [verdict] = check(history, rows.assign(km=rows.km.mask(some(rows, 50), -9999)))
    assert verdict.findings[0].message == (
        "km has a code such as -999, or no value, in 2% of rows; usually 0%"
    )


@pytest.mark.parametrize(("width", "sizes"), [(1, (300, 300)), (4, (30, 3000)), (25, (80, 400))])
def test_one_distribution_alarms_at_about_the_rate(width, sizes):
    rng = np.random.default_rng(width)
    mixing = rng.normal(size=(width, width))

    def outline():
        rows = rng.gamma(3, size=(int(np.exp(rng.uniform(*np.log(sizes)))), width)) @ mixing
        table = Table("shard", tuple(map(str, range(width))), rows)
        return outline_of(table, Sample.of(table), 5)

    found = [
        assessment.p_value
        for _ in range(4)
        for assessment in assess(
            [outline() for _ in range(20)], [outline() for _ in range(50)], 0.2
        )
    ]
    assert 0.04 < np.mean(np.array(found) <= 0.2) < 0.25
    assert np.mean(np.array(found) <= 0.01) <= 0.02


@pytest.mark.parametrize("factor", [1e-6, 0.01, 100, 1e9])
def test_a_gross_change_of_unit_is_beyond_doubt(history, factor):
    rows = day(30)
    [verdict] = check(history[:9], rows.assign(km=rows.km * factor))
    assert verdict.findings[0].columns == ("km",)
    assert verdict.p_value < 1e-6


def test_a_weekly_cycle_is_usual():
    days = [day(seed, 60 if seed % 7 == 6 else 600) for seed in range(35)]
    past = [model_of(rows) for rows in days[:28]]
    assert not any(verdict.alarm for verdict in check(past, days[28:]))


def test_a_new_label_or_column_alarms_once(history):
    first, second = (
        FAULTS["labels"][1](day(seed)).assign(gate=day(seed + 9).km) for seed in (30, 31)
    )
    assert {found.kind for found in check(history, first)[0].findings} == {"columns", "labels"}
    [verdict] = check([*history, model_of(first)], second)
    assert not verdict.alarm
    assert "gate" in verdict.unjudged[0]
    assert [one.model for one in diff([*history, model_of(first)]) if one.alarm] == ["models[20]"]
    [verdict] = check(history, day(32).drop(columns=["km", "note"]))
    assert [found.message for found in verdict.findings] == ["the column km is gone"]


def test_a_short_history_says_so(history):
    with pytest.warns(shardfuse.ShardfuseWarning, match="anything but the columns"):
        assert not check(history[:1], day(30).assign(km=1e9))[0].alarm
    with pytest.warns(shardfuse.ShardfuseWarning, match="history has 4 shards"):
        assert check(history, FAULTS["stuck"][1](day(30)), last=4)[0].alarm


@pytest.mark.parametrize("profiled", [True, False])
def test_every_family_is_checked(family_case, draw_rows, profiled):
    family = family_case[0]
    rows = draw_rows(family, *[2] * 12)
    models = [fit(rows[start::12], family) for start in range(10)]
    models = models if profiled else [replace(model, profile=None) for model in models]
    good, bad = check(models, [rows[10::12], draw_rows(family, 6)], alarm_rate=0.001)
    assert (good.alarm, bad.alarm) == (False, True)


def test_shards_too_small_for_a_profile_are_judged_by_their_models():
    past = [fit(day(seed, 20), "auto") for seed in range(12)]
    tables = [
        day(30, 20),
        day(31, 20).assign(load=lambda t: t.load + 60),
        day(32, 20)[["km", "depot"]],
    ]
    good, shifted, narrow = check(past, tables)
    assert (good.alarm, shifted.findings[0].columns, narrow.findings[0].kind) == (
        False,
        ("load",),
        "columns",
    )
    assert "lack a profile" in good.unjudged[0]


def test_the_command(cli, folder, tmp_path):
    day(30).to_csv(tmp_path / "good.csv", index=False)
    day(31).assign(load=np.nan).to_csv(tmp_path / "bad.csv", index=False)
    day(19).to_csv(tmp_path / "day19.csv", index=False)
    quiet = cli("check", "days", "good.csv", "day19.csv", "days/day3.json")
    assert quiet.stdout + quiet.stderr == ""
    again = (tmp_path / "day19.csv").read_text()
    out = cli("check", "days", "./bad.csv", "-", "--json", "--plot", "a.svg", stdin=again, status=3)
    bad, copy = json.loads(out.stdout)
    assert (bad["file"], bad["alarm"], bad["findings"][0]["columns"]) == (
        "./bad.csv",
        True,
        ["load"],
    )
    assert bad["findings"][0]["message"] == "load is missing in 100% of rows; usually 0%"
    assert copy["findings"][0]["message"] == "the rows are mostly those of days/day19.json"
    assert "load is missing" in (tmp_path / "a.svg").read_text()
    cli("check", "days", "good.csv", "--alarm-rate", 1, status=2)


def test_diff_and_drop_outliers_agree_with_check(history):
    models = [
        *history[:12],
        *(model_of(FAULTS[k][1](day(40 + i)), k) for i, k in enumerate(("level", "labels"))),
    ]
    alarms = [check(models, model)[0].alarm for model in models]
    assert alarms == [False] * 12 + [True] * 2
    found = diff(models)
    assert {one.model for one in found if one.alarm} == {one.model for one in found[:2]}
    assert {one.model for one in found[:2]} == {"models[12]", "models[13]"}
    assert all(np.isfinite(one.kl) and "usually" in one.findings[0].message for one in found)
    assert combine(models, drop_outliers=True).shards == combine(history[:12]).shards


def test_an_update_with_one_bad_shard_is_dropped(history, tmp_path):
    options = {"output": tmp_path / "history.model", "update": True, "drop_outliers": True}
    combine(history, **options)
    with pytest.warns(shardfuse.ShardfuseWarning, match="left out .*km is typically"):
        assert len(combine(model_of(FAULTS["level"][1](day(40))), **options).shards) == 20
    assert len(combine(model_of(day(41)), **options).shards) == 21


def test_last_goes_by_natural_order_and_ignores_an_old_result(cli, history, folder):
    combine(history, output=folder / "old.model")
    cli("combine", "days", "--last", 11)
    assert shardfuse.load(folder.parent / "combined.model").shards == combine(history[9:]).shards
    cli("combine", "days", "--last", 3, "--update", status=2)


@pytest.mark.parametrize("weights", ["rows", "equal"])
def test_half_life_is_a_weighted_fit(weights):
    shards = [np.random.default_rng(i).normal(i, 1, (50 + 20 * i, 2)) for i in range(12)]
    model = combine([fit(rows, "gaussian") for rows in shards], half_life=3, weights=weights)
    sizes = np.array([len(rows) for rows in shards])
    each = 0.5 ** (np.arange(12)[::-1] / 3) / (sizes if weights == "equal" else 1)
    rows, each = np.vstack(shards), each.repeat(sizes)
    assert model.parameters["mean"][0] == pytest.approx(np.average(rows, 0, each))
    assert model.parameters["covariance"][0] == pytest.approx(
        np.cov(rows.T, aweights=each, bias=True)
    )
