"""The Storage resource defines a tenant's storage. It deletes no volume, and hands over no predecessor's."""

from contextlib import nullcontext

import pytest

from tenantry.fleet.errors import TenantryError
from tests.support.proxmox_tenant import ignore_progress
from tests.support.site import commands_in

STORAGE = "tenantry-acme"
PATH = f"/storage/{STORAGE}"


@pytest.fixture
def acme(saved_live_site):
    return saved_live_site.tenants["acme"]


def is_defined(site):
    return STORAGE in site.datacenter.stores.defined


def leave_a_volume(site, host):
    site.admin("POST", "/storage", storage="old", type="dir", path="/srv/tenants/acme", content="images")
    site.add_volume("old", host, "pvc-old")
    site.admin("DELETE", "/storage/old")


def test_it_is_defined_once_and_read_back(proxmox, acme):
    storage = acme.storage()
    assert storage.read() is None
    for _ in range(2):
        assert storage.create(ignore_progress) == storage.read() == storage
    assert proxmox.admin("GET", PATH) == {
        "storage": STORAGE,
        "type": "dir",
        "path": "/srv/tenants/acme",
        "content": "images",
    }


def test_lost_replies_are_survived(proxmox, acme):
    with proxmox.fault(request="POST /storage$", effect="lose-reply", times=1):
        acme.storage().create(ignore_progress)
    assert is_defined(proxmox)
    with proxmox.fault(request="DELETE /storage", effect="lose-reply", times=1):
        acme.storage().delete(ignore_progress)
    assert not is_defined(proxmox)


def test_a_storage_that_is_accepted_but_not_shown_is_named(proxmox, acme):
    with (
        proxmox.fault(request="POST /storage$", effect="ignore"),
        pytest.raises(TenantryError, match="Proxmox accepted storage tenantry-acme, but does not show it"),
    ):
        acme.storage().create(ignore_progress)


def test_a_storage_that_is_hidden_is_not_taken_for_gone(live, acme):
    live.admin("PUT", "/access/acl", path=PATH, roles="NoAccess", users=live.user)
    with pytest.raises(TenantryError, match=rf"lacks Datastore\.Allocate on {PATH}"):
        acme.storage().read()


def test_a_strangers_storage_of_the_same_name_is_left_alone(proxmox, acme):
    proxmox.admin("POST", "/storage", storage=STORAGE, type="dir", path="/srv/theirs")
    with pytest.raises(TenantryError, match="exists, but not over"):
        acme.storage().create(ignore_progress)
    acme.storage().delete(ignore_progress)
    assert proxmox.admin("GET", PATH)["path"] == "/srv/theirs"


def test_a_backing_store_that_does_not_exist_is_named_and_leaves_no_definition(proxmox, acme):
    storage = acme.storage(definition={"type": "zfspool", "pool": "tank/acme"}, hosts=["pve1", "pve2"])
    with pytest.raises(TenantryError, match="is not usable on pve1, pve2"):
        storage.create(ignore_progress)
    assert not is_defined(proxmox)


def test_a_predecessors_volumes_are_refused_unless_they_are_handed_over(proxmox, acme):
    leave_a_volume(proxmox, "pve3")
    with pytest.raises(TenantryError, match=r"(?s)a predecessor's volumes.*vm-9999-pvc-old"):
        acme.storage().create(ignore_progress)
    assert not is_defined(proxmox)
    acme.storage(adopts_volumes=True).create(ignore_progress)
    assert proxmox.volumes(STORAGE) == [f"{STORAGE}:9999/vm-9999-pvc-old.raw"]


def test_the_tenants_own_volumes_come_back_with_a_definition_that_was_lost(proxmox, acme):
    leave_a_volume(proxmox, "pve3")
    acme.storage(owns_volumes=True).create(ignore_progress)
    assert len(proxmox.volumes(STORAGE)) == 1


def test_a_predecessors_volumes_on_a_host_that_was_down_stay_out_of_reach(proxmox, acme):
    leave_a_volume(proxmox, "pve3")
    said = []
    with proxmox.fault(host="pve3"):
        made = acme.storage(hosts=["pve1"]).create(said.append)
    assert "It stays off on pve3" in said[0]
    assert proxmox.admin("GET", PATH)["nodes"] == "pve1,pve2"
    with pytest.raises(TenantryError, match="vm-9999-pvc-old"):
        acme.storage(hosts=["pve1", "pve2", "pve3"], owns_volumes=True).update(made, ignore_progress)
    assert proxmox.admin("GET", PATH)["nodes"] == "pve1,pve2"
    made.delete(ignore_progress)
    assert not is_defined(proxmox)


