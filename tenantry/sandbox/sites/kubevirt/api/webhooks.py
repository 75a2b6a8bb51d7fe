"""The admission webhooks of virt-api and CDI, which the real API server calls."""

import asyncio
import base64
import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from aiohttp import web

from tenantry.sandbox.faults import Faults
from tenantry.sandbox.kubernetes.client import Json, now
from tenantry.sandbox.sites.kubevirt.admission import data_volumes, defaults, machines
from tenantry.sandbox.sites.kubevirt.host_cluster import HostCluster
from tenantry.sandbox.sites.kubevirt.objects import (
    CLAIM,
    DATA_VOLUME,
    VM,
    VMI,
    Kind,
    at,
    is_leaving,
    place_of,
)
from tenantry.sandbox.sites.kubevirt.operators import vmis


class Webhook(NamedTuple):
    name: str
    kind: Kind
    # Takes the cluster and the request of an AdmissionReview, and returns fields of the response.
    answer: Callable[[HostCluster, Json], Json]

    @property
    def is_mutating(self) -> bool:
        return "mutator" in self.name


def refusal(causes: Iterable[str]) -> Json | None:
    """Returns the Status of a request that has causes against it."""
    message = ", ".join(causes)
    return {"code": 422, "reason": "Invalid", "message": message} if message else None


def add_routes(app: web.Application, cluster: HostCluster, faults: Faults) -> None:
    async def review(webhook: Webhook, request: web.Request) -> web.Response:
        asked = await request.json()
        if fault := faults.for_task("webhook"):
            await asyncio.sleep(fault.delay)
            if fault.effect != "delay":
                return web.Response(status=fault.status, text=fault.message)
        admission = asked.pop("request")
        admission["object"]["metadata"].setdefault("namespace", admission["namespace"])
        answer = {} if is_leaving(admission["object"]) else webhook.answer(cluster, admission)
        response = {"uid": admission["uid"], "allowed": not answer.get("status"), **answer}
        return web.json_response({**asked, "response": response})

    for webhook in WEBHOOKS:
        app.router.add_post(f"/{webhook.name}", partial(review, webhook))


def _mutate_vm(_: HostCluster, request: Json) -> Json:
    return _patch({"/spec": defaults.for_vm(request["object"]["spec"], is_new=not request["oldObject"])})


def _mutate_vmi(_: HostCluster, request: Json) -> Json:
    if request["oldObject"]:
        return {}
    vmi, pending = request["object"], {"phase": "Pending", "phaseTransitionTimestamp": now()}
    return _patch(
        {
            "/spec": defaults.for_vmi(vmi["spec"]),
            "/metadata/finalizers": [*at(vmi, "metadata.finalizers", ()), vmis.FINALIZER],
            "/status": {"phase": "Pending", "phaseTransitionTimestamps": [pending]},
        }
    )


def _validate_vm(cluster: HostCluster, request: Json) -> Json:
    vm, user = request["object"], request["userInfo"]["username"]
    warnings = (
        ["spec.running is deprecated, please use spec.runStrategy instead."]
        if "running" in vm["spec"]
        else []
    )
    return {"status": refusal(machines.check_vm(vm, user, cluster.feature_gates)), "warnings": warnings}


def _validate_vmi(cluster: HostCluster, request: Json) -> Json:
    user, gates = request["userInfo"]["username"], cluster.feature_gates
    return {"status": refusal(machines.check_vmi(request["object"], request["oldObject"], user, gates))}


def _validate_data_volume(cluster: HostCluster, request: Json) -> Json:
    claim = cluster.find(CLAIM, *place_of(request["object"]))
    return {"status": refusal(data_volumes.check(request["object"], request["oldObject"], claim))}


def _patch(values: Json) -> Json:
    operations = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
    return {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(operations).encode()).decode()}


WEBHOOKS = (
    Webhook("virtualmachines-mutator.kubevirt.io", VM, _mutate_vm),
    Webhook("virtualmachineinstances-mutator.kubevirt.io", VMI, _mutate_vmi),
    Webhook("virtualmachine-validator.kubevirt.io", VM, _validate_vm),
    Webhook("virtualmachineinstances-create-validator.kubevirt.io", VMI, _validate_vmi),
    Webhook("datavolume-validate.cdi.kubevirt.io", DATA_VOLUME, _validate_data_volume),
)
