"""Which nodes a change of the files reboots. Talos has the last word, when it is given the config."""

from typing import Any

from fleet.tenant import Tenant

# The parts of `machine` that Talos changes in place. All of `cluster`, and every other document, is so too.
_LIVE = {
    *("ca", "acceptedCAs", "time", "certSANs", "install", "network", "sysfs", "sysctls", "logging"),
    *("controlPlane", "kubelet", "kernel", "registries", "pods", "seccompProfiles"),
    *("nodeAnnotations", "nodeLabels", "nodeTaints"),
}


def pools_rebooted(before: Tenant[Any], after: Tenant[Any]) -> list[str]:
    return [
        name for name in after.pools if name in before.pools and _fixed(before, name) != _fixed(after, name)
    ]


def _fixed(tenant: Tenant[Any], pool: str) -> object:
    settings = tenant.settings
    machines = (patch.get("machine") for patch in (*settings.patches, *tenant.pools[pool].patches))
    parts = ({key: each[key] for key in each.keys() - _LIVE} for each in machines if isinstance(each, dict))
    return settings.proxy, list(filter(None, parts))
