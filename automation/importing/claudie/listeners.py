"""Converts a cluster's load balancers, with their roles and DNS names."""

import re
from collections.abc import Mapping

from tenantry.automation.importing.claudie import hetzner
from tenantry.automation.importing.claudie.manifest import Balancer, Dns, Role, Spec
from tenantry.automation.importing.claudie.names import free_name
from tenantry.automation.importing.claudie.notes import Notes
from tenantry.automation.importing.claudie.pools import Fields
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.schema.dns import API_LABEL
from tenantry.fleet.schema.values import DNS_LABEL

_LONGEST_LABEL = 63


class ListenerDraft:
    """Collects one tenant's listeners, and the zones in which they had names.

    A Hetzner load balancer sends all its ports to the same pools, in one network zone. So one of Claudie's
    may become several listeners.
    """

    def __init__(
        self,
        spec: Spec,
        tenant: str,
        pools: Mapping[str, Fields],
        names: Mapping[str, list[str]],
        notes: Notes,
    ) -> None:
        """`pools` are the tenant's, and `names` says which of them each of Claudie's has become."""
        self._spec, self._tenant, self._pools, self._names, self._notes = spec, tenant, pools, names, notes
        self._labels = {API_LABEL}
        self.listeners: dict[str, Fields] = {}
        # The DNS entry that first named each zone at Cloudflare.
        self.zones: dict[str, Dns] = {}

    def add(self, balancer: Balancer) -> None:
        roles = [each for each in self._spec.load_balancers.roles if each.name in balancer.roles]
        api_roles = [each for each in roles if each.port == each.target_port == API_PORT]
        for role in api_roles:
            self._notes.changed(
                role.at(), "the tenant's API has a load balancer of its own, with no settings"
            )
        groups: dict[tuple[str, ...], dict[int, Fields]] = {}
        for role in (each for each in roles if each not in api_roles):
            for pools in self._targets(role):
                if role.port in groups.setdefault(pools, {}):
                    self._notes.left_out(role.at(), f"another role of {balancer.name} has this port")
                else:
                    groups[pools][role.port] = self._port(role, pools)
        labels = [self._add_listener(balancer, [*ports.values()]) for ports in groups.values()]
        if len(groups) > 1:
            self._notes.changed(
                balancer.at("roles"),
                f"these make the listeners {', '.join([*self.listeners][-len(groups) :])}, each with its own "
                "address, since one has the same pools for all ports, in one network zone",
            )
        if not (labels := [*labels, *([API_LABEL] if api_roles else [])]):
            self._notes.left_out(balancer.at(), f"none of the roles of {balancer.name} can be carried over")
        elif balancer.dns:
            self._add_names(balancer.dns, labels)

    def _targets(self, role: Role) -> list[tuple[str, ...]]:
        """Returns the role's pools, with a group for each network zone."""
        if role.protocol == "udp":
            reason = "Hetzner's load balancers do not forward UDP; open the port with `firewall.ingress`"
            self._notes.left_out(role.at(), reason)
            return []
        by_zone: dict[str, set[str]] = {}
        for index, target in enumerate(role.target_pools):
            place = role.at("targetPools", index)
            if target not in self._names:
                self._notes.left_out(place, f"tenant {self._tenant} has no pool {target}")
            for name in self._names.get(target, ()):
                if location := self._pools[name].get("location"):
                    by_zone.setdefault(hetzner.network_zone(location), set()).add(name)
                else:
                    reason = f"a Hetzner load balancer cannot reach the static pool {target}"
                    self._notes.left_out(place, reason)
        return [tuple(sorted(names)) for names in by_zone.values()]

    def _port(self, role: Role, pools: tuple[str, ...]) -> Fields:
        if role.settings is None:
            self._notes.changed(
                role.at(),
                "without `settings` Claudie sends PROXY headers, so the port has `proxyProtocol: true`",
            )
        elif role.settings.sticky_sessions:
            self._notes.left_out(role.settings.at("stickySessions"), "a listener has no sticky sessions")
        sends_header = role.settings is None or role.settings.proxy_protocol
        port = {"port": int(role.port), "targetPort": int(role.target_port), "pools": list(pools)}
        return port | ({"proxyProtocol": True} if sends_header else {})

    def _add_listener(self, balancer: Balancer, ports: list[Fields]) -> str:
        """Returns its label in DNS."""
        key = free_name(balancer.name, {*self.listeners, API_LABEL})
        if key != balancer.name:
            self._notes.changed(balancer.at("name"), f"a listener for it has the key {key}")
        label = (balancer.dns and _relative_name(balancer.dns)) or key
        if label in self._labels or not re.fullmatch(DNS_LABEL, label):
            label = free_name(label, self._labels, _LONGEST_LABEL)
        self._labels.add(label)
        self.listeners[key] = ({"name": label} if label != key else {}) | {"ports": ports}
        return label

    def _add_names(self, dns: Dns, labels: list[str]) -> None:
        if (kind := self._spec.provider_type(dns.provider)) != "cloudflare":
            self._notes.left_out(
                dns.at(),
                f"Tenantry keeps no records at {kind}; point the names at the new addresses, or give "
                "`dnsZones` a zone at Cloudflare or on an RFC 2136 server",
            )
            return
        self.zones.setdefault(dns.dns_zone, dns)
        names = [f"{label}.{self._tenant}.{dns.dns_zone}" for label in labels]
        target = (
            names[0] if len(names) == 1 else f"whichever of {', '.join(names)} has the ports that it needs"
        )
        old = f"{_relative_name(dns)}.{dns.dns_zone}" if dns.hostname else "Claudie's random name"
        self._notes.changed(
            dns.at("hostname"),
            f"{old} is left as it is, and the tenant gets names of its own; to move over, make it a "
            f"CNAME of {target}",
        )
        if dns.alternative_names:
            self._notes.left_out(dns.at("alternativeNames"), f"make each a CNAME of {target}")


def _relative_name(dns: Dns) -> str:
    return dns.hostname.removesuffix(".").removesuffix(f".{dns.dns_zone}")
