"""Models PCI resource mappings, and which devices a VM gets when it starts."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tenantry.sandbox.sites.proxmox.model.errors import ApiError
from tenantry.sandbox.sites.proxmox.model.guests import Vm, properties

# By id, as the API lists them.
Mappings = Mapping[str, Mapping[str, Any]]


def requests_in(config: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Returns a config's `hostpci` options, in the order in which they get their devices."""
    keys = sorted((key for key in config if re.fullmatch(r"hostpci\d+", key)), key=lambda key: int(key[7:]))
    return {key: properties(config[key], "host") for key in keys}


def paths_on(mappings: Mappings, name: str, host: str) -> list[str]:
    entries = map(properties, mappings.get(name, {}).get("map", ()))
    return [entry["path"] for entry in entries if entry["node"] == host]


def choose_devices(vm: Vm, mappings: Mappings, guests: Iterable[Vm]) -> list[str]:
    """Returns the devices that the VM would get now. Only a VM that runs holds one."""
    config = vm.with_pending
    is_q35 = "q35" in properties(config.get("machine", ""), "type").get("type", "")
    rivals = (each for each in guests if each.running and each.host == vm.host and each is not vm)
    holders = {path: each.vmid for each in rivals for path in each.pci_devices}
    chosen: list[str] = []
    for key, request in requests_in(config).items():
        name = request.get("mapping")
        paths = paths_on(mappings, name, vm.host) if name else [request["host"]]
        if not paths:
            raise ApiError(f"PCI device mapping not found for '{name}'")
        if request.get("pcie") == "1" and not is_q35:
            raise ApiError("q35 machine model is not enabled")
        free = [path for path in paths if path not in holders and path not in chosen]
        if free:
            chosen.append(free[0])
        elif len(paths) > 1:
            raise ApiError(f"could not find a free device for '{key}'")
        elif paths[0] in chosen:
            raise ApiError(f"device '{paths[0]}' assigned more than once")
        else:
            raise ApiError(f"PCI device '{paths[0]}' already in use by VMID '{holders[paths[0]]}'")
    return chosen


def require_movable(vm: Vm, mappings: Mappings, target: str) -> None:
    """Raises unless the VM's devices let it migrate. Proxmox gives the reason only in the task's log."""
    for request in requests_in(vm.config).values():
        name = request.get("mapping", "")
        if not paths_on(mappings, name, target) or (
            vm.running and not mappings[name].get("live-migration-capable")
        ):
            raise ApiError("migration aborted")