def test_a_host_that_was_down_gets_the_storage_once_it_is_seen_to_be_empty(proxmox, acme):
    with proxmox.fault(host="pve3"):
        made = acme.storage(hosts=["pve1"]).create(ignore_progress)
    proxmox.add_volume(STORAGE, "pve1", "pvc-own")
    grown = acme.storage(hosts=["pve1", "pve3"], owns_volumes=True).update(made, ignore_progress)
    assert grown.unseen_hosts == []
    assert "nodes" not in proxmox.admin("GET", PATH)


def test_a_change_by_hand_is_read_and_put_right(live, acme):
    live.admin("PUT", PATH, shared=1)
    wanted = acme.storage(owns_volumes=True)
    found = wanted.read()
    assert found.definition["shared"] == "1"
    wanted.update(found, ignore_progress)
    assert wanted.read() == wanted


def test_another_backing_store_keeps_the_controllers_rights(live, acme):
    def rights():
        return {
            (row["ugid"], row["roleid"]) for row in live.admin("GET", "/access/acl") if row["path"] == PATH
        }

    before = rights()
    acme.storage(definition={"type": "dir", "path": "/srv/other"}).update(acme.storage(), ignore_progress)
    assert live.admin("GET", PATH)["path"] == "/srv/other"
    assert rights() == before != set()


def test_delete_names_the_volumes_and_keeps_them(live, acme):
    volume, said = live.add_volume(STORAGE, "pve2", "pvc-data"), []
    for _ in range(2):
        acme.storage().delete(said.append)
    (warning,) = said
    assert "vm-9999-pvc-data.raw (1Gi) on pve2" in warning
    assert not is_defined(live)
    acme.storage(owns_volumes=True).create(ignore_progress)
    assert live.volumes(STORAGE) == [volume]


ZFS = {"type": "zfspool", "pool": "tank/acme"}


def make_dataset(site, *hosts):
    for host in hosts:
        site.datacenter.stores.datasets[host] |= {"tank", "tank/acme"}


def nodes(site):
    return site.admin("GET", PATH).get("nodes")


def test_a_zfs_storage_is_defined_only_for_the_hosts_with_its_dataset(proxmox, acme):
    make_dataset(proxmox, "pve2")
    made = acme.storage(definition=ZFS, hosts=["pve2"]).create(ignore_progress)
    assert nodes(proxmox) == "pve2"
    make_dataset(proxmox, "pve3")
    acme.storage(definition=ZFS, hosts=["pve2", "pve3"], owns_volumes=True).update(made, ignore_progress)
    assert nodes(proxmox) == "pve2,pve3"


def test_a_zfs_host_that_is_down_or_cannot_list_its_datasets_keeps_the_storage(proxmox, acme):
    make_dataset(proxmox, "pve1", "pve2", "pve3")
    made = acme.storage(definition=ZFS, hosts=["pve1"]).create(ignore_progress)
    with proxmox.fault(host="pve3"), proxmox.fault(request="pve2/scan/zfs"):
        acme.storage(definition=ZFS, hosts=["pve1"], owns_volumes=True).update(made, ignore_progress)
    assert nodes(proxmox) == "pve1,pve2,pve3"


def test_a_zfs_host_that_was_down_is_checked_for_a_predecessors_volumes(proxmox, acme):
    make_dataset(proxmox, "pve1", "pve3")
    proxmox.admin("POST", "/storage", storage="old", **ZFS)
    proxmox.add_volume("old", "pve3", "pvc-old")
    proxmox.admin("DELETE", "/storage/old")
    with proxmox.fault(host="pve3"):
        made = acme.storage(definition=ZFS, hosts=["pve1"]).create(ignore_progress)
    with pytest.raises(TenantryError, match="vm-9999-pvc-old"):
        acme.storage(definition=ZFS, hosts=["pve1", "pve3"], owns_volumes=True).update(made, ignore_progress)
    assert nodes(proxmox) == "pve1"


