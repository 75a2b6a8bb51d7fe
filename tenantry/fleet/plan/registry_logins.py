"""Finds the registry logins in a node's patches.

Talos takes a changed one without a reboot, but containerd, which pulls for pods, reads them only at boot.
"""

import json
from collections.abc import Iterator, Sequence

from tenantry.fleet.plan.machine_config import value_at


def differ(before: Sequence[str], after: Sequence[str]) -> bool:
    """Says whether two lists of patches give a node other logins."""
    return dict(_logins(before)) != dict(_logins(after))


def _logins(patches: Sequence[str]) -> Iterator[tuple[str, object]]:
    for patch in map(json.loads, patches):
        if patch.get("kind") == "RegistryAuthConfig":
            yield str(patch.get("name")), patch
        elif isinstance(registries := value_at(patch, "machine.registries.config"), dict):
            yield from ((host, auth) for host, each in registries.items() if (auth := value_at(each, "auth")))
