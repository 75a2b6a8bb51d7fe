"""Runs the stand-ins over all their objects, whenever one changes and once a second."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from tenantry.sandbox import background
from tenantry.sandbox.faults import Faults
from tenantry.sandbox.kubernetes.client import Json, KubernetesError
from tenantry.sandbox.sites.kubevirt.guest import Guest
from tenantry.sandbox.sites.kubevirt.host_cluster import HostCluster
from tenantry.sandbox.sites.kubevirt.objects import DATA_VOLUME, VM, VMI, Kind, place_of
from tenantry.sandbox.sites.kubevirt.operators import data_volumes
from tenantry.sandbox.sites.kubevirt.operators.vmis import VmiController
from tenantry.sandbox.sites.kubevirt.operators.vms import VmController


async def run(cluster: HostCluster, guests: dict[str, Guest], faults: Faults) -> NoReturn:
    controllers: dict[Kind, Callable[[Json], Awaitable[None]]] = {
        VM: VmController(cluster).sync,
        DATA_VOLUME: partial(data_volumes.sync, cluster),
        VMI: VmiController(cluster, guests, faults).sync,
    }
    await background.until(lambda: cluster.is_listed, pause=0.05)
    while True:
        cluster.changed.clear()
        for kind, sync in controllers.items():
            for each in cluster.all(kind):
                try:
                    await sync(each)
                except KubernetesError as error:
                    # A conflict or an object that has just gone is no news: the next round sees the change.
                    log = background.log.info if error.status in (404, 409) else background.log.warning
                    log("%s %s: %s", kind.name, "/".join(place_of(each)), error)
        await asyncio.sleep(0.05)
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await cluster.changed.wait()
