"""Models one host's interfaces, and what it takes to plug a VM with a VLAN tag into a bridge."""

from ipaddress import IPv4Address
from typing import Any

from tenantry.sandbox.sites.proxmox.model.errors import ApiError

_LONGEST_NAME = 15


class HostNetwork:
    def __init__(self, address: IPv4Address) -> None:
        # By name, as the API lists them.
        self.interfaces: dict[str, dict[str, Any]] = {
            "eno1": {"type": "eth"},
            "vmbr0": {
                "type": "bridge",
                "bridge_ports": "eno1",
                "bridge_vlan_aware": 1,
                "bridge_vids": "2-4094",
                "address": str(address),
                "cidr": f"{address}/24",
            },
            # As for a storage network. The API gives an MTU as text, and only if one is set.
            "ens9": {"type": "eth", "mtu": "9000"},
            "vmbr1": {
                "type": "bridge",
                "bridge_ports": "ens9",
                "bridge_vlan_aware": 1,
                "bridge_vids": "2-4094",
                "mtu": "9000",
            },
        }

    @property
    def bridges(self) -> dict[str, dict[str, Any]]:
        return {name: each for name, each in self.interfaces.items() if each["type"] == "bridge"}

    def require_vlan(self, bridge: str, tag: str) -> None:
        """Raises unless the bridge can take a NIC with this tag.

        For one that is not VLAN-aware, Proxmox makes a bridge BRIDGEvTAG, and puts each PORT.TAG in it.
        """
        if self.bridges[bridge].get("bridge_vlan_aware"):
            return
        ports = [port for port in self.bridges[bridge]["bridge_ports"].split() if self._is_physical(port)]
        if not ports:
            raise ApiError(f"no physical interface on bridge '{bridge}'")
        own = f"{bridge}v{tag}"
        if len(own) > _LONGEST_NAME:
            raise ApiError(f"failed to create interface '{own}' - the interface name {own} is too long")
        for port in ports:
            self._require_tagged_port(port, tag, own)

    def _is_physical(self, port: str) -> bool:
        """Says whether a port is a NIC, a bond or a VLAN interface. One that is not listed is a NIC."""
        return port not in self.interfaces or self.interfaces[port]["type"] in ("eth", "bond", "vlan")

    def _require_tagged_port(self, port: str, tag: str, bridge: str) -> None:
        name, failure = f"{port}.{tag}", f"can't add vlan tag {tag} to interface {port}"
        if len(name) > _LONGEST_NAME:
            raise ApiError(f"{failure} - the interface name {name} is too long")
        for other, settings in self.interfaces.items():
            if other != name and (settings.get("vlan-raw-device"), settings.get("vlan-id")) == (port, tag):
                raise ApiError(f"{failure} - RTNETLINK answers: File exists")
            if other != bridge and name in settings.get("bridge_ports", "").split():
                raise ApiError(f"interface {name} already exist in bridge {other}")
