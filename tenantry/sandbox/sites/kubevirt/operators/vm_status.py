"""The status of a VirtualMachine, from its VMI and its DataVolumes."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.sites.kubevirt.objects import (
    at,
    condition,
    condition_of,
    has_ended,
    holds,
    is_leaving,
    run_strategy_of,
    uid_of,
)
from tenantry.sandbox.sites.kubevirt.operators import data_volumes

GENERATION = "kubevirt.io/vm-generation"

_RESTARTING = "Always", "RerunOnFailure", "Once"
_LONGEST_BACK_OFF_SECONDS = 300
_NO_VMI = "VMINotExists", "VMI does not exist"


def status_of(vm: Json, vmi: Json | None, volumes: Sequence[Json], failure: str, restart_reason: str) -> Json:
    """`volumes` are the VM's DataVolumes. Like upstream's, the status has no field that is false or empty."""
    before, ready = vm.get("status", {}), condition_of(vmi, "Ready")
    missing = ("VMIConditionMissing", "VMI is missing the Ready condition") if vmi else _NO_VMI
    conditions = [ready or condition(vm, "Ready", False, *missing)]
    conditions += [each for each in at(vmi, "status.conditions", ()) if each["type"] != "Ready"]
    if failure:
        conditions.append(condition(vm, "Failure", True, "FailedCreate", failure))
    if restart_reason:
        conditions.append(condition(vm, "RestartRequired", True, message=restart_reason))
    status = {
        **before,
        "created": bool(vmi),
        "ready": holds(vmi, "Ready"),
        "conditions": conditions,
        "runStrategy": (vmi or before.get("runStrategy")) and run_strategy_of(vm),
        "stateChangeRequests": _open_requests(before.get("stateChangeRequests", []), vmi),
        "startFailure": _start_failure(vm, vmi),
    }
    if vmi:
        status["observedGeneration"] = int(vmi["metadata"]["annotations"][GENERATION])
        status["desiredGeneration"] = vm["metadata"]["generation"]
    status["printableStatus"] = _in_a_word(vm, vmi, volumes, bool(status["startFailure"]))
    return {key: value for key, value in status.items() if value}


def is_backing_off(vm: Json) -> bool:
    until = at(vm, "status.startFailure.retryAfterTimestamp")
    return bool(until) and datetime.now(UTC) < datetime.fromisoformat(until)


def _open_requests(requests: list[Json], vmi: Json | None) -> list[Json]:
    match requests:
        case [{"action": "Stop", "uid": uid}, *rest] if not vmi or uid != uid_of(vmi):
            return rest
        case [{"action": "Start"}, *rest] if vmi and not (is_leaving(vmi) or has_ended(vmi)):
            return rest
    return requests


def _start_failure(vm: Json, vmi: Json | None) -> Json | None:
    """Counts the VMIs that ended without ever running."""
    before: Json | None = at(vm, "status.startFailure")
    has_run = any(each["phase"] == "Running" for each in at(vmi, "status.phaseTransitionTimestamps", ()))
    if has_run or run_strategy_of(vm) not in _RESTARTING:
        return None
    if not (vmi and has_ended(vmi)) or at(before, "lastFailedVMIUID") == uid_of(vmi):
        return before
    count = at(before, "consecutiveFailCount", 0) + 1
    retry = datetime.now(UTC) + timedelta(seconds=min(10 * count**2, _LONGEST_BACK_OFF_SECONDS))
    return {
        "consecutiveFailCount": count,
        "lastFailedVMIUID": uid_of(vmi),
        "retryAfterTimestamp": retry.strftime("%Y-%m-%dT%H:%M:%SZ"),
    }


def _in_a_word(vm: Json, vmi: Json | None, volumes: Sequence[Json], has_failed_to_start: bool) -> str:
    """The first that applies counts. So a VM whose pod a quota refuses is Starting for ever."""
    is_live = bool(vmi and not has_ended(vmi))
    applies = {
        "Terminating": is_leaving(vm),
        "Stopping": is_live and vmi and is_leaving(vmi),
        "Running": at(vmi, "status.phase") == "Running",
        "ErrorPvcNotFound": condition_of(vmi, "Synchronized").get("reason") == "FailedPvcNotFound",
        "DataVolumeError": any(condition_of(each, "Running").get("reason") == "Error" for each in volumes),
        "ErrorUnschedulable": condition_of(vmi, "PodScheduled").get("reason") == "Unschedulable",
        "Provisioning": not all(map(data_volumes.is_usable, volumes)),
        "WaitingForVolumeBinding": is_live and not all(holds(each, "Bound") for each in volumes),
        "Starting": is_live,
        "CrashLoopBackOff": has_failed_to_start,
    }
    return next((word for word, is_so in applies.items() if is_so), "Stopped")