@pytest.mark.parametrize("hosts", [(), ("pve2",)])
def test_kept_volumes_are_listed_although_the_apis_host_lacks_the_zpool(proxmox, hosts):
    proxmox.configure(volumes={"type": "zfspool", "pool": "tank/{tenant}"})
    proxmox.write_tenant("acme", id=1)
    make_dataset(proxmox, *hosts)
    for host in hosts:
        proxmox.admin("POST", "/storage", storage="old", nodes=host, **ZFS)
        proxmox.add_volume("old", host, "pvc-old")
        proxmox.admin("DELETE", "/storage/old")
    assert len(proxmox.kind.kept_volumes(proxmox.tenant("acme"), None, delete=False)) == len(hosts)
    assert not is_defined(proxmox)


@pytest.mark.parametrize(
    "definition", [ZFS, {"type": "dir", "path": "/srv/tenants/acme"}], ids=["zfs", "dir"]
)
def test_an_admins_list_of_hosts_is_kept_and_a_vm_beyond_it_is_refused(proxmox, acme, definition):
    def on(*hosts):
        return acme.storage(definition=definition, hosts=list(hosts), owns_volumes=True)

    make_dataset(proxmox, "pve1", "pve2", "pve3")
    made = on("pve1").create(ignore_progress)
    proxmox.as_root(f"pvesm set {STORAGE} --nodes pve2,pve1")
    with proxmox.no_writes():
        made = on("pve1", "pve2").update(made, ignore_progress)
        with pytest.raises(TenantryError, match="not enabled on pve3") as refused:
            on("pve1", "pve2", "pve3").update(made, ignore_progress)
    proxmox.as_root(commands_in(str(refused.value)))
    on("pve1", "pve2", "pve3").update(made, ignore_progress)


def test_an_admin_may_take_the_storage_off_a_host_that_has_a_vm(proxmox, acme):
    made = acme.storage(hosts=["pve1", "pve2"]).create(ignore_progress)
    proxmox.as_root(f"pvesm set {STORAGE} --nodes pve2,pve3")
    acme.storage(hosts=["pve1", "pve2", "pve3"], owns_volumes=True).update(made, ignore_progress)
    assert nodes(proxmox) == "pve2,pve3"


def test_the_list_that_the_last_release_wrote_is_not_taken_for_an_admins(proxmox, acme):
    with proxmox.fault(host="pve3"):
        made = acme.storage(hosts=["pve1"]).create(ignore_progress).with_fields(enabled_on=[])
    acme.storage(hosts=["pve1", "pve3"], owns_volumes=True).update(made, ignore_progress)
    assert nodes(proxmox) is None


def zfs_on(acme, *hosts, owns_volumes=True):
    return acme.storage(definition=ZFS, hosts=list(hosts), owns_volumes=owns_volumes)


def leave_a_zfs_volume(site, host):
    site.admin("POST", "/storage", storage="old", nodes=host, **ZFS)
    site.add_volume("old", host, "pvc-old")
    site.admin("DELETE", "/storage/old")


def test_a_lost_zfs_storage_comes_back_on_a_vms_host_that_is_down(proxmox, acme):
    make_dataset(proxmox, "pve1", "pve3")
    with proxmox.fault(host="pve3"):
        zfs_on(acme, "pve1", "pve3").create(ignore_progress)
    assert nodes(proxmox) == "pve1,pve3"


def test_a_zfs_host_that_gets_a_vm_gets_the_storage_although_its_scan_fails(proxmox, acme):
    make_dataset(proxmox, "pve1")
    made = zfs_on(acme, "pve1").create(ignore_progress)
    make_dataset(proxmox, "pve3")
    with proxmox.fault(request="pve[23]/scan/zfs"):
        zfs_on(acme, "pve1", "pve3").update(made, ignore_progress)
    assert nodes(proxmox) == "pve1,pve3"


@pytest.mark.parametrize("fault", [{"host": "pve3"}, {"request": "pve3/scan/zfs"}], ids=["down", "no-scan"])
def test_the_last_releases_zfs_storage_loses_only_the_hosts_that_lack_its_dataset(proxmox, acme, fault):
    make_dataset(proxmox, "pve1", "pve3")
    proxmox.admin("POST", "/storage", storage=STORAGE, content="images", **ZFS)
    with proxmox.fault(**fault):
        zfs_on(acme, "pve1").update(zfs_on(acme, "pve1", "pve2"), ignore_progress)
    assert nodes(proxmox) == "pve1,pve3"


