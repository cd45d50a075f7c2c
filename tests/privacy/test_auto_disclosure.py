"""What a file of `auto` lists and bins stands for enough rows, or people."""

import json

import numpy as np
import pandas as pd
import pytest

import shardfuse
from shardfuse.io.models.files import model_bytes

pytestmark = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")

SECRET = 987_654.32


def table(visits):
    """400 people with one row each, and a planted one with `visits` extreme rows."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "who": np.arange(400),
            "pay": rng.lognormal(8, 0.5, 400).round(2),
            "rooms": rng.integers(1, 5, 400),
            "job": rng.choice(["cook", "clerk"], 400),
        }
    )
    planted = pd.DataFrame({"who": 400, "pay": SECRET, "rooms": 37, "job": ["astronaut"] * visits})
    return pd.concat([rows, planted], ignore_index=True)


@pytest.mark.parametrize(
    ("visits", "options"),
    [
        (1, {"exclude": "who"}),
        (4, {"exclude": "who"}),
        (30, {"id_column": "who"}),
        (9, {"exclude": "who", "min_rows": 11}),
    ],
)
def test_a_planted_person_leaves_no_value_in_the_codings(visits, options):
    rows = table(visits)
    content = model_bytes(shardfuse.fit(rows, "auto", **options))
    codings = json.loads(content)["codings"]
    assert b"astronaut" not in content and b"98765" not in json.dumps(codings).encode()
    assert codings["rooms"] == {"decimals": 0, "piles": [1, 2, 3, 4]}
    edges = np.array(codings["pay"]["edges"])
    assert edges[-1] < SECRET / 10 and not np.isin(edges[[0, -1]], rows.pay).any()
    people = rows.groupby(edges[1:-1].searchsorted(rows.pay, side="right")).who.nunique()
    assert len(people) == len(edges) - 1 and people.min() >= options.get("min_rows", 5)


def test_one_heavy_row_is_not_listed():
    rows = table(1).drop(columns="who").assign(w=[*[1.5] * 400, 40])
    document = json.loads(model_bytes(shardfuse.fit(rows, "auto", weight_column="w")))
    assert document["labels"]["job"] == ["clerk", "cook", ""]
    assert document["codings"]["rooms"]["piles"] == [1, 2, 3, 4]
    assert "values" not in document["codings"]["pay"]
    assert min(document["statistics"]["lines"]) >= 5 - 1e-4


def test_a_later_round_does_not_count_a_label_that_is_rare_there():
    start = shardfuse.fit(table(20), "auto", exclude="who")
    for model in (shardfuse.fit(table(2), init=start), shardfuse.refine(start, [table(2)], 2)):
        shares = shardfuse.describe(model, overall=True)["overall"]["columns"]["job"]["labels"]
        assert "astronaut" in model.labels["job"] and "astronaut" not in shares
    with pytest.raises(shardfuse.ShardfuseError, match="passed only --min-rows 5"):
        shardfuse.fit(table(2), init=start, min_rows=11)
