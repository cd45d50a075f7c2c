import json

import pytest
from family_table import CASES
from hypothesis import HealthCheck, settings

import shardfuse

settings.register_profile(
    "quick",
    max_examples=8,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(params=CASES, ids=lambda case: case.spec)
def case(request):
    return request.param


@pytest.fixture
def written(tmp_path):
    """Load a hand-written model."""

    def load(parameters, weights=(1,), family="gaussian", columns=("x",), rows=100, **more):
        path = tmp_path / f"written{len(list(tmp_path.iterdir()))}.json"
        keys = {"format": "shardfuse", "version": 1, "family": family, "columns": list(columns)}
        keys |= {"rows": rows, "weights": list(weights), "parameters": parameters, **more}
        path.write_text(json.dumps(keys, indent=1))
        return shardfuse.load(path)

    return load
