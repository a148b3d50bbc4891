import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    """Every test starts with a compile cache of its own, so that counts of compilations mean something."""
    folder = tmp_path / "ferrule-cache"
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(folder))
    return folder
