"""The aggregated API subresources.kubevirt.io. The real API server applies RBAC before it calls."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

from aiohttp import web

from tenantry.sandbox.kubernetes.client import Json, KubernetesError
from tenantry.sandbox.sites.kubevirt.admission import disks, machines
from tenantry.sandbox.sites.kubevirt.api import statuses
from tenantry.sandbox.sites.kubevirt.host_cluster import HostCluster
from tenantry.sandbox.sites.kubevirt.objects import (
    SUBRESOURCES,
    VM,
    VMI,
    at,
    claim_name_of,
    has_ended,
    is_hotpluggable,
    place_of,
    run_strategy_of,
    uid_of,
)
from tenantry.sandbox.sites.kubevirt.operators.template_changes import with_volume_request

_ROOT = f"/apis/{SUBRESOURCES}/v1"
_START = {"action": "Start"}


def add_routes(app: web.Application, cluster: HostCluster) -> None:
    async def discover(_: web.Request) -> web.Response:
        names = ["expand-vm-spec", *(f"{VM.plural}/{action}" for action in _ACTIONS)]
        resources = [{"name": name, "namespaced": True, "kind": "", "verbs": None} for name in names]
        listing = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": f"{SUBRESOURCES}/v1"}
        return web.json_response({**listing, "resources": resources})

    async def act(request: web.Request) -> web.Response:
        place = request.match_info["namespace"], request.match_info["name"]
        try:
            options = await request.json() if await request.read() else {}
            vm, vmi = await cluster.client.get(VM.path(*place)), await cluster.client.find(VMI.path(*place))
            await _ACTIONS[request.match_info["action"]](cluster, vm, vmi, options)
        except ValueError as error:
            return statuses.failure(
                HTTPStatus.BAD_REQUEST, f"Can not unmarshal Request body to struct: {error}"
            )
        except KubernetesError as error:
            return statuses.failure(error.status or HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        return web.Response(status=HTTPStatus.ACCEPTED)

    app.router.add_get(_ROOT, discover)
    app.router.add_put(
        f"{_ROOT}/namespaces/{{namespace}}/{VM.plural}/{{name}}/{{action:{'|'.join(_ACTIONS)}}}", act
    )


async def _start(cluster: HostCluster, vm: Json, vmi: Json | None, _: Json) -> None:
    strategy = run_strategy_of(vm)
    if vmi and not has_ended(vmi):
        raise _conflict(vm, "VM is already running")
    if strategy in ("Always", "Once"):
        raise _conflict(vm, f"{strategy} does not support manual start requests")
    if strategy == "Halted":
        await _set_running(cluster, vm, running=True)
    else:
        await _request_changes(cluster, vm, [_stop_of(vmi), _START] if vmi else [_START])


async def _stop(cluster: HostCluster, vm: Json, vmi: Json | None, _: Json) -> None:
    strategy = run_strategy_of(vm)
    if strategy in ("Always", "Once"):
        await _set_running(cluster, vm, running=False)
    elif not vmi or has_ended(vmi):
        raise _conflict(vm, "VM is not running")
    elif strategy == "Halted":
        raise _conflict(vm, "Halted only supports manual stop requests with a shorter graceperiod")
    else:
        await _request_changes(cluster, vm, [_stop_of(vmi)])


async def _restart(cluster: HostCluster, vm: Json, vmi: Json | None, _: Json) -> None:
    if (strategy := run_strategy_of(vm)) in ("Halted", "Once"):
        raise _conflict(vm, f"RunStategy {strategy} does not support manual restart requests")
    if vmi is None:
        raise _conflict(vm, "VM is not running: Halted")
    await _request_changes(cluster, vm, [_stop_of(vmi), _START])


async def _add_volume(cluster: HostCluster, vm: Json, _: Json | None, options: Json) -> None:
    _require(cluster, options, "name", "disk", "volumeSource")
    name, spec = options["name"], vm["spec"]["template"]["spec"]
    source = {kind: {**each, "hotpluggable": True} for kind, each in options["volumeSource"].items()}
    for volume in spec.get("volumes", ()):
        if volume["name"] == name or claim_name_of(volume) == claim_name_of(source):
            raise _conflict(vm, f"Unable to add volume [{name}] because it already exists")
    disk = {**options["disk"], "name": name}
    request = {"addVolumeOptions": {"name": name, "disk": disk, "volumeSource": source}}
    result = with_volume_request(spec, request)
    if causes := [
        *disks.check_hotplug(disk),
        *machines.check_spec("spec.template.spec", result, cluster.feature_gates),
    ]:
        raise KubernetesError(", ".join(causes), HTTPStatus.UNPROCESSABLE_ENTITY)
    await _request_volume(cluster, vm, request)


async def _remove_volume(cluster: HostCluster, vm: Json, _: Json | None, options: Json) -> None:
    _require(cluster, options, "name")
    name = options["name"]
    volume = next((each for each in at(vm, "spec.template.spec.volumes", ()) if each["name"] == name), None)
    if not (volume and is_hotpluggable(volume)):
        reason = "it is not hotpluggable" if volume else "it does not exist"
        raise _conflict(vm, f"Unable to remove volume [{name}] because {reason}")
    await _request_volume(cluster, vm, {"removeVolumeOptions": {"name": name}})


def _require(cluster: HostCluster, options: Json, *fields: str) -> None:
    if "HotplugVolumes" not in cluster.feature_gates:
        raise KubernetesError(
            "Enable the HotplugVolumes feature gate to use this API.", HTTPStatus.BAD_REQUEST
        )
    for field in fields:
        if not options.get(field):
            raise KubernetesError(f"the options require {field} to be set", HTTPStatus.BAD_REQUEST)


def _stop_of(vmi: Json) -> Json:
    return {"action": "Stop", "uid": uid_of(vmi)}


async def _set_running(cluster: HostCluster, vm: Json, *, running: bool) -> None:
    spec = (
        {"running": running}
        if "running" in vm["spec"]
        else {"runStrategy": "Always" if running else "Halted"}
    )
    await cluster.client.patch(VM.path(*place_of(vm)), {"spec": spec})


async def _request_changes(cluster: HostCluster, vm: Json, requests: list[Json]) -> None:
    if at(vm, "status.stateChangeRequests") and requests[-1] == _START:
        raise _conflict(vm, "unable to complete request: stop/start already underway")
    await cluster.client.patch(
        f"{VM.path(*place_of(vm))}/status", {"status": {"stateChangeRequests": requests}}
    )


async def _request_volume(cluster: HostCluster, vm: Json, request: Json) -> None:
    """Like upstream's, it fails if the list has changed since it was read."""
    pending = at(vm, "status.volumeRequests")
    if request in (pending or ()):
        raise _conflict(vm, "the volume request already exists and is still being processed")
    path = "/status/volumeRequests"
    operations = [
        {"op": "test", "path": path, "value": pending},
        {"op": "add", "path": path, "value": [*(pending or ()), request]},
    ]
    await cluster.client.patch(f"{VM.path(*place_of(vm))}/status", operations, "json")


def _conflict(vm: Json, reason: str) -> KubernetesError:
    subject = f'virtualmachine.kubevirt.io "{vm["metadata"]["name"]}"'
    return KubernetesError(f"Operation cannot be fulfilled on {subject}: {reason}", HTTPStatus.CONFLICT)


_ACTIONS: dict[str, Callable[[HostCluster, Json, Json | None, Json], Awaitable[None]]] = {
    "start": _start,
    "stop": _stop,
    "restart": _restart,
    "addvolume": _add_volume,
    "removevolume": _remove_volume,
}
