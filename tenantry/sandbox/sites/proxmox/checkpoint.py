"""Puts a running sandbox back as it was at an earlier moment, which is much quicker than a restart."""

from copy import deepcopy

from tenantry.sandbox import background
from tenantry.sandbox.sites.proxmox.hypervisor import Hypervisor
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter

# The hypervisor holds on to the faults, and a task that runs cannot be copied.
_NOT_COPIED = ("faults", "tasks")


class Checkpoint:
    """Holds the datacenter's state and which static machines are plugged in, but no machine's disk."""

    def __init__(self, site: Datacenter, hypervisor: Hypervisor) -> None:
        if site.vms:
            raise ValueError("A checkpoint cannot hold VMs, because their disks are not copied.")
        self._site, self._hypervisor = site, hypervisor
        self._state = deepcopy({name: value for name, value in vars(site).items() if name not in _NOT_COPIED})
        self._static_addresses = hypervisor.static_addresses
        self._schematics = set(hypervisor.network.schematics)

    async def restore(self) -> None:
        """Ends all faults and tasks, and returns when every machine that was added since has stopped."""
        site, hypervisor = self._site, self._hypervisor
        site.faults.active.clear()
        await background.stop(*(task.work for task in site.tasks.values()))
        site.tasks.clear()
        vars(site).update(deepcopy(self._state))
        hypervisor.network.schematics.intersection_update(self._schematics)
        await hypervisor.remove_static(hypervisor.static_addresses - self._static_addresses)
