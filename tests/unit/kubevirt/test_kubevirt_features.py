"""What a KubeVirt can do, and the runs that are refused for what it cannot."""

from dataclasses import replace

import pytest

from tenantry.fleet.findings import RefusalError
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.features import Features
from tenantry.sites.kubevirt.plan.snapshot import Installation
from tests.support import kubevirt_fleets as kubevirt


def features_of(version, **configuration):
    return Features.of(
        {"spec": {"configuration": configuration}, "status": {"observedKubeVirtVersion": version}}
    )


def having(snapshot, features):
    return replace(snapshot, installation=Installation(features=features))


@pytest.mark.parametrize(
    ("version", "gates", "hotplugs", "expands"),
    [
        ("v1.6.0", {}, False, False),
        ("v1.6.0", {"featureGates": ["HotplugVolumes"]}, True, False),
        ("v1.8.4", {"featureGates": ["DeclarativeHotplugVolumes", "ExpandDisks"]}, True, True),
        ("v1.9.0", {}, True, True),
        ("v1.10.1", {"disabledFeatureGates": ["DeclarativeHotplugVolumes"]}, False, True),
        ("devel", {}, True, True),
    ],
)
def test_a_feature_is_on_by_its_gate_or_from_the_version_that_makes_it_the_default(
    version, gates, hotplugs, expands
):
    features = features_of(version, developerConfiguration=gates)
    assert (features.hotplugs_volumes, features.expands_disk_files) == (hotplugs, expands)


def test_a_tenant_with_volumes_needs_hot_plugging(tmp_path):
    site = having(kubevirt.EMPTY, features_of("v1.6.0"))

    assert kubevirt.plan(kubevirt.tenant(tmp_path / "without", csi=False), site).is_new
    with pytest.raises(RefusalError, match="add HotplugVolumes"):
        kubevirt.plan(kubevirt.tenant(tmp_path / "with"), site)


def test_a_new_vm_needs_a_bridge_to_the_pod_network(tmp_path):
    acme = kubevirt.tenant(tmp_path)
    features = features_of("v1.9.0", network={"permitBridgeInterfaceOnPodNetwork": False})

    assert not kubevirt.plan(acme, having(kubevirt.applied(kubevirt.plan(acme)), features)).new_machines
    with pytest.raises(RefusalError, match="permitBridgeInterfaceOnPodNetwork"):
        kubevirt.plan(acme, having(kubevirt.EMPTY, features))


def test_a_disk_that_is_a_file_grows_only_if_kubevirt_expands_it(tmp_path):
    def make_block(rows):
        for claim in rows[objects.CLAIM].values():
            claim["spec"]["volumeMode"] = "Block"

    live = kubevirt.applied(kubevirt.plan(kubevirt.tenant(tmp_path / "before")))
    larger = kubevirt.tenant(tmp_path / "after", pools={"general": {"disk": "200Gi"}})
    features = Features(expands_disk_files=False)

    assert not kubevirt.plan(larger, having(kubevirt.edited(live, make_block), features)).new_machines
    with pytest.raises(RefusalError, match="grows only with ExpandDisks"):
        kubevirt.plan(larger, having(live, features))
