"""Works out the throwaway tenant from the fleet's files: its id, its sizes, and its file at each step."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import yaml

from tenantry.automation.smoke_test import versions
from tenantry.automation.smoke_test.procedure import Step
from tenantry.automation.smoke_test.versions import Versions
from tenantry.automation.smoke_test.workload import VOLUME_SIZE
from tenantry.automation.terminal import counted
from tenantry.fleet.errors import FileError, InputError, bullet_list
from tenantry.fleet.loading import new_tenant
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.schema.values import GIB, Release, format_size

_POOL = "worker"
CONTROL_PLANE_SIZE = Size(2, 4 * GIB, 20 * GIB)
_HOSTED = {"hosted": True, "cpu": 1, "memory": "2Gi"}
WORKER_SIZE = Size(1, 2 * GIB, 16 * GIB)
RESIZED_WORKER_SIZE = Size(2, 3 * GIB, 20 * GIB)
# A cloud's smallest server is larger than both, so there it takes this to get another type.
RESIZED_SERVER_SIZE = Size(4, 8 * GIB, 80 * GIB)


@dataclass(frozen=True)
class Request:
    """What the operator asked for. None leaves the choice to `plan`."""

    name: str
    site: str
    id: int | None
    from_talos: Release | None
    from_kubernetes: Release | None
    image: str
    # In seconds, for each wait.
    timeout: int
    keep: bool
    hosted: bool = False


@dataclass(frozen=True)
class Throwaway:
    name: str
    site: str
    id: int
    start: Versions
    end: Versions
    # Why it can have no CSI driver. Empty if it has one.
    lacks_csi: str = ""
    # Whether its site sells fixed sizes, and so may give more than is asked for.
    has_server_types: bool = False
    is_hosted: bool = False

    @property
    def resized_worker(self) -> Size:
        return RESIZED_SERVER_SIZE if self.has_server_types else RESIZED_WORKER_SIZE

    @property
    def worker(self) -> str:
        return f"{self.name}-{_POOL}-1"

    @property
    def skipped(self) -> dict[Step, str]:
        """The steps that it cannot take, each with the reason."""
        reasons = {Step.VOLUME: self.lacks_csi} if self.lacks_csi else {}
        upgrades = Step.UPGRADE_TALOS, Step.UPGRADE_KUBERNETES
        for step, first, last in zip(upgrades, self.start, self.end, strict=True):
            if first == last:
                reasons[step] = f"it starts on the fleet's own version, {last}"
        return reasons

    @property
    def version_ranges(self) -> dict[str, str]:
        return {
            name: str(last) if first == last else f"from {first} to {last}"
            for name, first, last in zip(("Talos", "Kubernetes"), self.start, self.end, strict=True)
        }

    def announcement(self, *, keep: bool) -> str:
        """Says what the test will make, change and delete."""
        machine = f"a control-plane node with {_describe(CONTROL_PLANE_SIZE)}"
        control_plane = "a control plane in the management cluster" if self.is_hosted else machine
        actions = {
            Step.CREATE: f"make tenant {self.name}, with id {self.id}: {control_plane}, "
            f"and a worker with {_describe(WORKER_SIZE)}",
            Step.VOLUME: f"attach a volume of {VOLUME_SIZE} to a pod, and write to it",
            Step.RESIZE: f"resize the worker to {_describe(self.resized_worker)}",
            Step.UPGRADE_TALOS: f"upgrade Talos {self.version_ranges['Talos']}",
            Step.UPGRADE_KUBERNETES: f"upgrade Kubernetes {self.version_ranges['Kubernetes']}",
            Step.DESTROY: "leave the tenant running"
            if keep
            else "destroy the tenant and its volume, also after a failure or Ctrl-C",
        }
        lines = (
            f"leave out the step {step}: {self.skipped[step]}" if step in self.skipped else action
            for step, action in actions.items()
        )
        return "\n".join([bullet_list(f"On site {self.site}, the test will:", lines), id_warning(self.id)])

    def versions_after(self, step: Step) -> Versions:
        return Versions(
            (self.end if _has_reached(step, Step.UPGRADE_TALOS) else self.start).talos,
            (self.end if _has_reached(step, Step.UPGRADE_KUBERNETES) else self.start).kubernetes,
        )

    def file_for(self, step: Step) -> str:
        """Returns the tenant's file, as this step applies it."""
        worker = self.resized_worker if _has_reached(step, Step.RESIZE) else WORKER_SIZE
        fields = {
            "id": self.id,
            "site": self.site,
            **{name: str(each) for name, each in self.versions_after(step)._asdict().items()},
            **({"csi": False} if self.lacks_csi else {}),
            "controlPlane": _HOSTED if self.is_hosted else _one_node(CONTROL_PLANE_SIZE),
            "pools": {_POOL: _one_node(worker)},
        }
        return yaml.safe_dump(fields, sort_keys=False)


