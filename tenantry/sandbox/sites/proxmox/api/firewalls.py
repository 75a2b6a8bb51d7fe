"""The datacenter's firewall switch, and each VM's options, rules and address sets.

A VM's firewall is one file of the whole cluster, so any host serves it.
"""

from ipaddress import ip_network
from typing import Any

from tenantry.sandbox.sites.proxmox.dispatch.calls import Call
from tenantry.sandbox.sites.proxmox.dispatch.checks import Has
from tenantry.sandbox.sites.proxmox.dispatch.routing import route
from tenantry.sandbox.sites.proxmox.model.errors import ApiError, bad_parameter
from tenantry.sandbox.sites.proxmox.model.firewall import Firewall, verify

_VM = "/nodes/{node}/qemu/{vmid}/firewall"
_READS = Has("/vms/{vmid}", "VM.Audit")
_WRITES = Has("/vms/{vmid}", "VM.Config.Network")
_POLICIES = "policy_in:ACCEPT|REJECT|DROP policy_out:ACCEPT|REJECT|DROP"
_MATCH = "enable:int source dest proto:tcp|udp|icmp dport comment iface:net[0-9]+"


@route("GET /cluster/firewall/options", Has("/", "Sys.Audit"))
def read_switch(call: Call) -> Any:
    return call.site.firewall_options


@route("PUT /cluster/firewall/options", Has("/", "Sys.Modify"), f"enable:int ebtables:bool {_POLICIES}")
def set_switch(call: Call) -> None:
    call.site.firewall_options |= call.parameters


@route(f"GET {_VM}/options", _READS)
def read_options(call: Call) -> Any:
    return _firewall(call).options


@route(
    f"PUT {_VM}/options",
    _WRITES,
    f"enable:bool dhcp:bool ndp:bool radv:bool ipfilter:bool macfilter:bool {_POLICIES}",
)
def set_options(call: Call) -> None:
    _firewall(call).options |= _given(call)


@route(f"GET {_VM}/rules", _READS)
def list_rules(call: Call) -> Any:
    return [{**rule, "pos": position} for position, rule in enumerate(_firewall(call).rules)]


@route(f"POST {_VM}/rules", _WRITES, f"type!:in|out action!:ACCEPT|DROP|REJECT {_MATCH}")
def add_rule(call: Call) -> None:
    """Adds a rule at the top. It is off unless it says otherwise."""
    _firewall(call).rules.insert(0, verify({"enable": 0, **_given(call)}))


@route(f"PUT {_VM}/rules/{{pos}}", _WRITES, f"type:in|out action:ACCEPT|DROP|REJECT {_MATCH}")
def change_rule(call: Call) -> None:
    rules, position = _firewall(call).rules, _position(call)
    rules[position] = verify(rules[position] | _given(call))


@route(f"DELETE {_VM}/rules/{{pos}}", _WRITES)
def delete_rule(call: Call) -> None:
    del _firewall(call).rules[_position(call)]


@route(f"GET {_VM}/ipset", _READS)
def list_sets(call: Call) -> Any:
    return [{"name": name} for name in sorted(_firewall(call).ipsets)]


@route(f"POST {_VM}/ipset", _WRITES, "name!:token")
def add_set(call: Call) -> None:
    if call["name"] in _firewall(call).ipsets:
        raise bad_parameter("name", f"IPSet '{call['name']}' already exists")
    _firewall(call).ipsets[call["name"]] = []


@route(f"GET {_VM}/ipset/{{name}}", _READS)
def list_entries(call: Call) -> Any:
    return [{"cidr": entry} for entry in _entries(call)]


@route(f"POST {_VM}/ipset/{{name}}", _WRITES, "cidr!")
def add_entry(call: Call) -> None:
    entry = call["cidr"].removesuffix("/32")
    try:
        prefix = ip_network(entry, strict=False).prefixlen
    except ValueError:
        raise bad_parameter("cidr", "value does not look like a valid IP address or CIDR network") from None
    if entry in _entries(call):
        raise bad_parameter("cidr", f"address '{entry}' already exists")
    if prefix == 0:
        raise bad_parameter("cidr", "a zero prefix is not allowed in ipset entries")
    _entries(call).insert(0, entry)


@route(f"DELETE {_VM}/ipset/{{name}}/{{cidr}}", _WRITES)
def delete_entry(call: Call) -> None:
    if call["cidr"] in _entries(call):
        _entries(call).remove(call["cidr"])


def _firewall(call: Call) -> Firewall:
    return call.site.firewalls[call["vmid"]]


def _given(call: Call) -> dict[str, Any]:
    return {name: value for name, value in call.parameters.items() if name not in ("node", "vmid", "pos")}


def _position(call: Call) -> int:
    if call["pos"] >= len(_firewall(call).rules):
        raise ApiError(f"no rule at position {call['pos']}")
    return int(call["pos"])


def _entries(call: Call) -> list[str]:
    if call["name"] not in _firewall(call).ipsets:
        raise ApiError(f"no such IPSet '{call['name']}'")
    return _firewall(call).ipsets[call["name"]]
