"""A Proxmox site's fields in fleet.yaml."""

from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from tenantry.fleet.plan.schematic import PUBLIC_FACTORY
from tenantry.fleet.schema.firewall import Openings
from tenantry.fleet.schema.hardware import CpuType
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.fleet.schema.values import (
    FleetPath,
    Model,
    Name,
    SecretRef,
    Text,
    Url,
    Whole,
    checked_url,
    matching,
    source_text,
)
from tenantry.sites.proxmox.controller_settings import ControllerSettings
from tenantry.sites.proxmox.network_settings import (
    FurtherNetwork,
    GrantedNetwork,
    GrantedNetworks,
    SiteFirewall,
    SiteNetwork,
)
from tenantry.sites.proxmox.volume_settings import SiteVolumeClasses, VolumeClasses, Volumes, one_per_tenant

StorageId = Annotated[Text, matching(r"[A-Za-z][-_.A-Za-z0-9]*[A-Za-z0-9]", "a Proxmox storage id")]
HostId = Annotated[Text, matching(r"[-A-Za-z0-9*?]+", "a host's name, or a pattern such as pve-*")]
PlainHostId = Annotated[Text, matching(r"[-A-Za-z0-9]+", "one host's name, such as pve2")]
Ratio = Annotated[float, Field(gt=0, le=100, strict=True)]

_MOST_ENDPOINTS = 32


def _api_origin(url: str) -> str:
    parts = urlsplit(checked_url(url) if url.startswith("https://") else "")
    if parts.scheme != "https" or parts.path not in ("", "/api2/json") or parts.query or parts.fragment:
        raise ValueError("must be the API's address, such as https://pve.example.com:8006")
    return f"https://{parts.netloc.lower()}" + ("" if parts.port else ":443")


def _as_list(value: Any) -> Any:
    # One URL is checked here, so that its error names the field and no index.
    return value if isinstance(value, list) else [_api_origin(source_text(value))]


def _distinct(endpoints: list[str]) -> list[str]:
    if not 1 <= len(endpoints) <= _MOST_ENDPOINTS:
        raise ValueError(f"must list between 1 and {_MOST_ENDPOINTS} addresses")
    if repeated := [each for each in endpoints if endpoints.count(each) > 1]:
        raise ValueError(f"{repeated[0]} is listed twice; remove one")
    return endpoints


Endpoint = Annotated[Text, AfterValidator(_api_origin)]
Endpoints = Annotated[
    list[Endpoint],
    BeforeValidator(_as_list, json_schema_input_type=str | list[str]),
    AfterValidator(_distinct),
]


def _without_limits(value: Any) -> Any:
    return dict.fromkeys(map(source_text, value)) if isinstance(value, list) else value


MappingId = Annotated[Text, matching(r"[A-Za-z][-_A-Za-z0-9]+", "the name of a resource mapping")]
# How many of each mapping's devices a tenant may have. A list of names sets no limit.
GrantedDevices = Annotated[
    dict[MappingId, Annotated[Whole, Field(ge=0)] | None],
    BeforeValidator(_without_limits, json_schema_input_type=list[str] | dict[str, int | None]),
]


class Overcommit(Model):
    cpu: Ratio = 4
    memory: Ratio = 1
    disk: Ratio = 1


class Grant(Model):
    """What the operator gives one tenant, in place of the site's settings."""

    network: GrantedNetwork = Field(default_factory=GrantedNetwork)
    networks: GrantedNetworks = Field(default_factory=dict)
    boot_disks: StorageId | None = None
    pci: GrantedDevices = Field(default_factory=dict)
    cpu_types: list[CpuType] = Field(default_factory=list)
    volumes: Volumes | None = None
    volume_classes: VolumeClasses | None = None
    adopt_volumes: bool = False
    firewall: Openings = Field(default_factory=Openings)
    quota: Quota = Field(default_factory=Quota)
    controllers: ControllerSettings = Field(default_factory=ControllerSettings)


@cache
def _no_grant() -> Grant:
    return Grant()


