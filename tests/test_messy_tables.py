"""Properties that hold on any table, checked on generated ones with the faults of real data."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from messy_tables import FAULTS, SHAPES, messy_shards

from benchmarks.soundness import violations

pytestmark = pytest.mark.filterwarnings("ignore::shardfuse.ShardfuseWarning")


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.__name__)
@pytest.mark.parametrize("shape", SHAPES)
def test_each_fault_alone(fault, shape):
    assert not list(violations(messy_shards(0, [fault], shape)))


@settings(max_examples=12, phases=[Phase.generate])  # shrinking would take many minutes
@given(
    seed=st.integers(0, 1000),
    faults=st.sets(st.sampled_from(FAULTS), min_size=2, max_size=4),
    shape=st.sampled_from(list(SHAPES)),
    weighted=st.booleans(),
    covariance=st.sampled_from(["full", "diag", "tied"]),
)
def test_faults_together(seed, faults, shape, weighted, covariance):
    shards = messy_shards(seed, faults, shape, weighted)
    assert not list(violations(shards, weighted, covariance=covariance))
