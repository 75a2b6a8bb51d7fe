"""What a VM's template means for its launcher, and what an edit of it means for the running VMI."""

import pytest

from tenantry.sandbox.sites.kubevirt.admission import defaults
from tenantry.sandbox.sites.kubevirt.launcher import disk_size
from tenantry.sandbox.sites.kubevirt.objects import VMI
from tenantry.sandbox.sites.kubevirt.operators import pod_specs, template_changes
from tests.support.kubevirt_objects import edited, virtual_machine

SPEC = virtual_machine("one")["spec"]["template"]["spec"]
HOTPLUG = {
    "addVolumeOptions": {
        "name": "data",
        "disk": {"name": "data", "disk": {"bus": "scsi"}},
        "volumeSource": {"dataVolume": {"name": "data", "hotpluggable": True}},
    }
}


def resources_of(spec, quota_keys=()):
    vmi = {**VMI.new("vms", "one", uid="12345678"), "spec": defaults.for_vmi(spec)}
    return pod_specs.launcher(vmi, quota_keys)["spec"]["containers"][0]["resources"]


def test_a_launcher_asks_for_a_tenth_of_the_vcpus_and_more_than_the_guests_memory():
    assert resources_of(SPEC) == {
        "requests": {"cpu": "200m", "memory": str((2048 + 280) * 2**20)},
        "limits": {},
    }


def test_a_quota_on_limits_gives_a_launcher_limits():
    limits = resources_of(SPEC, ["limits.cpu", "limits.memory"])["limits"]

    assert limits == {"cpu": "2", "memory": str(2 * (2048 + 280) * 2**20)}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"domain.cpu.cores": 4}, "non-live-updatable field"),
        ({"volumes.0.dataVolume.name": "other"}, "non-live-updatable field"),
        ({"domain.memory.guest": "4Gi"}, "only available for migratable VMs"),
        ({"domain.cpu.sockets": 5}, "higher than what's available"),
    ],
)
def test_an_edit_that_needs_a_restart_says_why(changes, reason):
    assert reason in template_changes.restart_reason(SPEC, edited(SPEC, changes))


@pytest.mark.parametrize(
    "wanted",
    [
        edited(SPEC, {"nodeSelector": {"rack": "b"}}),
        edited(SPEC, {"domain.cpu.sockets": 2}),
        edited(SPEC, {"domain.memory.guest": "2048Mi"}),
        template_changes.with_volume_request(SPEC, HOTPLUG),
    ],
)
def test_an_edit_that_is_live_needs_no_restart(wanted):
    assert template_changes.restart_reason(SPEC, wanted) == ""


def test_a_volume_request_can_be_repeated_and_undone():
    plugged = template_changes.with_volume_request(SPEC, HOTPLUG)

    assert [each["name"] for each in plugged["volumes"]] == ["system", "config", "data"]
    assert template_changes.with_volume_request(plugged, HOTPLUG) == plugged
    assert template_changes.with_volume_request(plugged, {"removeVolumeOptions": {"name": "data"}}) == SPEC


@pytest.mark.parametrize(
    ("mode", "gates", "gibibytes"),
    [("Block", [], 30), ("Filesystem", [], 20), ("Filesystem", ["ExpandDisks"], 30)],
)
def test_a_disk_that_is_a_file_follows_its_claim_only_with_the_feature_gate(mode, gates, gibibytes):
    claim = {"spec": {"volumeMode": mode}, "status": {"capacity": {"storage": "30Gi"}}}
    data_volume = {"spec": {"storage": {"resources": {"requests": {"storage": "20Gi"}}}}}
    assert disk_size(claim, data_volume, gates) == gibibytes * 2**30
