import pytest

from tests.support.simulation import simulating


@pytest.fixture
def sim(tmp_path):
    with simulating(tmp_path) as simulation:
        yield simulation
