"""Gets the Image Factory ready for the hosts' downloads.

Before a download, the plugin has the host send HEAD. The factory builds a new image before it answers that,
which takes minutes, and Proxmox ends a call that it forwards to another host after 30 s.
"""

import shlex

from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.clients.talos import image_factory
from tenantry.clients.waiting import Progress, wait_until
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.schematic import Schematic
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError, in_parallel, login_for
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan
from tenantry.sites.proxmox.plan.vms import Image

# A host's HEAD holds one of pveproxy's three workers for up to this long, even after its caller has gone.
_WORKER_SECONDS = 180


def prepare(plan: ProxmoxPlan, progress: Progress, clock: Clock = SYSTEM_CLOCK) -> None:
    """Returns once the factory has built the tenant's images, or at once if no host is to download one."""
    tenant, api = plan.tenant, Proxmox(login_for(plan.tenant.site))
    factory, absent = tenant.site.image_factory, _absent_images(api, plan)
    # A static machine may need the installer in any run.
    if tenant.static_pools or any(image.schematic.is_empty for image in absent):
        image_factory.register_empty(factory, progress)
    for url in dict.fromkeys(image.url for image in absent):
        progress(f"waiting for {factory} to build the image")
        if not image_factory.build(url, progress):
            image = next(each for each in absent if each.url == url)
            _build_through_host(api, image, _how_to_register(factory, image.schematic), progress, clock)


def is_stored(api: Proxmox, image: Image) -> bool:
    files = api.get(f"/nodes/{image.host}/storage/{image.storage}/content", content="import")
    return image.volume_id in {file["volid"] for file in files}


def _absent_images(api: Proxmox, plan: ProxmoxPlan) -> list[Image]:
    online = {row["node"] for row in api.get("/nodes") if row["status"] == "online"}
    wanted = list(dict.fromkeys(vm.image for vm in plan.vms if vm.image.host in online))
    stored = in_parallel(lambda image: is_stored(api, image), wanted)
    return [image for image, is_there in zip(wanted, stored, strict=True) if not is_there]


def _build_through_host(
    api: Proxmox, image: Image, how_to_register: str, progress: Progress, clock: Clock
) -> None:
    """Has the host ask until it gets an answer in time. It may reach a factory that this machine cannot.

    It is not asked again until the earlier request must have ended, so that its API stays usable.
    """
    building = [f"the Image Factory is building the image: {image.url}"]
    held_until = clock.monotonic()

    def unanswered() -> list[str]:
        nonlocal held_until
        if clock.monotonic() < held_until:
            return building
        try:
            api.call_once("GET", f"/nodes/{image.host}/query-url-metadata", {"url": image.url})
        except ProxmoxError as error:
            # 595 says that the host was never reached.
            if (error.transient and error.status != 595) or error.code == "no-answer":
                held_until = clock.monotonic() + _WORKER_SECONDS
                return building
            if "'404 " in error.reason:
                raise TenantryError(
                    f"The Image Factory does not have the image {image.url}. {how_to_register}"
                ) from None
            raise
        return []

    heading = f"{image.host} got no answer from the Image Factory. Check its route to `imageFactory`."
    wait_until(unanswered, clock.time() + image_factory.BUILD_SECONDS, heading, progress, clock)


def _how_to_register(factory: str, schematic: Schematic) -> str:
    if not schematic.is_empty:
        return "Check that it has this version of Talos, and these `extensions` for it."
    command = shlex.join(["curl", "--data-binary", schematic.text.strip(), f"{factory}/schematics"])
    return f"Check that it has this version of Talos. If it lacks the schematic, run on a host:\n  {command}"
