"""The hosts' interfaces, and SDN zones and VNets. An edit to the SDN waits until it is applied."""

from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import AnyLogin, Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model.errors import ApiError

_SDN_ID = "[A-Za-z][A-Za-z0-9]{1,7}"


@route("GET /nodes/{node}/network", AnyLogin(), "type:any_bridge")
def list_interfaces(call: Call) -> Any:
    site, host = call.site, call["node"]
    rows = [
        {"iface": name, "active": 1, **settings}
        for name, settings in site.networks[host].interfaces.items()
        if (_may_see(call, "localnetwork", name) if settings["type"] == "bridge" else not call.get("type"))
    ]
    if "type" not in call.parameters:
        return rows
    vnets = (name for name, zone in site.vnets_on(host).items() if _may_see(call, zone, name))
    return [*rows, *({"iface": name, "type": "vnet", "active": "1"} for name in vnets)]


@route(
    "POST /cluster/sdn/zones",
    Has("/sdn/zones", "SDN.Allocate"),
    f"zone!:{_SDN_ID} type!:simple|vlan|vxlan bridge nodes",
)
def add_zone(call: Call) -> None:
    call.site.zones[call["zone"]] = call.listed("nodes") or call.site.hosts


@route("POST /cluster/sdn/vnets", Has("/sdn/zones/{zone}", "SDN.Allocate"), f"vnet!:{_SDN_ID} zone! tag:int")
def add_vnet(call: Call) -> None:
    if call["zone"] not in call.site.zones:
        raise ApiError(f"create sdn vnet object failed: zone '{call['zone']}' does not exist")
    call.site.pending_vnets[call["vnet"]] = call["zone"]


@route("PUT /cluster/sdn", Has("/sdn", "SDN.Allocate"))
def apply(call: Call) -> None:
    call.site.vnets |= call.site.pending_vnets


def _may_see(call: Call, zone: str, bridge: str) -> bool:
    """Says whether the caller may see a bridge. A right on one of its VLANs is enough."""
    path = f"/sdn/zones/{zone}/{bridge}"
    vlans = (entry.path for entry in call.site.access.acl if entry.path.startswith(f"{path}/"))
    return any(call.may(each, "SDN.Audit", "SDN.Use") for each in (path, *vlans))
