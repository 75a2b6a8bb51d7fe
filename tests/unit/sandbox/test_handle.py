import pytest

from tenantry.sandbox.handle import Sandbox
from tenantry.sandbox.record import Options, SandboxError


def test_a_folder_with_a_real_fleet_is_refused_and_left_alone(tmp_path):
    (tmp_path / "stacks").mkdir()
    with pytest.raises(SandboxError, match="no sandbox made"):
        Sandbox.start(tmp_path, Options(), programs=[])
    assert list(tmp_path.rglob("*")) == [tmp_path / "stacks"]
