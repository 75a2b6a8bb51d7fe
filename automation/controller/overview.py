"""Presents the fleet for the API and the pages."""

from typing import Any

from tenantry.automation.controller.controller import Controller
from tenantry.automation.reconcile import views
from tenantry.automation.reconcile.assessor import Assessor
from tenantry.automation.reconcile.record import TenantRecord
from tenantry.fleet.route import Route

View = dict[str, Any]


def records(controller: Controller) -> list[TenantRecord]:
    assessor = controller.assessor
    return [_record_of(assessor, name) for name in assessor.names()]


def of_the_fleet(controller: Controller) -> View:
    follower = controller.follower
    return {
        "source": str(follower.source),
        "commit": follower.assessor.desired.commit,
        "errors": list(filter(None, [follower.fetch_error, follower.load_error])),
        "replica": controller.identity,
        "sites": [_site(controller, name) for name in sorted(controller.watches)],
        "tenants": [views.of(each, with_runs=False) for each in records(controller)],
    }


def of_a_tenant(controller: Controller, name: str) -> View | None:
    assessor = controller.assessor
    if name not in assessor.names():
        return None
    record = _record_of(assessor, name)
    inventory = assessor.last_read_of(record).value
    live = inventory.tenants.get(name) if inventory else None
    machines = (
        {node: {**each.details, "status": each.status} for node, each in live.machines.items()}
        if live
        else {}
    )
    addresses = {each.name: _addresses(each.route) for each in record.applied.nodes} if record.applied else {}
    ready, leaving = record.conditions.get("Ready"), assessor.leaving(record)

    def is_ready(node: str) -> bool | None:
        problems = ready.message.splitlines() if ready else []
        if any(each.startswith(f"Node {node} ") for each in problems):
            return False
        # A message that was cut, or that is about the API, says nothing of the other nodes.
        is_known = node not in leaving and all(
            each.startswith(("Node ", "Pod ", "Deployment ", "DaemonSet ", "StatefulSet "))
            and not each.endswith("...")
            for each in problems
        )
        return True if is_known and node in addresses and record.status_of("Ready") != "Unknown" else None

    nodes = [
        {
            "name": node,
            **addresses.get(node, {"address": ""}),
            "ready": is_ready(node),
            **machines.get(node, {}),
        }
        for node in sorted({*machines, *addresses})
    ]
    return views.of(record, with_runs=True) | {"machines": nodes}


def _addresses(route: Route) -> dict[str, str]:
    return {"address": route.address} | ({"private_address": route.node} if route.is_behind_nat else {})


def _record_of(assessor: Assessor, name: str) -> TenantRecord:
    return assessor.with_tags(assessor.with_location(assessor.record_of(name)))


def _site(controller: Controller, name: str) -> View:
    observations = controller.assessor.stores.observations
    read, of_tenants = observations.inventories[name], observations.tenants_reads(name)
    errors = [read.error, *(f"{tenant}: {each.error}" for tenant, each in of_tenants.items() if each.error)]
    projects = [
        {"tenant": tenant, **each.value.details()} for tenant, each in of_tenants.items() if each.value
    ]
    return {
        "name": name,
        "held": controller.watches[name].is_held,
        "error": controller.assessor.redact("\n".join(filter(None, errors))),
        # Every site has this key, whether or not its kind reports any.
        "hosts": [],
        **(read.value.details() if read.value else {}),
        **({"projects": projects} if projects else {}),
    }
