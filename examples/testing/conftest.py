import pytest

from longrein.testing import forbid_real_models


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a journal of its own, and cannot spend money."""
    monkeypatch.setenv("LONGREIN_HOME", str(tmp_path / "longrein"))
    monkeypatch.delenv("LONGREIN_DATABASE", raising=False)
    with forbid_real_models():
        yield
