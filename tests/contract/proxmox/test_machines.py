"""A tenant's VMs are stopped, started, resized and deleted, but only those in its pool that bear its mark."""

from dataclasses import replace

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.values import GIB
from tenantry.sites.proxmox.api import power
from tenantry.sites.proxmox.api.client import Proxmox
from tests.support.proxmox_tenant import ignore_progress

VM = "101010"


@pytest.fixture
def machines(live):
    return live.kind.machines(live.tenant("acme"))


@pytest.fixture
def size(live):
    return live.created["acme"].plan.vms[1].machine.size


@pytest.fixture
def path(live):
    return live.vms("acme")["acme-general-1"]["path"]


def simulated(site):
    return site.datacenter.vms[int(VM)]


def test_a_vm_is_stopped_and_started_and_one_that_runs_is_left_alone(live, machines):
    assert machines.handle_of("acme-general-1") == VM
    machines.stop(VM)
    assert not simulated(live).running
    machines.start(VM)
    with live.no_writes():
        machines.start(VM)
    assert (simulated(live).running, simulated(live).boots) == (True, 2)


def test_a_description_leaves_out_the_tasks_of_a_former_vm_with_its_vmid(live, machines, monkeypatch):
    history = [("qmcreate", 1), ("qmdestroy", 2), ("qmcreate", 3), ("qmstart", 4)]
    rows = [{"id": VM, "type": kind, "starttime": started} for kind, started in history]
    get = Proxmox.get
    monkeypatch.setattr(
        Proxmox,
        "get",
        lambda api, path, **query: rows if path == "/cluster/tasks" else get(api, path, **query),
    )
    assert machines.describe(VM)["tasks"] == rows[2:]


def test_a_start_whose_reply_was_lost_boots_the_vm_once(live, machines):
    machines.stop(VM)
    with live.fault(request="POST .*/status/start", effect="lose-reply", times=1):
        machines.start(VM)
    assert (simulated(live).running, simulated(live).boots) == (True, 2)


def test_a_failed_task_and_a_host_that_is_down_are_errors(live, machines, path):
    with (
        live.fault(task="qmshutdown", message="locked"),
        pytest.raises(TenantryError, match="shut down VM 101010: locked"),
    ):
        machines.stop(VM)
    machines.stop(VM)
    with (
        live.fault(task="qmstart", message="no memory"),
        pytest.raises(TenantryError, match="start VM 101010: no memory"),
    ):
        machines.start(VM)
    with live.fault(host=path.split("/")[2]), pytest.raises(TenantryError, match="No route to host"):
        machines.start(VM)


def test_a_disk_grows_only_just_before_a_start(live, machines, size):
    larger = replace(size, disk=size.disk + 10 * GIB)
    assert not machines.needs_resize(VM, size)
    assert machines.needs_resize(VM, larger)
    with live.no_writes():
        machines.start(VM, larger)
    machines.stop(VM)
    machines.start(VM, larger)
    assert simulated(live).drives["scsi0"]["size"] == f"{larger.disk // GIB}G"
    assert not machines.needs_resize(VM, larger)


@pytest.mark.parametrize(
    ("option", "is_awaited"), [({"cores": 8}, True), ({"memory": 9000}, True), ({"keyboard": "de"}, False)]
)
def test_only_a_pending_change_of_size_calls_for_a_restart(live, machines, size, path, option, is_awaited):
    live.admin("PUT", f"{path}/config", **option)
    assert simulated(live).pending
    assert machines.needs_resize(VM, size) == is_awaited


def test_a_deleted_vm_leaves_its_volumes(live, machines, path):
    volume = live.add_volume("tenantry-acme", path.split("/")[2], "pvc-data", owner=101999)
    live.admin("PUT", f"{path}/config", scsi1=volume)
    machines.delete(VM, ignore_progress)
    assert live.vms("acme").keys() == {"acme-cp-1"}
    assert live.volumes("tenantry-acme") == [volume]


def test_a_delete_that_is_refused_is_an_error(live, machines):
    with (
        live.fault(request="DELETE .*/qemu/", status=403),
        pytest.raises(TenantryError, match="does not let"),
    ):
        machines.delete(VM, ignore_progress)


