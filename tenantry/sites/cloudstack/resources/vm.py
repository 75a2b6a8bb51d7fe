"""Manages a node's VM. It is made stopped, and the rollout starts it when its turn has come.

The rollout also changes its size, since that takes a drain and a power cycle.
"""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.wire import Properties
from tenantry.sites.cloud.plan.marks import CA, IDENTITY, POOL, STAGE, Stage, owned_by
from tenantry.sites.cloud.plan.preflight import packed, too_large
from tenantry.sites.cloudstack import state
from tenantry.sites.cloudstack.api import snapshots, vms
from tenantry.sites.cloudstack.api.project import TenantProject, required
from tenantry.sites.cloudstack.plan import marks, snapshot
from tenantry.sites.cloudstack.plan.limits import gibibytes
from tenantry.sites.cloudstack.resources.on_site import OnSite, zone_id


class Vm(OnSite):
    type_token = state.VM
    # These count only when it is made.
    advisory = ("offering", "disk", "template", "affinity_group", "user_data", "user_data_limit")

    # A VM with another one is a predecessor, and is replaced if it is held or retired.
    identity: str
    pool: str
    private_address: str
    # For a worker of a hosted control plane: the port of the tenant's public address that leads to it.
    talos_port: int = Field(default=0, exclude_if=lambda port: not port)
    offering: str
    disk: int
    # The names of those resources.
    template: str
    affinity_group: str
    # Its first config, which has the cluster's keys. It is in no output.
    user_data: SecretStr = Field(default=SecretStr(""), exclude=True)
    user_data_limit: int

    def forecast(self, inputs: Properties) -> Iterator[Effect]:
        if inputs["identity"] != self.identity:
            yield Effect("made again, since it is gone or is not in the cluster", disrupts=False)

    @classmethod
    def previewed(cls, inputs: Properties, before: Self | None) -> Properties:
        return {name: value for name, value in inputs.items() if name != "user_data"}

    def _converge(self, project: TenantProject, progress: Progress) -> Self:
        vm, network = vms.at_rest(project, self.name), project.required_network()
        if vm and not self._is_kept(vm):
            self._packed_user_data()
            progress(f"deleting VM {self.name}, which is {vm.state if vm.is_defunct else vm.stage}")
            vms.delete(project, self.name)
            vm = None
        # First, so that the node is remembered whenever it has a VM.
        vms.remember(project, self.name, self.private_address)
        if self.talos_port:
            vms.forward_talos_port(project, self.name, self.talos_port)
            if vm and vm.stage is Stage.STARTED:
                vms.join_balancers(project, vm)
        if vm is None:
            self._deploy(project, network)
            required(project.vm(self.name), f"the VM {self.name}")
        elif _should_run_but_is_off(vm):
            progress(f"starting VM {self.name}")
            project.api.change("startVirtualMachine", id=vm.id)
        return self

    def _read(self, project: TenantProject) -> Self | None:
        if (vm := project.vm(self.name)) is None or vm.is_defunct:
            return None
        is_remembered = self.name in project.required_network().nodes
        found = self.with_fields(identity=vm.labels.get(IDENTITY, ""))
        lacks_port = self.talos_port and not vms.is_forwarded(project, vm, self.talos_port)
        return found._drifted(status=_should_run_but_is_off(vm), tag=not is_remembered, port=lacks_port)

    def _delete(self, project: TenantProject, progress: Progress) -> None:
        vms.forget(project, self.name)

    def _is_kept(self, vm: snapshot.Vm) -> bool:
        """Says whether it is this very machine. Raises for a predecessor that must not be replaced."""
        if vm.is_defunct:
            return False
        if vm.labels.get(IDENTITY, "") == self.identity:
            return True
        if vm.stage is Stage.STARTED:
            raise TenantryError(
                f"The VM {self.name} was started after this run was planned, so it was not replaced. "
                "Run again."
            )
        if vm.state != "Stopped":
            raise TenantryError(
                f"The VM {self.name} is {vm.stage}, but someone has started it, so it may be in the cluster "
                "and was not replaced. Stop it, and run again."
            )
        return False

    def _deploy(self, project: TenantProject, network: snapshot.Network) -> None:
        api, user_data = project.api, self._packed_user_data()
        zone = zone_id(api, network.zone)
        offering = required(
            snapshots.service_offerings(api, zone).get(self.offering), f"the offering {self.offering}"
        )
        template = project.own("template", project.templates(), self.template)
        group = project.own("affinity group", project.affinity_groups(), self.affinity_group)
        labels = {POOL: self.pool, IDENTITY: self.identity, CA: self.ca, STAGE: Stage.HELD}
        api.change(
            "deployVirtualMachine",
            projectid=api.project_id,
            name=self.name,
            displayname=marks.display_name(self.name, owned_by(self.tenant) | labels),
            zoneid=zone,
            serviceofferingid=offering["id"],
            rootdisksize=None if offering.get("rootdisksize") else gibibytes(self.disk),
            templateid=required(template, f"the template {self.template}").id,
            affinitygroupids=[required(group, f"the affinity group {self.affinity_group}").id],
            networkids=[network.id],
            ipaddress=self.private_address,
            userdata=user_data,
            startvm=False,
        )

    def _packed_user_data(self) -> str:
        """CloudStack undoes the base64, and Talos the gzip."""
        if not (config := self.user_data.get_secret_value()):
            raise TenantryError(f"The VM {self.name} has changed since this run was planned. Run again.")
        if len(text := packed(config)) > self.user_data_limit:
            raise TenantryError(too_large(self.name, len(text), "CloudStack", self.user_data_limit))
        return text


def _should_run_but_is_off(vm: snapshot.Vm) -> bool:
    return vm.stage is Stage.STARTED and vm.state == "Stopped"
