"""A Proxmox site's fields in fleet.yaml."""

import re
from fnmatch import fnmatchcase
from functools import cache
from ipaddress import IPv4Network
from posixpath import normpath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator
from pydantic.alias_generators import to_camel

from tenantry.fleet.plan.schematic import PUBLIC_FACTORY
from tenantry.fleet.schema.firewall import Openings
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.fleet.schema.values import (
    GIB,
    Address,
    AddressRange,
    FleetPath,
    Model,
    Name,
    Network,
    SecretRef,
    Size,
    Text,
    Url,
    Whole,
    checked_url,
    matching,
    one_or_more,
    source_text,
)
from tenantry.sites.proxmox.controller_settings import ControllerSettings

StorageId = Annotated[Text, matching(r"[A-Za-z][-_.A-Za-z0-9]*[A-Za-z0-9]", "a Proxmox storage id")]
Bridge = Annotated[Text, matching(r"[A-Za-z][_A-Za-z0-9]{1,14}", "a bridge such as vmbr0")]
HostId = Annotated[Text, matching(r"[-A-Za-z0-9*?]+", "a host's name, or a pattern such as pve-*")]
PlainHostId = Annotated[Text, matching(r"[-A-Za-z0-9]+", "one host's name, such as pve2")]
Backing = Annotated[Text, matching(r"([-_./A-Za-z0-9]|\{tenant\})+", "a plain name or path")]
Vlan = Annotated[Whole, Field(ge=1, le=4094)]
SdnId = Annotated[Text, matching(r"[A-Za-z][A-Za-z0-9]{1,7}", "an SDN id of 2 to 8 letters and digits")]
VnetPattern = Annotated[
    Text, matching(r"[A-Za-z][A-Za-z0-9]{0,6}\{id\}", "a VNet's name with {id}, such as t{id}")
]
Ratio = Annotated[float, Field(gt=0, le=100, strict=True)]
Networks = Annotated[list[Network], one_or_more(Network)]

_MOST_ENDPOINTS = 32
_PRIVATE_NETWORKS = ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16")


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


def _cpu_type(name: str) -> str:
    if name in ("kvm64", "qemu64", "kvm32", "qemu32"):
        raise ValueError("Talos does not boot on this type; use x86-64-v2-AES or better, or host")
    return name


