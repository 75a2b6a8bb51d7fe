import pytest

from tests.support.sops_files import KEY_VARIABLE, AgeKey


@pytest.fixture(scope="session")
def key():
    return AgeKey.new()


@pytest.fixture
def fleets_key(key, monkeypatch):
    """The key, in the variable that fleet.yaml names."""
    monkeypatch.setenv(KEY_VARIABLE, key.text)
    return key
