"""Starts the VMs that a refresh has found switched off. Pulumi's plugin cannot, since it never edits a VM."""

from collections.abc import Iterable
from typing import Self

from pydantic import Field

from tenantry.clients.waiting import Progress
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.resource import Resource
from tenantry.provider.wire import Properties
from tenantry.sites.kubevirt import state
from tenantry.sites.kubevirt.api.client import connect_in_provider
from tenantry.sites.kubevirt.api.machines import KubeVirtMachines
from tenantry.sites.kubevirt.api.snapshots import read_vms


class Power(Resource):
    type_token = state.POWER
    advisory = ("staying",)

    tenant: str
    # The VMs that this run neither replaces nor deletes.
    staying: list[str]
    stopped: list[str] = Field(default_factory=list)

    @property
    def identifier(self) -> str:
        return self.tenant

    def outdated(self, inputs: Properties) -> list[str]:
        return ["stopped"] if self._stopped_among(inputs["staying"]) else []

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        return [Effect(f"{name} is started", False) for name in self._stopped_among(inputs["staying"])]

    def create(self, progress: Progress) -> Self:
        return self

    def read(self) -> Self:
        with connect_in_provider() as api:
            vms = read_vms(api, self.tenant).vms
        return self.with_fields(stopped=sorted(name for name, vm in vms.items() if vm.may_be_started))

    def update(self, before: Self, progress: Progress) -> Self:
        machines = KubeVirtMachines(connect_in_provider, self.tenant)
        for name in before._stopped_among(self.staying):
            progress(f"starting VM {name}")
            machines.start(name)
        return self

    def _stopped_among(self, names: list[str]) -> list[str]:
        return [name for name in self.stopped if name in names]