def test_a_delete_whose_reply_was_lost_succeeds(live, machines):
    with live.fault(request="DELETE .*/qemu/", effect="lose-reply", times=1):
        machines.delete(VM, ignore_progress)
    assert live.vms("acme").keys() == {"acme-cp-1"}


@pytest.mark.parametrize(
    ("handle", "script"),
    [
        ("102003", ""),
        ("102003", "pveum pool modify tenantry/acme --vms 102003 --allow-move 1"),
        (VM, "pveum pool modify tenantry/globex --vms 101010 --allow-move 1"),
        (VM, "pvesh set {path}/config --description mine"),
    ],
    ids=["a neighbour's", "a neighbour's in the pool", "outside the pool", "unmarked"],
)
def test_a_vm_that_may_be_anothers_is_never_touched(live, machines, path, handle, script):
    live.as_root(script.format(path=path))
    for operation in (machines.stop, machines.start, lambda handle: machines.delete(handle, ignore_progress)):
        with live.no_writes(), pytest.raises(TenantryError, match="is not in the pool, or lacks the mark"):
            operation(handle)


def test_the_bootstrap_is_recorded_once_and_read_back(live):
    live.read_without_http()
    cluster = live.plan("acme").cluster
    assert cluster.never_bootstrapped
    machines = live.kind.machines_at("acme", cluster.connection)
    with (
        live.fault(request="PUT /pools", effect="ignore"),
        pytest.raises(TenantryError, match="does not show it"),
    ):
        machines.mark_bootstrapped()
    machines.mark_bootstrapped()
    with live.no_writes():
        machines.mark_bootstrapped()
    assert not live.plan("acme").cluster.never_bootstrapped


@pytest.fixture
def under_ha(live):
    live.admin("POST", "/cluster/ha/resources", sid=f"vm:{VM}")


def test_a_vm_that_ha_manages_is_off_for_its_resize_and_runs_afterwards(live, machines, size, path, under_ha):
    larger = replace(size, disk=size.disk + 10 * GIB)
    live.admin("PUT", f"{path}/config", cores=8)
    machines.stop(VM)
    assert not simulated(live).running
    machines.start(VM, larger)
    assert simulated(live).running
    assert not machines.needs_resize(VM, larger)
    machines.power_off(VM)
    assert not simulated(live).running


def test_a_vm_that_ha_manages_is_deleted_with_its_ha_resource(live, machines, under_ha):
    machines.delete(VM, ignore_progress)
    assert live.vms("acme").keys() == {"acme-cp-1"}
    assert live.datacenter.ha == {}


def test_a_request_that_ha_never_carries_out_is_an_error(live, machines, under_ha, monkeypatch):
    monkeypatch.setattr(power, "_HA_SECONDS", 0)
    with (
        live.fault(task="qmstop", effect="ignore"),
        pytest.raises(
            TenantryError, match=r"(?s)HA did not stop VM 101010.*running, and HA calls it started"
        ),
    ):
        machines.power_off(VM)


DISABLE = f"ha-manager set vm:{VM} --state disabled"


def test_a_vm_that_ha_gave_up_starting_is_named_at_once_and_can_be_deleted(
    live, machines, under_ha, monkeypatch
):
    monkeypatch.setattr(power, "_HA_SECONDS", 5)
    machines.stop(VM)
    simulated(live).config["net0"] = "virtio,bridge=vmbr7"
    # HA gives up during the first attempt, and refuses the second.
    for _ in range(2):
        with pytest.raises(TenantryError, match=DISABLE):
            machines.start(VM)
    machines.power_off(VM)
    machines.delete(VM, ignore_progress)
    assert live.vms("acme").keys() == {"acme-cp-1"}
    assert live.datacenter.ha == {}


def test_a_vm_that_runs_in_the_ha_state_error_is_not_taken_for_stopped(live, machines, under_ha):
    live.datacenter.ha[int(VM)] = "error"
    with pytest.raises(TenantryError, match=DISABLE):
        machines.power_off(VM)
    assert simulated(live).running