def test_a_zfs_host_that_fails_is_checked_for_a_predecessors_volumes_later(proxmox, acme):
    make_dataset(proxmox, "pve1", "pve3")
    leave_a_zfs_volume(proxmox, "pve3")
    proxmox.datacenter.stores.datasets["pve3"].clear()
    said = []
    with proxmox.fault(request="pve3/scan/zfs"):
        made = zfs_on(acme, "pve1", owns_volumes=False).create(said.append)
        made = zfs_on(acme, "pve1").update(made, ignore_progress)
    make_dataset(proxmox, "pve3")
    with pytest.raises(TenantryError, match="vm-9999-pvc-old"):
        zfs_on(acme, "pve1", "pve3").update(made, ignore_progress)
    assert nodes(proxmox) == "pve1"
    assert "It stays off on pve3," in said[0]


def test_a_failed_scan_hides_no_predecessors_volume(proxmox, acme):
    make_dataset(proxmox, "pve1", "pve3")
    leave_a_zfs_volume(proxmox, "pve3")
    with proxmox.fault(request="pve3/scan/zfs"), pytest.raises(TenantryError, match="vm-9999-pvc-old"):
        zfs_on(acme, "pve1", owns_volumes=False).create(ignore_progress)


def test_a_host_that_cannot_list_its_datasets_is_not_taken_to_hold_no_volumes(proxmox):
    proxmox.configure(volumes={"type": "zfspool", "pool": "tank/{tenant}"})
    proxmox.write_tenant("acme", id=1)
    make_dataset(proxmox, "pve1", "pve3")
    with proxmox.fault(request="pve3/scan/zfs"), pytest.raises(TenantryError, match="pve3 may hold more"):
        proxmox.kind.kept_volumes(proxmox.tenant("acme"), None, delete=True)
    assert not is_defined(proxmox)


def test_a_host_without_the_zfs_program_holds_no_volumes(proxmox):
    proxmox.configure(volumes={"type": "zfspool", "pool": "tank/{tenant}"})
    proxmox.write_tenant("acme", id=1)
    make_dataset(proxmox, "pve1")
    command = "zfs list -t filesystem -Hp -o name,avail,used"
    missing = f"command '{command}' failed: open3: exec of {command} failed: No such file or directory"
    with proxmox.fault(request="pve3/scan/zfs", message=missing):
        assert proxmox.kind.kept_volumes(proxmox.tenant("acme"), None, delete=True) == []


def test_the_list_of_a_killed_create_is_not_taken_for_an_admins(proxmox, acme):
    make_dataset(proxmox, "pve1", "pve2", "pve3")
    zfs_on(acme, "pve1", owns_volumes=False).create(ignore_progress)
    with proxmox.fault(host="pve3"):
        made = zfs_on(acme, "pve1", owns_volumes=False).create(ignore_progress)
    assert nodes(proxmox) == "pve1,pve2"
    zfs_on(acme, "pve1", "pve3").update(made, ignore_progress)
    assert nodes(proxmox) == "pve1,pve2,pve3"


@pytest.mark.parametrize("killed", ["create", "update"])
def test_a_dataset_may_be_made_between_a_killed_run_and_the_next(proxmox, acme, killed):
    def run(*hosts):
        storage = zfs_on(acme, *hosts)
        return (
            storage.create(ignore_progress) if killed == "create" else storage.update(made, ignore_progress)
        )

    make_dataset(proxmox, "pve1")
    made = zfs_on(acme, "pve1").create(ignore_progress)
    make_dataset(proxmox, "pve2")
    run("pve1", "pve2")
    make_dataset(proxmox, "pve3")
    run("pve1", "pve2", "pve3")
    assert nodes(proxmox) == "pve1,pve2,pve3"


@pytest.mark.parametrize("was_down", [False, True])
def test_an_admins_list_of_every_host_is_kept(proxmox, acme, was_down):
    with proxmox.fault(host="pve3") if was_down else nullcontext():
        made = acme.storage(hosts=["pve1"]).create(ignore_progress)
    proxmox.as_root(f"pvesm set {STORAGE} --nodes pve1,pve2,pve3")
    with proxmox.no_writes():
        for hosts in (["pve1", "pve2"], ["pve1", "pve2", "pve3"]):
            made = acme.storage(hosts=hosts, owns_volumes=True).update(made, ignore_progress)
