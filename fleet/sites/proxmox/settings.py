"""A Proxmox site's fields in fleet.yaml."""

from ipaddress import IPv4Address
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from fleet.sites import Site
from fleet.sites.proxmox.controllers import Controllers
from fleet.tenant_file import Quota
from fleet.values import (
    Address,
    FleetPath,
    Model,
    Name,
    Network,
    SecretRef,
    Text,
    Url,
    Whole,
    as_written,
    matching,
)

StorageId = Annotated[Text, matching(r"[A-Za-z][-_.A-Za-z0-9]*[A-Za-z0-9]", "a Proxmox storage id")]
Bridge = Annotated[Text, matching(r"[A-Za-z][_A-Za-z0-9]{1,14}", "a bridge such as vmbr0")]
HostId = Annotated[Text, matching(r"[-A-Za-z0-9*?]+", "a host's name, or a pattern such as pve-*")]
Backing = Annotated[Text, matching(r"([-_./A-Za-z0-9]|\{tenant\})+", "a plain name or path")]
Vlan = Annotated[Whole, Field(ge=1, le=4094)]


def _api_origin(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" or parts.path not in ("", "/api2/json") or parts.query or parts.fragment:
        raise ValueError("must be the API's address, such as https://pve.example.com:8006")
    return f"https://{parts.netloc.lower()}" + ("" if parts.port else ":443")


def _cpu_type(name: str) -> str:
    if name in ("kvm64", "qemu64", "kvm32", "qemu32"):
        raise ValueError("Talos does not boot on this type; use x86-64-v2-AES or better, or host")
    return name


def _address_range(value: Any) -> tuple[IPv4Address, IPv4Address]:
    try:
        first, last = (IPv4Address(part.strip()) for part in as_written(value).split("-"))
    except ValueError:
        raise ValueError("must be two addresses, such as 192.168.1.64-192.168.1.95") from None
    return first, last


class Volumes(Model):
    type: Literal["dir", "zfspool", "rbd"]
    path: Backing | None = None
    pool: Backing | None = None
    namespace: Backing | None = None
    shared: bool | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        required, *optional = {"dir": ("path", "shared"), "zfspool": ("pool",), "rbd": ("pool", "namespace")}[
            self.type
        ]
        if getattr(self, required) is None:
            raise ValueError(f"type {self.type} needs `{required}`")
        if stray := sorted(self.model_fields_set - {"type", required, *optional}):
            raise ValueError(f"type {self.type} takes no `{stray[0]}`")
        if self.path and (not self.path.startswith("/") or ".." in self.path.split("/")):
            raise ValueError("`path` must be absolute, and hold no `..`")
        return self

    def definition(self, tenant: str) -> dict[str, str]:
        """As Proxmox's storage API takes it."""
        fields = self.model_dump(exclude_none=True, exclude={"shared"})
        named = {key: value.replace("{tenant}", tenant).rstrip("/") for key, value in fields.items()}
        return {**named, "shared": "1"} if self.shared else named


def _one_per_tenant(volumes: Volumes) -> Volumes:
    if volumes.definition("a") == volumes.definition("b"):
        raise ValueError("tenants would share one backing store; put {tenant} in its name")
    return volumes


class SiteNetwork(Model):
    bridge: Bridge = "vmbr0"
    cidr: Network
    prefix: Annotated[Whole, Field(ge=16, le=27)] = 24
    vlan_base: Annotated[Whole, Field(ge=0, le=4093)] | None = None
    gateway: Address | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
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
    range: Annotated[tuple[IPv4Address, IPv4Address], PlainValidator(_address_range)] | None = None


class Grant(Model):
    """What the operator gives one tenant, in place of the site's settings."""

    network: GrantedNetwork = Field(default_factory=GrantedNetwork)
    volumes: Volumes | None = None
    adopt_volumes: bool = False
    quota: Quota = Field(default_factory=Quota)
    controllers: Controllers = Field(default_factory=Controllers)


class ProxmoxSettings(Site):
    kind: Literal["proxmox"]
    endpoint: Annotated[Url, AfterValidator(_api_origin)]
    token: SecretRef | None = None
    username: Annotated[Text, matching(r"[^\s:/]+@[A-Za-z][-_.A-Za-z0-9]+", "a user@realm")] | None = None
    password: SecretRef | None = None
    ca_file: FleetPath | None = None
    insecure: bool = False
    vmid_base: Annotated[Whole, Field(ge=0, le=899_000_000)] = 100_000
    hosts: list[HostId] = Field(default_factory=list)
    images: StorageId = "local"
    boot_disks: StorageId = "local-lvm"
    volumes: Annotated[Volumes, AfterValidator(_one_per_tenant)] | None = None
    network: SiteNetwork
    cpu_type: Annotated[Text, matching(r"[-_.A-Za-z0-9]+", "a CPU type"), AfterValidator(_cpu_type)] = (
        "x86-64-v2-AES"
    )
    image_factory: Url = "https://factory.talos.dev"
    quota: Quota = Field(default_factory=Quota)
    controllers: Controllers = Field(default_factory=Controllers)
    tenants: dict[Name, Grant] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if {"token", "username", "password"} & self.model_fields_set not in (
            {"token"},
            {"username", "password"},
        ):
            raise ValueError("give either `token`, or `username` and `password`")
        if self.insecure and self.ca_file:
            raise ValueError("`insecure: true` would ignore `caFile`; remove one")
        return self

    def grant(self, tenant: str) -> Grant:
        return self.tenants.get(tenant) or Grant()

    def volumes_for(self, tenant: str) -> dict[str, str] | None:
        volumes = self.grant(tenant).volumes or self.volumes
        return volumes.definition(tenant) if volumes else None

    def controllers_for(self, tenant: str) -> Controllers:
        own = self.grant(tenant).controllers
        images = self.controllers.images.overridden_by(own.images)
        return self.controllers.overridden_by(own).model_copy(update={"images": images})
