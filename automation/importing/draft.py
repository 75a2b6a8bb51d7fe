"""Writes the text of an imported tenant's file. Nothing here does I/O."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from tenantry.automation.importing.configs import secret_locations
from tenantry.automation.importing.hand_made import HandMadeCluster, HandMadeNode
from tenantry.automation.importing.own_patches import is_schedulable
from tenantry.fleet.findings import Location
from tenantry.fleet.loading.effective import as_yaml
from tenantry.fleet.schema.tenant_file import ROLE_LABEL_PREFIX, Patch
from tenantry.fleet.secret_references import KEY


@dataclass(frozen=True)
class Draft:
    text: str
    # Where the nodes' configs hold each secret that the file refers to, by its name.
    secrets: Mapping[str, str] = field(default_factory=dict)


def cni_of(node: HandMadeNode) -> str:
    return "flannel" if node.config.at("cluster.network.cni.name") in (None, "flannel") else "none"


def draft(
    cluster: HandMadeCluster, tenant: str, site: str, number: int, patches: Mapping[str, list[Patch]]
) -> Draft:
    """Takes each node's patches by its name. Workers share a pool if they need the same settings."""
    first, names = cluster.nodes[0], _SecretNames(tenant)
    common = set.intersection(*({*each.setup.extensions} for each in cluster.nodes))
    groups: list[tuple[Patch, list[HandMadeNode]]] = []
    for node in cluster.nodes:
        settings = _pool_settings(node, common, patches.get(node.name, []), names)
        for shared, members in groups:
            if members[0].is_control_plane == node.is_control_plane and (
                node.is_control_plane or shared == settings
            ):
                members.append(node)
                break
        else:
            groups.append((settings, [node]))
    control_plane, *workers = (
        {
            "addresses": [str(each.address) for each in members],
            "hostnames": {str(each.address): each.name for each in members},
            **({"schedulable": is_schedulable(first.config)} if members[0] is first else {}),
            **settings,
        }
        for settings, members in groups
    )
    fields = {
        "id": number,
        "site": site,
        "talos": str(first.installed.talos),
        "kubernetes": str(first.installed.kubelet),
        "podSubnet": (first.config.at("cluster.network.podSubnets") or ["10.244.0.0/16"])[0],
        "serviceSubnet": (first.config.at("cluster.network.serviceSubnets") or ["10.96.0.0/12"])[0],
        "cni": cni_of(first),
        "extensions": _official(common),
        "controlPlane": control_plane,
    }
    if workers:
        fields["pools"] = {f"workers{index + 1 if index else ''}": each for index, each in enumerate(workers)}
    return Draft(as_yaml(fields), names.places)


class _SecretNames:
    """Gives each secret a name. Equal values share one, so nodes that differ in nothing share a pool."""

    def __init__(self, tenant: str) -> None:
        self._tenant = tenant
        self._by_value: dict[object, str] = {}
        self.places: dict[str, str] = {}

    def name_of(self, value: object, node: str, document: Patch, at: Location) -> str:
        if value not in self._by_value:
            word = re.sub(r"[^A-Za-z0-9]+", "-", next(each for each in reversed(at) if isinstance(each, str)))
            name = self._by_value[value] = f"{self._tenant}-{word[:30]}-{len(self.places) + 1}"
            steps = filter(None, [document.get("kind"), document.get("name"), *map(str, at)])
            self.places[name] = f"{'.'.join(steps)} on {node}"
        return self._by_value[value]


def _pool_settings(
    node: HandMadeNode, common: set[str], patches: Sequence[Patch], names: _SecretNames
) -> Patch:
    patches, labels = deepcopy(patches), {}
    for patch in patches:
        for at in sorted(secret_locations(patch), key=str):
            holder: Any = patch
            for step in at[:-1]:
                holder = holder[step]
            holder[at[-1]] = {KEY: names.name_of(holder[at[-1]], node.name, patch, at)}
        # A role may stand only in the pool's own field.
        machine = patch.get("machine", {})
        for key in [each for each in machine.get("nodeLabels", ()) if each.startswith(ROLE_LABEL_PREFIX)]:
            labels[key] = machine["nodeLabels"].pop(key)
            if not machine["nodeLabels"]:
                del machine["nodeLabels"]
    settings = {
        "extensions": _official({*node.setup.extensions} - common),
        "labels": labels,
        "patches": [each for each in patches if each != {"machine": {}}],
    }
    return {key: value for key, value in settings.items() if value}


def _official(extensions: set[str]) -> list[str]:
    return [f"siderolabs/{each}" for each in sorted(extensions)]