class Volumes(Model):
    type: Literal["dir", "zfspool", "rbd"]
    path: Backing | None = None
    pool: Backing | None = None
    namespace: Backing | None = None
    shared: bool | None = None
    size: Size = 500 * GIB
    acknowledged: list[Literal["uncapped", "host-local"]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        required, *optional = {"dir": ("path", "shared"), "zfspool": ("pool",), "rbd": ("pool", "namespace")}[
            self.type
        ]
        if getattr(self, required) is None:
            raise ValueError(f"type {self.type} needs `{required}`")
        if stray := sorted(self.model_fields_set - {"type", "size", "acknowledged", required, *optional}):
            raise ValueError(f"type {self.type} takes no `{stray[0]}`")
        if self.path and (not re.match("/[^/]", self.path) or ".." in self.path.split("/")):
            raise ValueError("`path` must be absolute, and hold no `..`")
        if not all(re.match("[A-Za-z0-9{]", name) for name in filter(None, [self.pool, self.namespace])):
            raise ValueError("`pool` and `namespace` must start with a letter or a digit")
        return self

    def definition(self, tenant: str) -> dict[str, str]:
        """Returns the tenant's storage definition, as Proxmox's storage API takes it."""
        fields = self.model_dump(exclude_none=True, include={"type", "path", "pool", "namespace"})
        named = {key: normpath(value.replace("{tenant}", tenant)) for key, value in fields.items()}
        return {**named, "shared": "1"} if self.shared else named


def _one_per_tenant(volumes: Volumes) -> Volumes:
    if volumes.definition("a") == volumes.definition("b"):
        raise ValueError("tenants would share one backing store; put {tenant} in its name")
    return volumes


def _check_vnet(network: Model, excluded: tuple[str, ...]) -> None:
    given = network.model_fields_set
    if len(given & {"zone", "vnet"}) == 1:
        raise ValueError("`vnet` and `zone` go together; give both")
    if "vnet" in given and (stray := sorted(given & {*excluded})):
        raise ValueError(f"a VNet takes no `{to_camel(stray[0])}`; remove one")


class SiteNetwork(Model):
    bridge: Bridge = "vmbr0"
    cidr: Network
    prefix: Annotated[Whole, Field(ge=16, le=27)] = 24
    vlan_base: Annotated[Whole, Field(ge=0, le=4093)] | None = None
    gateway: Address | None = None
    zone: SdnId | None = None
    vnet: VnetPattern | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        _check_vnet(self, ("bridge", "vlan_base", "gateway"))
        if self.prefix < self.cidr.prefixlen:
            raise ValueError(f"a /{self.prefix} does not fit in {self.cidr}; raise `prefix`")
        if self.gateway and self.gateway not in self.cidr:
            raise ValueError(f"the gateway {self.gateway} is outside {self.cidr}")
        if self.gateway and self.vlan_base is not None:
            raise ValueError("`gateway` makes this one flat LAN, which has no `vlanBase`; remove one")
        return self


class GrantedNetwork(Model):
    bridge: Bridge | None = None
    vlan: Vlan | None = None
    subnet: Network | None = None
    gateway: Address | None = None
    range: AddressRange | None = None
    zone: SdnId | None = None
    vnet: SdnId | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        _check_vnet(self, ("bridge", "vlan"))
        return self


class Overcommit(Model):
    cpu: Ratio = 4
    memory: Ratio = 1
    disk: Ratio = 1


class SiteFirewall(Openings):
    """Its `ingress` and `egress` are exceptions to the isolation."""

    isolate: bool = False
    blocked: Networks = Field(default_factory=lambda: list(map(IPv4Network, _PRIVATE_NETWORKS)))
    admins: Networks = Field(default_factory=list)
    management_tenant: Name | None = None


class Grant(Model):
    """What the operator gives one tenant, in place of the site's settings."""

    network: GrantedNetwork = Field(default_factory=GrantedNetwork)
    volumes: Volumes | None = None
    adopt_volumes: bool = False
    firewall: Openings = Field(default_factory=Openings)
    quota: Quota = Field(default_factory=Quota)
    controllers: ControllerSettings = Field(default_factory=ControllerSettings)


@cache
def _no_grant() -> Grant:
    return Grant()


class ProxmoxSettings(SiteSettings):
    has_controllers = True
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
    volumes: Annotated[Volumes, AfterValidator(_one_per_tenant)] | None = None
    network: SiteNetwork
    firewall: SiteFirewall = Field(default_factory=SiteFirewall)
    overcommit: Overcommit = Field(default_factory=Overcommit)
    cpu_type: Annotated[Text, matching(r"[-_.A-Za-z0-9]+", "a CPU type"), AfterValidator(_cpu_type)] = (
        "x86-64-v2-AES"
    )
    image_factory: Url = PUBLIC_FACTORY
    quota: Quota = Field(default_factory=Quota)
    controllers: ControllerSettings = Field(default_factory=ControllerSettings)
    tenants: dict[Name, Grant] = Field(default_factory=dict)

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

    def is_emptying(self, host: str) -> bool:
        return host in self.draining or host in self.lost

    def takes_vms(self, host: str) -> bool:
        return self.allows_host(host) and not self.is_emptying(host)

    def volume_settings(self, tenant: str) -> Volumes | None:
        return self.grant(tenant).volumes or self.volumes

    def volumes_for(self, tenant: str) -> dict[str, str] | None:
        volumes = self.volume_settings(tenant)
        return volumes.definition(tenant) if volumes else None

    def controllers_for(self, tenant: str) -> ControllerSettings:
        own = self.grant(tenant).controllers
        images = self.controllers.images.overridden_by(own.images)
        return self.controllers.overridden_by(own).model_copy(update={"images": images})
