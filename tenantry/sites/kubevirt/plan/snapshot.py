"""What one read of the host cluster shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.plan.external_services import address_in
from tenantry.sites.cloud.plan.marks import Stage, stage_of
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.features import Features
from tenantry.sites.kubevirt.plan.objects import Json, Kind, is_own, labels_in
from tenantry.sites.kubevirt.plan.record import Record


@dataclass(frozen=True)
class Vm:
    row: Json = field(repr=False)
    # Its VirtualMachineInstance, which exists only while it is switched on.
    instance: Json | None = field(repr=False)
    # What it runs with, or else will start with.
    size: Size

    @property
    def stage(self) -> Stage:
        # One that is being deleted is as good as gone, and must never be started.
        return Stage.RETIRED if objects.is_being_deleted(self.row) else stage_of(labels_in(self.row))

    @property
    def uuid(self) -> str:
        return str(self.row["spec"]["template"]["spec"]["domain"].get("firmware", {}).get("uuid", ""))

    @property
    def address(self) -> IPv4Address | None:
        """The address of its Service when it was made. Its Talos certificate covers no other."""
        return address_in(self.row["metadata"].get("annotations", {}).get(objects.ADDRESS))

    @property
    def is_switched_off(self) -> bool:
        return bool(self.row["spec"].get("runStrategy") != "Always")

    @property
    def may_be_started(self) -> bool:
        """One that is held or retired is switched off on purpose."""
        return self.stage is Stage.STARTED and self.is_switched_off

    @property
    def is_running(self) -> bool:
        return bool(self._instance_status.get("phase") == "Running")

    @property
    def host(self) -> str:
        return str(self._instance_status.get("nodeName", ""))

    @property
    def own_address(self) -> IPv4Address | None:
        interfaces = self._instance_status.get("interfaces") or [{}]
        return address_in(interfaces[0].get("ipAddress"))

    @property
    def disk_name(self) -> str:
        """The name of its system disk's DataVolume, and of the claim behind that."""
        return next(map(objects.name_in, self.row["spec"].get("dataVolumeTemplates") or ()), "")

    @property
    def holds_volumes(self) -> bool:
        volumes = self.row["spec"]["template"]["spec"].get("volumes") or ()
        return any(each.get("dataVolume", {}).get("hotpluggable") for each in volumes)

    @property
    def _instance_status(self) -> Json:
        return dict((self.instance or {}).get("status") or {})


@dataclass(frozen=True)
class Contents:
    """A tenant's namespace with all that is in it, with or without the tenant's label."""

    tenant: str
    namespace: Json | None = None
    # By name. A kind that was not read is absent. Secrets have only their metadata.
    rows: Mapping[Kind, Mapping[str, Json]] = field(default_factory=dict, repr=False)
    # Only those that have the label.
    vms: Mapping[str, Vm] = field(default_factory=dict)

    def every(self, kind: Kind) -> Mapping[str, Json]:
        return self.rows.get(kind, {})

    def own(self, kind: Kind) -> dict[str, Json]:
        return {name: row for name, row in self.every(kind).items() if is_own(row, self.tenant)}

    @property
    def is_foreign(self) -> bool:
        return self.namespace is not None and not is_own(self.namespace, self.tenant)

    @property
    def record(self) -> Record | None:
        """Raises a `MarkError` if it is damaged."""
        if self.namespace is None or self.is_foreign:
            return None
        return Record.of(labels_in(self.namespace), self.tenant)

    @property
    def is_bound(self) -> bool:
        """Whether the provisioner has its rights in the namespace."""
        return objects.PROVISIONER_BINDING in self.every(objects.BINDING)

    @property
    def volumes(self) -> dict[str, Json]:
        """The volumes that the tenant's CSI controller has made."""
        every = self.every(objects.DATA_VOLUME).items()
        return {name: row for name, row in every if labels_in(row).get(objects.VOLUME_OF) == self.tenant}

    @property
    def load_balancers(self) -> dict[str, Json]:
        """The Services that the tenant's CCM has made."""
        every = self.every(objects.SERVICE).items()
        return {name: row for name, row in every if labels_in(row).get(objects.CLUSTER_NAME) == self.tenant}

    def address_of(self, node: str) -> IPv4Address | None:
        service = self.own(objects.SERVICE).get(node)
        return service_address(service) if service else None


@dataclass(frozen=True)
class Installation:
    """What the host cluster's administrator has set up. The defaults show no fault."""

    # The UID of its kube-system.
    identity: str = ""
    # Those of `site-setup`'s admission policies that are not in force.
    missing_policies: tuple[str, ...] = ()
    node_addresses: tuple[IPv4Address, ...] = ()
    # That of the Service `kubernetes`, which every cluster has.
    service_address: IPv4Address | None = None
    features: Features = field(default_factory=Features)


@dataclass(frozen=True)
class Snapshot:
    # The host cluster's API, as the site's kubeconfig has it.
    server: str
    contents: Contents
    storage_classes: Mapping[str, Json] = field(repr=False)
    installation: Installation = field(default_factory=Installation)


def service_address(service: Json) -> IPv4Address | None:
    if service["spec"].get("type") != "LoadBalancer":
        return address_in(service["spec"].get("clusterIP"))
    given = service.get("status", {}).get("loadBalancer", {}).get("ingress") or ()
    return next(filter(None, (address_in(each.get("ip")) for each in given)), None)
