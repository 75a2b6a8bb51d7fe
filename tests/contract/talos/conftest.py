from contextlib import ExitStack

import pytest

from tests.support.talos_machines import powered


@pytest.fixture
def power_on(programs, server_thread, tmp_path):
    """Plugs in a machine, which runs until the end of the test."""
    with ExitStack() as machines:
        yield lambda **options: machines.enter_context(powered(server_thread, tmp_path, **options))
