"""Puts a running sandbox back as it was at an earlier moment, which is much quicker than a restart."""

from tenantry.sandbox.sites.interface import SimulatedSite


class Checkpoint:
    """Holds the site's state and which static machines are plugged in, but no machine's disk."""

    def __init__(self, site: SimulatedSite) -> None:
        self._site = site
        self._restore_site = site.save()
        self._static_addresses = site.hypervisor.static_addresses
        self._schematics = set(site.hypervisor.network.schematics)

    async def restore(self) -> None:
        """Ends all faults and tasks, and returns when every machine that was added since has stopped."""
        hypervisor = self._site.hypervisor
        self._site.faults.active.clear()
        await self._restore_site()
        hypervisor.network.schematics.intersection_update(self._schematics)
        await hypervisor.remove_static(hypervisor.static_addresses - self._static_addresses)
