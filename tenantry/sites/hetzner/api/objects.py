"""Finds, labels and deletes the objects in a project, and touches only those that bear the tenant's label."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from tenantry.fleet.errors import TenantryError
from tenantry.sites.cloud.plan import marks
from tenantry.sites.hetzner.api.client import Hetzner, Row
from tenantry.sites.hetzner.api.errors import PASSING, HetznerError
from tenantry.sites.hetzner.plan import labels

T = TypeVar("T")

# What a request is told when an earlier one, whose answer was lost, has done its work already.
DONE_ALREADY = (
    "uniqueness_error",
    "primary_ip_assigned",
    "server_already_attached",
    "load_balancer_already_attached",
    "source_port_already_used",
    "target_already_defined",
    "firewall_already_applied",
    "server_not_attached_to_network",
    "load_balancer_not_attached_to_network",
    "server_not_stopped",
    "server_has_ipv4",
    "not_found",
)
_IN_USE_POLLS = 20
_RELEASE_POLLS = 20


class ForeignObjectError(TenantryError):
    code = "not-the-tenants"


def repeating(api: Hetzner, step: Callable[[], T]) -> T:
    """Runs a step again if it cannot know how far it got. The step must begin by reading what is there."""
    # The client has waited for a lock as long as is of use.
    reasons = {*PASSING, *DONE_ALREADY} - {"locked"}
    return api.retrying(step, lambda error: isinstance(error, HetznerError) and error.reason in reasons)


def noun(collection: str) -> str:
    return collection.removesuffix("s").replace("_", " ").replace(" ip", " IP")


def is_own(api: Hetzner, row: Row) -> bool:
    return bool(row.get("labels", {}).get(marks.TENANT) == api.tenant)


def all_own(api: Hetzner, collection: str) -> list[Row]:
    return api.list(collection, label_selector=labels.tenant_selector(api.tenant))


def own_servers_target(tenant: str) -> Row:
    """Returns what the tenant's firewall is applied to."""
    return {"type": "label_selector", "label_selector": {"selector": labels.tenant_selector(tenant)}}


def require_own(api: Hetzner, collection: str, row: Row) -> Row:
    if is_own(api, row):
        return row
    what = f"The {noun(collection)} {row['name']} (id {row['id']})"
    if owner := row.get("labels", {}).get(marks.TENANT):
        raise ForeignObjectError(
            f"{what} belongs to the tenant {owner}, so it was left alone. Give {api.tenant} the token of a "
            "project of its own."
        )
    raise ForeignObjectError(
        f"{what} lacks the label {labels.tenant_selector(api.tenant)}, so it was left alone. If it is the "
        "tenant's, put the label back. Otherwise rename it."
    )


def find(api: Hetzner, collection: str, name: str) -> Row | None:
    """Returns the tenant's object of this name. Raises if the name is another's."""
    row = api.named(collection, name)
    return row and require_own(api, collection, row)


def require(api: Hetzner, collection: str, name: str) -> Row:
    if (row := find(api, collection, name)) is None:
        raise TenantryError(
            f"The project of {api.tenant} has no {noun(collection)} {name}. If it was deleted, run: "
            f"tenantry up {api.tenant} --refresh"
        )
    return row


def own_network_id(api: Hetzner) -> int | None:
    network = api.named("networks", labels.NETWORK_NAME)
    return network["id"] if network and is_own(api, network) else None


def relabel(
    api: Hetzner, collection: str, row: Row, wanted: Mapping[str, str], dropped: Iterable[str] = ()
) -> None:
    """Sets these labels. Hetzner replaces all of them at once, so any others are sent along."""
    kept = {key: value for key, value in row["labels"].items() if key not in dropped}
    if (merged := {**kept, **wanted}) != row["labels"]:
        api.put(f"/{collection}/{row['id']}", {"labels": merged})


def act(api: Hetzner, collection: str, row: Row, action: str, **body: object) -> None:
    api.post(f"/{collection}/{row['id']}/actions/{action}", body or None)


def settled(api: Hetzner, collection: str, row: Row) -> Row | None:
    """Waits for the actions that run on an object, and returns it as it is then."""
    running = api.list(f"{collection}/{row['id']}/actions", status="running")
    for action in running:
        api.ended(action, f"{noun(collection)} {row['name']}")
    return api.by_id(collection, row["id"])


def delete(api: Hetzner, collection: str, row: Row) -> None:
    """Deletes an object that was just read, if it is the tenant's. A server's volumes are only detached."""
    require_own(api, collection, row)
    if collection == "firewalls":
        _delete_firewall(api, row)
    else:
        if collection == "primary_ips":
            wait_until_released(api, row)
        api.delete(f"/{collection}/{row['id']}")


def wait_until_released(api: Hetzner, address: Row) -> None:
    """A deleted server is gone at once, but keeps its address until the action has ended."""
    if not address["assignee_id"] or api.by_id("servers", address["assignee_id"]):
        return
    for polls in range(_RELEASE_POLLS):
        api.pause(polls, f"the address {address['name']} to become free")
        if not (api.by_id("primary_ips", address["id"]) or {}).get("assignee_id"):
            return


def _delete_firewall(api: Hetzner, row: Row) -> None:
    # Whatever else it was applied to is someone else's, and keeps it from being deleted.
    applied = own_servers_target(api.tenant)
    if any(each.get("label_selector") == applied["label_selector"] for each in row["applied_to"]):
        try:
            act(api, "firewalls", row, "remove_from_resources", remove_from=[applied])
        except HetznerError as error:
            if error.reason not in ("firewall_already_removed", "firewall_resource_not_found"):
                raise
    # Hetzner can take minutes to see that no server has it any more.
    for polls in itertools.count():
        try:
            api.delete(f"/firewalls/{row['id']}")
        except HetznerError as error:
            if error.reason != "resource_in_use" or polls >= _IN_USE_POLLS:
                raise
            api.pause(polls, f"firewall {row['name']} to come out of use")
        else:
            return
