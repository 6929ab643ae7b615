"""The peers that run in torch compute our model. Nothing is timed here."""

import pytest

from benchmarks.contenders.in_torch import PlainLoop, Transformers
from letterpress.model.storage.folder import read_model
from tests.harness import SHAKESPEARE


@pytest.mark.parametrize("peer", [PlainLoop, Transformers])
def test_a_peer_gives_the_oracles_probabilities(peer, oracle, tmp_path):
    probabilities = peer(read_model(SHAKESPEARE), tmp_path).probabilities(oracle.ids("ROMEO:\nO "))
    assert list(probabilities.values()) == pytest.approx(oracle.probabilities("ROMEO:\nO "), abs=1e-5)