class ProxmoxSettings(SiteSettings):
    has_controllers = True
    hardware_fields = ("disks", "networks", "pci", "machine", "bios", "cpu_type", "hosts")
    connection_keys = (
        "kind",
        "endpoint",
        "token",
        "username",
        "password",
        "caFile",
        "insecure",
        "imageFactory",
    )
    reboot_keys = (
        "cpuType",
        "network.mtu",
        "networks.*",
        "tenants.{tenant}.network.mtu",
        "tenants.{tenant}.networks.*",
    )

    kind: Literal["proxmox"]
    endpoints: Endpoints = Field(alias="endpoint")
    token: SecretRef | None = None
    username: Annotated[Text, matching(r"[^\s:/]+@[A-Za-z][-_.A-Za-z0-9]+", "a user@realm")] | None = None
    password: SecretRef | None = None
    ca_file: FleetPath | None = None
    insecure: bool = False
    vmid_base: Annotated[Whole, Field(ge=0, le=899_000_000)] = 100_000
    hosts: list[HostId] = Field(default_factory=list)
    draining: list[PlainHostId] = Field(default_factory=list)
    lost: list[PlainHostId] = Field(default_factory=list)
    powered_off: list[PlainHostId] = Field(default_factory=list)
    images: StorageId = "local"
    boot_disks: StorageId = "local-lvm"
    boot_disks_by_host: dict[HostId, StorageId] = Field(default_factory=dict)
    data_disks: list[StorageId] = Field(default_factory=list)
    volumes: Annotated[Volumes, AfterValidator(one_per_tenant)] | None = None
    volume_classes: SiteVolumeClasses = Field(default_factory=dict)
    network: SiteNetwork
    networks: dict[Name, FurtherNetwork] = Field(default_factory=dict)
    firewall: SiteFirewall = Field(default_factory=SiteFirewall)
    overcommit: Overcommit = Field(default_factory=Overcommit)
    cpu_type: CpuType = "x86-64-v2-AES"
    image_factory: Url = PUBLIC_FACTORY
    quota: Quota = Field(default_factory=Quota)
    controllers: ControllerSettings = Field(default_factory=ControllerSettings)
    tenants: dict[Name, Grant] = Field(default_factory=dict)

    @property
    def management_tenant(self) -> str | None:
        return self.firewall.management_tenant

    @field_validator("powered_off")
    @classmethod
    def _are_lost(cls, hosts: list[str], info: ValidationInfo) -> list[str]:
        # `lost` is missing only if it has an error of its own.
        if stray := [host for host in hosts if host not in info.data.get("lost", hosts)]:
            raise ValueError(f"{stray[0]} is not in `lost`; add it there, or remove it here")
        return hosts

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if {"token", "username", "password"} & self.model_fields_set not in (
            {"token"},
            {"username", "password"},
        ):
            raise ValueError("give either `token`, or `username` and `password`")
        if self.insecure and self.ca_file:
            raise ValueError("`insecure: true` would ignore `caFile`; remove one")
        return self

    @property
    def endpoint(self) -> str:
        """The site's address as a stack stores it: every endpoint, sorted, with spaces between them."""
        return " ".join(sorted(self.endpoints))

    @property
    def has_failover(self) -> bool:
        return len(self.endpoints) > 1

    @property
    def hosts_and_ports(self) -> list[tuple[str, int]]:
        """The host and the port of each endpoint, in an order that does not depend on the file's."""
        return [(parts.hostname or "", parts.port or 0) for parts in map(urlsplit, sorted(self.endpoints))]

    def grant(self, tenant: str) -> Grant:
        """Returns the operator's settings for one tenant, which are empty if fleet.yaml has none."""
        return self.tenants.get(tenant) or _no_grant()

    def allows_host(self, name: str) -> bool:
        return not self.hosts or any(fnmatchcase(name, pattern) for pattern in self.hosts)

    @property
    def hosts_out_of_use(self) -> object:
        return {*self.draining}, {*self.lost}, {*self.powered_off}

    def is_emptying(self, host: str) -> bool:
        return host in self.draining or host in self.lost

    def takes_vms(self, host: str) -> bool:
        return self.allows_host(host) and not self.is_emptying(host)

    def boot_storage(self, host: str, tenant: str | None = None) -> str:
        """Returns where a new VM's boot disk goes: by the tenant's grant, else its host, else the site."""
        if tenant and (granted := self.grant(tenant).boot_disks):
            return granted
        by_host = self.boot_disks_by_host
        patterns = (storage for pattern, storage in by_host.items() if fnmatchcase(host, pattern))
        return by_host.get(host) or next(patterns, self.boot_disks)

    def vm_storages(self, host: str) -> set[str]:
        """Returns every storage that a new disk of any tenant's VM on this host may go on."""
        granted = (grant.boot_disks for grant in self.tenants.values() if grant.boot_disks)
        return {self.boot_storage(host), *granted, *self.data_disks}

    @property
    def cpu_types(self) -> list[str]:
        """The site's CPU type, and those that any tenant may use."""
        granted = {name for grant in self.tenants.values() for name in grant.cpu_types}
        return sorted({self.cpu_type, *granted})

    @property
    def granted_devices(self) -> list[str]:
        """The PCI mappings that any tenant may use."""
        return sorted({name for grant in self.tenants.values() for name in grant.pci})

    def volume_settings(self, tenant: str) -> Volumes | None:
        return self.grant(tenant).volumes or self.volumes

    def volumes_for(self, tenant: str) -> dict[str, str] | None:
        volumes = self.volume_settings(tenant)
        return volumes.definition(tenant) if volumes else None

    def controllers_for(self, tenant: str) -> ControllerSettings:
        own = self.grant(tenant).controllers
        images = self.controllers.images.overridden_by(own.images)
        return self.controllers.overridden_by(own).model_copy(update={"images": images})
