import pytest

from tenantry.sandbox.sites.kubevirt.objects import VMI
from tenantry.sandbox.sites.kubevirt.operators import vm_status
from tests.support.kubevirt_objects import edited, virtual_machine

VM = edited(virtual_machine("one"), {"metadata.generation": 1})
LEAVING = {"metadata.deletionTimestamp": "2026-01-01T00:00:00Z"}
START, STOP = {"action": "Start"}, {"action": "Stop", "uid": "first"}


def instance(*phases, uid="first", **condition):
    status = {
        "phase": phases[-1],
        "phaseTransitionTimestamps": [{"phase": each} for each in phases],
        "conditions": [condition] if condition else [],
    }
    return {**VMI.new("vms", "one", uid=uid, annotations={vm_status.GENERATION: "1"}), "status": status}


def disk(phase, **condition):
    return {"status": {"phase": phase, "conditions": [condition] if condition else []}}


def after(vm, vmi, volumes=()):
    return {**vm, "status": vm_status.status_of(vm, vmi, volumes, "", "")}


@pytest.mark.parametrize(
    ("vm", "vmi", "volumes", "word"),
    [
        (VM, None, [], "Stopped"),
        (VM, None, [disk("ImportScheduled")], "Provisioning"),
        (VM, None, [disk("ImportInProgress", type="Running", reason="Error")], "DataVolumeError"),
        (VM, instance("Pending"), [disk("PendingPopulation")], "WaitingForVolumeBinding"),
        (VM, instance("Pending"), [], "Starting"),
        (VM, instance("Scheduling", type="PodScheduled", reason="Unschedulable"), [], "ErrorUnschedulable"),
        (VM, instance("Running"), [], "Running"),
        (VM, edited(instance("Running"), LEAVING), [], "Stopping"),
        (VM, instance("Running", "Failed"), [], "Stopped"),
        (VM, instance("Scheduling", "Failed"), [], "CrashLoopBackOff"),
        (edited(VM, LEAVING), instance("Running"), [], "Terminating"),
    ],
)
def test_a_vm_is_summed_up_in_one_word(vm, vmi, volumes, word):
    assert after(vm, vmi, volumes)["status"]["printableStatus"] == word


def test_each_vmi_that_never_ran_counts_once_until_one_runs():
    failed_once = after(after(VM, instance("Failed")), instance("Failed"))
    failed_twice = after(after(failed_once, None), instance("Failed", uid="second"))

    counts = [each["status"]["startFailure"]["consecutiveFailCount"] for each in (failed_once, failed_twice)]
    assert counts == [1, 2]
    assert vm_status.is_backing_off(failed_twice)
    assert not vm_status.is_backing_off(after(failed_twice, instance("Running", uid="third")))


@pytest.mark.parametrize(
    ("requests", "vmi", "left"),
    [
        ([STOP, START], instance("Running"), [STOP, START]),
        ([STOP, START], None, [START]),
        ([START], instance("Running", "Failed"), [START]),
        ([START], instance("Pending", uid="second"), None),
    ],
)
def test_a_request_to_stop_or_start_stays_until_it_is_met(requests, vmi, left):
    asked = edited(VM, {"status.stateChangeRequests": requests})
    assert after(asked, vmi)["status"].get("stateChangeRequests") == left