def id_warning(number: int) -> str:
    return (
        f"`tenantry new` may hand out id {number}, since it reads only the fleet's files. "
        "Until the test's tenant is gone, give any new tenant another id."
    )


def plan(fleet: Fleet, request: Request, live_ids: Collection[int]) -> Throwaway:
    """Returns a tenant whose file would be valid in the fleet at every step, or raises why there is none."""
    if request.name in fleet.names():
        raise InputError(f"The fleet has a tenant {request.name}. Choose another --name for the test.")
    if request.name in fleet.file.runner.destroy:
        raise InputError(
            f"`runner.destroy` names {request.name}, so a controller would delete it. Choose another --name."
        )
    end = Versions(fleet.file.defaults.talos, fleet.file.defaults.kubernetes)
    start = versions.to_start_on(end, request.from_talos, request.from_kubernetes)
    has_server_types = "server_type" in fleet.sites[request.site].hardware_fields
    is_hosted = request.hosted or fleet.sites[request.site].is_hosted_by_default
    draft = Throwaway(
        request.name, request.site, 0, start, end, _why_no_csi(fleet, request), has_server_types, is_hosted
    )
    try:
        try:
            return _with_free_id(fleet, draft, request.id, live_ids)
        except FileError as error:
            if not (about_csi := [each for each in error.findings if each.field == "csi"]):
                raise
            draft = replace(draft, lacks_csi=about_csi[0].message.partition(";")[0])
            return _with_free_id(fleet, draft, request.id, live_ids)
    except FileError as error:
        # Their file and line would be those of a file that does not exist.
        problems = (f"{each.field}: {each.message}" for each in error.findings)
        heading = (
            "The fleet would refuse the throwaway tenant. `tenantry smoke-test --help` lists its options."
        )
        raise InputError(bullet_list(heading, problems)) from None


def _with_free_id(fleet: Fleet, draft: Throwaway, number: int | None, live_ids: Collection[int]) -> Throwaway:
    def valid_id(step: Step, wanted: int | None) -> int:
        def text_for(candidate: int) -> str:
            return replace(draft, id=candidate).file_for(step)

        return new_tenant.first_valid_file(fleet, draft.name, text_for, wanted, live_ids)[0]

    # The first file has the oldest versions, and the last one the largest sizes.
    return replace(draft, id=valid_id(Step.CREATE, valid_id(Step.UPGRADE_KUBERNETES, number)))


def _why_no_csi(fleet: Fleet, request: Request) -> str:
    tenant = fleet.stand_in(request.name, request.site, 1)
    if tenant.has_csi:
        return ""
    if not tenant.site.has_controllers:
        return "this kind of site has no CSI driver"
    if fleet.file.management is None:
        return "the fleet has no management cluster, so no tenant has a CSI driver"
    return "the fleet's `defaults` switch the CSI driver off"


def _has_reached(step: Step, other: Step) -> bool:
    return list(Step).index(step) >= list(Step).index(other)


def _describe(size: Size) -> str:
    return f"{counted(size.cpu, 'CPU')}, {format_size(size.memory)} and a disk of {format_size(size.disk)}"


def _one_node(size: Size) -> dict[str, object]:
    return {"count": 1, "cpu": size.cpu, "memory": format_size(size.memory), "disk": format_size(size.disk)}
