"""`MODEL_SEQUENCES=500 MODEL_FIRST_SEED=1 ./dev test tests/faults/test_model.py` runs more."""

import os

import pytest

from tests.faults.sequences import Sequence, draw_settings
from txcoord.engine import mempool
from txcoord.policy.bumping import portions

FIRST_SEED = int(os.environ.get("MODEL_FIRST_SEED", "1"))
SEQUENCES = int(os.environ.get("MODEL_SEQUENCES", "8"))


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEQUENCES))
def test_a_random_sequence_keeps_every_invariant_and_ends(new_world, seed, monkeypatch):
    if seed % 4 == 0:  # A few transactions are then cut into portions, as thousands would be.
        monkeypatch.setattr(portions, "LEAST_PORTION", 3)
        monkeypatch.setattr(portions, "REQUESTS_PER_PLAN", 1)
    if seed % 3 == 0:  # The node is asked about each txid, as it is beside a large mempool.
        monkeypatch.setattr(mempool, "LISTED_PER_QUESTION", 0)
    with new_world(seed, **draw_settings(seed)) as world:
        print(f"seed {seed}:", dict(Sequence(world, seed).run()))
