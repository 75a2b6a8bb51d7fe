"""Volume classes, from the files to the StorageClasses that the real Helm renders."""

import json
from dataclasses import replace

import pytest
import yaml

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites.proxmox.plan.release_values import node_plugin_values
from tests.support import fleets
from tests.support.fleets import applied, plan
from tests.support.site import REPOSITORY, run

FAST = {"type": "zfspool", "pool": "nvme/{tenant}"}
SITE = {"volumeClasses": {"fast": FAST}}
DEFAULT = {"proxmox": ("tenantry-acme", True)}


def storage_classes(made):
    """Returns each StorageClass's storage, and whether it is the default."""
    chart, values = (
        REPOSITORY / "tenantry/sites/proxmox/charts/csi-node",
        json.dumps(node_plugin_values(made)),
    )
    objects = yaml.safe_load_all(run("helm", "template", "csi", chart, "--values", "-", given=values).stdout)
    return {
        each["metadata"]["name"]: (each["parameters"]["storage"], "annotations" in each["metadata"])
        for each in objects
        if each["kind"] == "StorageClass"
    }


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ({}, DEFAULT),
        (SITE, {**DEFAULT, "fast": ("tenantry-acme.fast", False)}),
        ({**SITE, "volumes": None}, {"fast": ("tenantry-acme.fast", False)}),
        ({**SITE, "tenants": {"acme": {"volumeClasses": {}}}}, DEFAULT),
        (
            {**SITE, "tenants": {"acme": {"volumeClasses": {"no": {"type": "dir", "path": "/mnt/a"}}}}},
            {**DEFAULT, "no": ("tenantry-acme.no", False)},
        ),
    ],
)
def test_each_class_is_a_storage_class_on_a_storage_that_the_driver_may_use(
    programs, tmp_path, site, expected
):
    made = plan(fleets.tenant(tmp_path, site))
    assert storage_classes(made) == expected
    storages = {storage for storage, _ in expected.values()}
    assert made.ledger.storages.keys() == storages
    assert {right.path for right in made.identities[1].rights[1:]} == {
        f"/storage/{each}" for each in storages
    }


def test_without_classes_the_release_has_the_values_that_it_always_had(tmp_path):
    values = node_plugin_values(plan(fleets.tenant(tmp_path)))
    assert values.keys() == {"user", "storage", "images", "tolerations"}


@pytest.mark.parametrize(
    ("classes", "fault"),
    [
        ({"fast": {**FAST, "pool": "nvme/all"}}, "tenants would share the backing store of fast"),
        ({"proxmox": FAST}, "proxmox is the StorageClass of `volumes`"),
        ({"fast": fleets.SITE["volumes"]}, "classes proxmox and fast would both be ZFS dataset tank/acme"),
    ],
)
def test_a_class_needs_a_name_and_a_backing_store_of_its_own(tmp_path, classes, fault):
    with pytest.raises(TenantryError) as raised:
        fleets.tenant(tmp_path, {"volumeClasses": classes})
    assert fault in str(raised.value)


def test_no_tenants_name_leads_to_a_neighbours_class(tmp_path):
    tenants = {"acme": fleets.ACME, "acme-fast": {"id": 2, "site": "dc1"}}
    site = {"volumeClasses": {"fast": {**FAST, "pool": "tank/{tenant}-fast"}}}
    (clash,) = load_fleet(fleets.write(tmp_path, tenants, site)).tenants["acme-fast"].clashes
    assert "ZFS dataset tank/acme-fast would be shared" in clash.message


def test_a_live_class_keeps_its_backing_store_also_without_csi(tmp_path):
    live = applied(plan(fleets.tenant(tmp_path, SITE)))
    assert plan(fleets.tenant(tmp_path, csi=False), live).ledger.storages == live.ledger.storages
    with pytest.raises(RefusalError, match="volume class fast cannot change from ZFS dataset nvme/acme to"):
        plan(fleets.tenant(tmp_path, {"volumeClasses": {"fast": {**FAST, "pool": "ssd/{tenant}"}}}), live)


def test_a_class_or_a_data_disk_is_growth_that_a_full_user_cfg_refuses(tmp_path):
    disks = {"dataDisks": ["local-lvm"]}
    live = replace(applied(plan(fleets.tenant(tmp_path, disks))), user_cfg_bytes={"others": 800 * 1024})
    plan(fleets.tenant(tmp_path, disks), live)
    for site, nodes in ((SITE, {}), (disks, {"disks": [{"name": "data", "size": "1Gi"}]})):
        with pytest.raises(RefusalError, match="with this growth"):
            plan(fleets.tenant(tmp_path, site, controlPlane=nodes), live)
