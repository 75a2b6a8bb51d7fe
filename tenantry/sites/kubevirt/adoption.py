"""Tells `recover` which of a KubeVirt tenant's resources exist. The plugin then reads each by its name."""

from collections.abc import Mapping
from typing import Any

from tenantry.fleet.plan.cluster import Machine, Size
from tenantry.sites.adoption import Existing, SecretReader
from tenantry.sites.cloud.adoption import CloudAdoption
from tenantry.sites.kubevirt import state
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.model import KubeVirtPlan
from tenantry.sites.kubevirt.plan.snapshot import Snapshot


class KubeVirtAdoption(CloudAdoption):
    def __init__(self, plan: KubeVirtPlan, snapshot: Snapshot, read_secret: SecretReader) -> None:
        super().__init__(plan.tenant, read_secret)
        self._plan, self._contents = plan, snapshot.contents

    def find(self, resource_type: str, inputs: Mapping[str, Any]) -> Existing | None:
        if resource_type == state.NAMESPACE:
            return Existing() if self._contents.record else None
        if (kind := state.KINDS.get(resource_type)) is None:
            return Existing()
        name = inputs["metadata"]["name"]
        # A VM that is held or retired exists, but the next `up` must make it again, with a new config.
        is_remade = kind in (objects.VM, objects.SECRET) and name in self._plan.new_machines
        if is_remade or name not in self._contents.own(kind):
            return None
        return Existing(f"{inputs['metadata']['namespace']}/{name}")

    def size_of(self, machine: Machine) -> Size:
        vm = self._contents.vms.get(machine.name)
        return vm.size if vm else machine.size
