"""What a KubeVirt can do, by its version and its configuration."""

import re
from dataclasses import dataclass
from typing import Self

from tenantry.sites.kubevirt.plan.objects import Json

# From this version on, disks always expand, and hot-plugging is on unless it is disabled.
_ON_BY_DEFAULT_FROM = (1, 9)
_DECLARATIVE_HOTPLUG = "DeclarativeHotplugVolumes"


@dataclass(frozen=True)
class Features:
    bridges_pod_network: bool = True
    hotplugs_volumes: bool = True
    # Whether a disk that is a file grows with its claim. One that is a block device always does.
    expands_disk_files: bool = True

    @classmethod
    def of(cls, kubevirt: Json) -> Self:
        """Takes the object of kind KubeVirt. A build that has no version counts as a recent one."""
        configuration = kubevirt.get("spec", {}).get("configuration", {})
        developer = configuration.get("developerConfiguration", {})
        gates, disabled = (developer.get(key) or () for key in ("featureGates", "disabledFeatureGates"))
        version = re.match(r"v?(\d+)\.(\d+)\.", kubevirt.get("status", {}).get("observedKubeVirtVersion", ""))
        is_recent = version is None or (int(version[1]), int(version[2])) >= _ON_BY_DEFAULT_FROM
        is_asked_for = "HotplugVolumes" in gates or _DECLARATIVE_HOTPLUG in gates
        return cls(
            bridges_pod_network=configuration.get("network", {}).get(
                "permitBridgeInterfaceOnPodNetwork", True
            ),
            hotplugs_volumes=is_asked_for or (is_recent and _DECLARATIVE_HOTPLUG not in disabled),
            expands_disk_files=is_recent or "ExpandDisks" in gates,
        )
