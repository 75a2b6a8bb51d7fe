"""No simulated node runs a container, so the pod's commands run here, in this machine's shell."""

import os
import subprocess

import pytest

from tenantry.automation.smoke_test import workload
from tests.support.site import eventually


class Pod:
    def __init__(self, volume, mark="abc123", *, writes):
        manifest = workload.deployment("busybox", mark, writes=writes)
        (self.container,) = manifest["spec"]["template"]["spec"]["containers"]
        assert self.container["workingDir"] == self.container["volumeMounts"][0]["mountPath"]
        variables = {each["name"]: each["value"] for each in self.container["env"]}
        self.options = {"cwd": volume, "env": {"PATH": os.defpath, **variables}, "text": True}

    def start(self):
        return subprocess.Popen(self.container["command"], stderr=subprocess.PIPE, **self.options)

    def is_ready(self):
        probe = self.container["readinessProbe"]["exec"]["command"]
        return subprocess.run(probe, capture_output=True, **self.options).returncode == 0


@pytest.fixture
def volume(tmp_path):
    writer = Pod(tmp_path, writes=True)
    assert not writer.is_ready()
    with writer.start() as process:
        try:
            eventually(writer.is_ready)
            assert process.poll() is None
        finally:
            process.kill()
    return tmp_path


def test_a_later_pod_is_ready_with_the_first_ones_data(volume):
    (volume / "writable").unlink()
    reader = Pod(volume, writes=False)
    with reader.start() as process:
        try:
            eventually((volume / "writable").exists)
            assert reader.is_ready()
            assert process.poll() is None
        finally:
            process.kill()


@pytest.mark.parametrize(
    "damage",
    [
        lambda volume: (volume / "mark").unlink(),
        lambda volume: (volume / "mark").write_text("abc1234\n"),
        lambda volume: (volume / "writable").unlink() or (volume / "writable").symlink_to("no/such/folder"),
    ],
    ids=["lost", "changed", "not writable"],
)
def test_a_later_pod_fails_on_a_damaged_volume_and_does_not_mend_it(volume, damage):
    damage(volume)
    reader = Pod(volume, writes=False)
    with reader.start() as process:
        assert "has lost its data" in process.communicate()[1]
    assert process.returncode == 1
    assert not reader.is_ready()
