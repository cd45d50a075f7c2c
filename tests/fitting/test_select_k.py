"""`-k auto` finds the size that its criterion prefers, in `fit` and in `combine`."""

import numpy as np
import pytest
from family_table import blobs

from shardfuse import combine, describe, fit


def ribbon(seed, count):
    """Curved and skewed, so that no size is the true one."""
    rng = np.random.default_rng(seed)
    t = rng.uniform(-6, 6, count)
    return np.column_stack([t, np.sin(2 * t)]) + 0.03 * rng.gamma(2, size=(count, 2))


def bic(model):
    parameters = model.family.free_parameters(model.components)
    return parameters * np.log(model.rows) - 2 * model.rows * model.record.loglik


def test_a_large_shard_gets_as_many_components_as_bic_prefers():
    rows = ribbon(0, 20_000)
    best = min(bic(fit(rows, components=size, detail=False)) for size in (12, 24, 48, 96))
    assert bic(fit(rows, detail=False)) < best + 2 * 0.01 * len(rows)


@pytest.mark.parametrize(("count", "size"), [(2000, 3), (40_000, 5), (9000, 90)])
def test_clear_clusters_give_their_true_number(count, size):
    model = fit(blobs(0, count, 4, size, apart=30))
    assert (model.components, model.detail) == (size, None)
    assert describe(model)["bic"][str(size)] == 0


def test_many_summaries_of_clear_clusters_still_combine_to_their_number():
    shards = np.split(blobs(0, 12_000, 3, 3, apart=12), 20)
    models = [fit(rows, components=3) for rows in shards]
    assert all(len(model.detail) > 10 for model in models)
    assert combine(models, components="auto").components == 3


def test_one_round_recovers_most_of_what_pooling_the_rows_gains():
    skewed = np.random.default_rng(0).gamma(2, size=(12_000, 3))
    rows, test = np.split(skewed.cumsum(1), [8000])
    models = [fit(part) for part in np.split(rows, 8)]
    combined, central = combine(models), fit(rows)
    own = np.median([model.logpdf(test).mean() for model in models])
    gains = [model.logpdf(test).mean() - own for model in (combined, central)]
    assert gains[0] > 0.65 * gains[1] > 0


def test_combine_goes_by_aic_where_no_size_is_the_true_one(monkeypatch):
    rows = np.random.default_rng(0).gamma(2, 10, size=(10_000, 2)).round(1)
    rows[::2, 0] = rows[::2, 0].round(-1)
    models = [fit(part, "gmm") for part in np.split(rows[:6000], 6)]
    record = (model := combine(models)).record
    assert record.aic[str(model.components)] == 0
    assert model.components > int(min(record.bic, key=record.bic.get))
    monkeypatch.setattr("shardfuse.fusion.draws.GAIN_SEEN", 1)
    assert model.logpdf(rows[6000:]).mean() > combine(models).logpdf(rows[6000:]).mean()
