"""Serves firewalls, their rules, and what they are applied to."""

import re
from functools import partial
from ipaddress import ip_network
from typing import Annotated, Literal

from pydantic import Field

from tenantry.sandbox.sites.hetzner.api import actions, common, references
from tenantry.sandbox.sites.hetzner.api.references import Reference
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, Name, route
from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.errors import ApiError, invalid
from tenantry.sandbox.sites.hetzner.model.resources import Firewall, Rule

MOST_PER_SERVER = 5
_MOST_EFFECTIVE_RULES = 500

Peers = Annotated[list[str], Field(max_length=100)]


class NewRule(Body):
    direction: Literal["in", "out"]
    protocol: Literal["tcp", "udp", "icmp", "esp", "gre"]
    port: str | None = None
    source_ips: Peers | None = None
    destination_ips: Peers | None = None
    description: Annotated[str, Field(max_length=255)] | None = None


Rules = Annotated[list[NewRule], Field(max_length=50)]


class NewFirewall(Body):
    name: Name
    labels: Labels | None = None
    rules: Rules | None = None
    apply_to: list[Reference] | None = None


class SetRules(Body):
    rules: Rules


class Apply(Body):
    apply_to: list[Reference]


class Remove(Body):
    remove_from: list[Reference]


def view(call: Call, firewall: Firewall) -> Json:
    def applied(reference: int | str) -> Json:
        if isinstance(reference, int):
            return references.view(reference)
        servers = [references.view(each.id) for each in wiring.selected(call.project, reference)]
        return references.view(reference) | {"applied_to_resources": servers}

    return common.basics(firewall) | {
        "rules": [
            {
                "direction": each.direction,
                "protocol": each.protocol,
                "port": each.port,
                "source_ips": list(each.peers) if each.direction == "in" else [],
                "destination_ips": list(each.peers) if each.direction == "out" else [],
                "description": each.description,
            }
            for each in firewall.rules
        ],
        "applied_to": list(map(applied, firewall.applied_to)),
    }


common.serve_reads(Firewall, view)
common.serve_update(Firewall, view)
common.serve_actions(Firewall)


def _is_port_range(text: str) -> bool:
    found = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", text)
    return text == "any" or bool(found and 1 <= int(found[1]) <= int(found[2] or found[1]) <= 65535)


def _is_cidr(text: str) -> bool:
    try:
        ip_network(text)
    except ValueError:
        return False
    return "/" in text


def _rule(wanted: NewRule) -> Rule:
    peers, others = wanted.source_ips, wanted.destination_ips
    if wanted.direction == "out":
        peers, others = others, peers
    if not peers or others:
        raise invalid("rules", "a rule for `in` takes source_ips, and one for `out` takes destination_ips")
    for each in peers:
        if not _is_cidr(each):
            raise invalid("rules", f"{each} is not a CIDR block with empty host bits")
    if (wanted.protocol in ("tcp", "udp")) != (wanted.port is not None):
        raise invalid("rules", "tcp and udp need a port, and no other protocol takes one")
    if wanted.port is not None and not _is_port_range(wanted.port):
        raise invalid("rules", f"{wanted.port} is not a port or a range of ports")
    return Rule(wanted.direction, wanted.protocol, wanted.port, tuple(peers), wanted.description)


def _rules(wanted: list[NewRule]) -> list[Rule]:
    rules = list(map(_rule, wanted))
    if len({(each.direction, each.protocol, each.port, frozenset(each.peers)) for each in rules}) < len(
        rules
    ):
        raise invalid("rules", "a rule is given twice")
    if sum(len(each.peers) for each in rules) > _MOST_EFFECTIVE_RULES:
        raise invalid("rules", f"a firewall has at most {_MOST_EFFECTIVE_RULES} effective rules")
    return rules


def _applicable(call: Call, firewall: Firewall, wanted: list[Reference]) -> list[int | str]:
    keys = [each.key for each in wanted]
    if len(set(keys)) < len(keys):
        raise ApiError("server_already_added", "a resource is given twice")
    for key in keys:
        if key in firewall.applied_to:
            raise ApiError("firewall_already_applied", f"the firewall is already applied to {key}")
        servers = wiring.selected(call.project, key)
        if isinstance(key, int) and not servers:
            raise ApiError("firewall_resource_not_found", f"server {key} not found")
        if isinstance(key, int) and not wiring.has_public_interface(call.project, servers[0]):
            raise ApiError("private_net_only_server", f"server {key} has no public interface")
        if any(
            len({firewall, *wiring.firewalls_of(call.project, each)}) > MOST_PER_SERVER for each in servers
        ):
            raise ApiError("resource_limit_exceeded", f"a server has at most {MOST_PER_SERVER} firewalls")
    return keys


def _apply(call: Call, firewall: Firewall, keys: list[int | str]) -> list[Json]:
    steps = (partial(firewall.applied_to.append, key) for key in keys)
    return [actions.view(call.start("apply_firewall", [firewall], each)) for each in steps]


def release(firewall: Firewall, key: int | str) -> None:
    if key in firewall.applied_to:
        firewall.applied_to.remove(key)


@route("POST", "/firewalls")
def create_firewall(call: Call, body: NewFirewall) -> Json:
    rules = _rules(body.rules or [])
    firewall = Firewall(id=call.cloud.new_id(), name=body.name, labels=body.labels or {}, rules=rules)
    call.project.require_free_name(Firewall, body.name)
    call.project.require_room(firewalls=1)
    keys = _applicable(call, firewall, body.apply_to or [])
    call.project.add(firewall)
    return {"actions": _apply(call, firewall, keys), "firewall": view(call, firewall)}


@route("DELETE", "/firewalls/{id}")
def delete_firewall(call: Call) -> None:
    firewall = call.deletable(Firewall)
    if firewall.applied_to:
        raise ApiError("resource_in_use", f"firewall {firewall.id} is still applied")
    call.project.remove(firewall)


@route("POST", "/firewalls/{id}/actions/set_rules")
def set_rules(call: Call, body: SetRules) -> Json:
    firewall, rules = call.unlocked(Firewall), _rules(body.rules)
    action = call.start("set_firewall_rules", [firewall], lambda: setattr(firewall, "rules", rules))
    applied = [call.start("apply_firewall", [firewall], after=action) for _ in firewall.applied_to]
    return {"actions": [actions.view(each) for each in (action, *applied)]}


@route("POST", "/firewalls/{id}/actions/apply_to_resources")
def apply_to_resources(call: Call, body: Apply) -> Json:
    firewall = call.unlocked(Firewall)
    return {"actions": _apply(call, firewall, _applicable(call, firewall, body.apply_to))}


@route("POST", "/firewalls/{id}/actions/remove_from_resources")
def remove_from_resources(call: Call, body: Remove) -> Json:
    firewall, keys = call.unlocked(Firewall), [each.key for each in body.remove_from]
    for key in keys:
        if key in firewall.applied_to:
            continue
        server = call.project.servers.get(key) if isinstance(key, int) else None
        if server and firewall in wiring.firewalls_of(call.project, server):
            raise ApiError("firewall_managed_by_label_selector", f"a label selector applies it to {key}")
        raise ApiError("firewall_resource_not_found", f"the firewall is not applied to {key}")
    steps = (partial(release, firewall, key) for key in keys)
    return {"actions": [actions.view(call.start("remove_firewall", [firewall], each)) for each in steps]}
