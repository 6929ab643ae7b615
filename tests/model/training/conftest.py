from pathlib import Path

import pytest

from tests.model.training.runs import RHYME


@pytest.fixture(autouse=True)
def rhyme(own_folder_and_signals, monkeypatch):
    Path("rhyme.txt").write_text(RHYME)
    monkeypatch.setattr("letterpress.model.training.run.EVALUATIONS", 2)


@pytest.fixture(autouse=True)
def plain_curve(request, monkeypatch):
    """Drawing takes longer than a tiny run does."""
    if "curve" not in request.node.name:
        monkeypatch.setattr("letterpress.model.training.run.draw_curve", lambda *_: b"Letterpress loss curve")
