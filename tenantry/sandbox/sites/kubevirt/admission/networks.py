"""The rules for a VMI's networks and interfaces."""

import re
from collections.abc import Iterator

from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.sites.kubevirt.admission.names import repeated, unmatched
from tenantry.sandbox.sites.kubevirt.objects import at

_MODELS = "e1000", "e1000e", "igb", "ne2k_pci", "pcnet", "rtl8139", "virtio"
_METHODS = {"bridge", "masquerade", "sriov", "slirp", "macvtap", "passt"}


def check(field: str, spec: Json) -> Iterator[str]:
    networks, interfaces = spec.get("networks", []), at(spec, "domain.devices.interfaces", [])
    interfaces_at = f"{field}.domain.devices.interfaces"
    yield from unmatched(f"{field}.networks", networks, interfaces)
    yield from unmatched(interfaces_at, interfaces, networks)
    for index, _ in repeated(networks):
        name = networks[index]["name"]
        yield f'Network with name "{name}" already exists, every network must have a unique name'
    for _ in repeated(interfaces):
        yield "Only one interface can be connected to one specific network"
    on_the_pod_network = [each["name"] for each in networks if "pod" in each]
    if len(on_the_pod_network) > 1:
        yield f"more than one interface is connected to a pod network in {field}.interfaces"
    if on_the_pod_network and any(at(each, "multus.default") for each in networks):
        yield "Pod network cannot be defined when Multus default network is defined"
    for network in networks:
        if (types := len(network.keys() & {"pod", "multus"})) != 1:
            yield "should have only one network type" if types else "should have a network type"
        if "multus" in network and not network["multus"].get("networkName"):
            yield "CNI delegating plugin must have a networkName"
    for index, interface in enumerate(interfaces):
        yield from _check_interface(f"{interfaces_at}[{index}].name", interface)
        if "masquerade" in interface and interface["name"] not in on_the_pod_network:
            yield "Masquerade interface only implemented with pod network"


def _check_interface(field: str, interface: Json) -> Iterator[str]:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", interface["name"]):
        yield (
            "Network interface name can only contain alphabetical characters, numbers, dashes (-) "
            "or underscores (_)"
        )
    if (model := interface.get("model")) and model not in _MODELS:
        yield f"interface {field} uses model {model} that is not supported."
    if (mac := interface.get("macAddress")) and not re.fullmatch(r"(?i)[\da-f]{2}([:-][\da-f]{2}){5}", mac):
        yield f"interface {field} has malformed MAC address ({mac})."
    if "binding" in interface and interface.keys() & _METHODS:
        name = interface["name"]
        yield f"logical {name} interface cannot have both binding plugin and interface binding method"
    for port in interface.get("ports", ()):
        if not 0 < port["port"] <= 65536:
            yield "Port field must be in range 0 < x < 65536."
        if port.get("protocol", "") not in ("", "TCP", "UDP"):
            yield "Unknown protocol, only TCP or UDP allowed"
