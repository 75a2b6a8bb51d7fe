"""stacks/tenants/<name>.yaml. A tenant may write it, so nothing here reaches beyond its own cluster."""

import re
from ipaddress import IPv4Network
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel

from tenantry.fleet.findings import quoted
from tenantry.fleet.schema.access import Access
from tenantry.fleet.schema.add_ons import AddOn, AddOnName, BuiltIn
from tenantry.fleet.schema.firewall import Openings
from tenantry.fleet.schema.hardware import Extension, Hardware, KernelArguments, whole_gibibytes
from tenantry.fleet.schema.listeners import Listener
from tenantry.fleet.schema.secrets import RegistryLogin
from tenantry.fleet.schema.values import (
    DNS_NAME,
    GIB,
    Address,
    HostName,
    LabelKey,
    LabelValue,
    Model,
    Name,
    Network,
    Release,
    Size,
    Text,
    Url,
    Version,
    Whole,
    format_size,
    matching,
    shared,
    skip_under_long_keys,
)

CONTROL_PLANE = "cp"
GUEST_AGENT = "siderolabs/qemu-guest-agent"
HIGHEST_ID = 99_999
ROLE_LABEL_PREFIX = "node-role.kubernetes.io/"

_BY_NAME = BeforeValidator(skip_under_long_keys)

Patch = dict[str, Any]
Registry = Annotated[Text, matching(rf"\*|{DNS_NAME}(:[0-9]+)?", "a registry such as docker.io, or *")]
RegistryHost = Annotated[Text, matching(rf"{DNS_NAME}(:[0-9]+)?", "a registry such as harbor.example.com")]
TagKey = Annotated[
    Text, matching(r"[A-Za-z][A-Za-z0-9_]{0,62}", "a key of letters, digits and _, such as costCenter")
]
TagValue = Annotated[Text, matching(r"[^\x00-\x1f\x7f-\x9f]{1,128}", "one line of up to 128 characters")]
ProxyException = Annotated[Text, matching(r"[-.*:/A-Za-z0-9]+", "a host, domain or network")]


def location_of(pool: str) -> tuple[str, ...]:
    """Returns where a pool is written in a tenant file."""
    return ("controlPlane",) if pool == CONTROL_PLANE else ("pools", pool)


def _at_least(minimum: int, needed_by: str = "Talos") -> AfterValidator:
    def check(size: int) -> int:
        if size < minimum:
            raise ValueError(f"{needed_by} needs at least {format_size(minimum)} here")
        return size

    return AfterValidator(check)


def _keeps_quorum(count: int) -> int:
    if count not in (1, 3, 5):
        raise ValueError("must be 1, 3 or 5, so that etcd has a clear majority; if hosted, 1 or 3")
    return count


def _taint_fields(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if found := re.fullmatch(r"([^=:]+)(?:=([^:]*))?:(\w+)", value):
        return {"key": found[1], "value": found[2] or "", "effect": found[3]}
    raise ValueError(f"{quoted(value)} is not a taint such as example.com/gpu=true:NoSchedule")


class Taint(Model):
    key: LabelKey
    value: LabelValue = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Nodes(Hardware):
    count: Annotated[Whole, Field(ge=0, le=989)] = 1
    cpu: Annotated[Whole, Field(ge=1, le=512)] = 2
    memory: Annotated[Size, _at_least(GIB)] = 4 * GIB
    disk: Annotated[Size, _at_least(10 * GIB), AfterValidator(whole_gibibytes)] = 20 * GIB
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    annotations: dict[LabelKey, Text] = Field(default_factory=dict)
    taints: list[Annotated[Taint, BeforeValidator(_taint_fields, json_schema_input_type=str | Taint)]] = (
        Field(default_factory=list)
    )
    patches: list[Patch] = Field(default_factory=list)
    addresses: list[Address] | None = None
    hostnames: dict[Text, HostName] = Field(default_factory=dict, max_length=250)
    extensions: list[Extension] = Field(default_factory=list)
    kernel_args: KernelArguments = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_virtual_or_static(self) -> Self:
        virtual = {"count", "min", "max", "cpu", "memory", "disk", *Hardware.model_fields}
        sized = sorted(map(to_camel, self.model_fields_set & virtual))
        if self.addresses is not None and sized:
            raise ValueError(f"a pool of static machines takes no {', '.join(sized)}; make it two pools")
        return self

    @property
    def roles(self) -> dict[str, str]:
        """The labels that `kubectl get nodes` shows as roles. A kubelet may not set them."""
        return {key: value for key, value in self.labels.items() if key.startswith(ROLE_LABEL_PREFIX)}

    @property
    def most(self) -> int:
        """How many VMs it may come to have."""
        return self.count

    def per_node(self, size: str) -> int:
        """Returns the `cpu`, `memory` or `disk` of one VM. Data disks count as disk."""
        return int(getattr(self, size)) + (sum(disk.size for disk in self.disks) if size == "disk" else 0)


class ControlPlane(Nodes):
    count: Annotated[Whole, AfterValidator(_keeps_quorum), WithJsonSchema({"enum": [1, 3, 5]})] = 1
    memory: Annotated[Size, _at_least(2 * GIB, "a control plane")] = 4 * GIB
    schedulable: bool | None = None
    hosted: bool | None = None

    @model_validator(mode="after")
    def _has_a_majority(self) -> Self:
        if self.addresses is not None and len(self.addresses) not in (1, 3, 5):
            raise ValueError("needs 1, 3 or 5 addresses, so that etcd has a clear majority")
        return self


class Pool(Nodes):
    max_unavailable: Annotated[Whole, Field(ge=1)] = 1
    min: Annotated[Whole, Field(ge=0, le=989)] | None = None
    max: Annotated[Whole, Field(ge=1, le=989)] | None = None

    @model_validator(mode="after")
    def _runs_at_its_minimum(self) -> Self:
        if self.min is None and self.max is None:
            return self
        if self.min is None or self.max is None:
            raise ValueError("`min` and `max` go together; set both, or use `count`")
        if self.min > self.max:
            raise ValueError(f"`min` is {self.min}, which is more than `max`; change one")
        if "count" in self.model_fields_set and self.count != self.min:
            raise ValueError("a pool with `min` and `max` runs at `min`; remove `count`")
        return self.model_copy(update={"count": self.min})

    @property
    def most(self) -> int:
        return self.max or self.count


class Quota(Model):
    cpu: Annotated[Whole, Field(ge=0)] | None = None
    memory: Size | None = None
    disk: Size | None = None


class Proxy(Model):
    http: Url | None = None
    https: Url | None = None
    no_proxy: list[ProxyException] = Field(default_factory=list)


class ClusterSettings(Model):
    """What fleet.yaml may set for every tenant, and a tenant for itself."""

    # These defaults belong to tenantry/v1. Changing one would change running clusters.
    talos: Version = Release(1, 12, 6)
    kubernetes: Version = Release(1, 34, 3)
    pod_subnet: Network = IPv4Network("10.244.0.0/16")
    service_subnet: Network = IPv4Network("10.96.0.0/12")
    ccm: bool | None = None
    csi: bool | None = None
    dns: list[Address] = Field(default_factory=list, max_length=8)
    ntp: list[HostName] = Field(default_factory=list, max_length=8)
    proxy: Proxy | None = None
    registry_mirrors: dict[Registry, Annotated[list[Url], Field(min_length=1, max_length=4)]] = Field(
        default_factory=dict, max_length=16
    )
    registries: dict[RegistryHost, RegistryLogin] = Field(default_factory=dict, max_length=16)
    extensions: list[Extension] = Field(default_factory=list)
    cni: Literal["flannel", "cilium", "none"] = "flannel"
    cilium: BuiltIn = Field(default_factory=shared(BuiltIn))
    load_balancer: bool = False
    metallb: BuiltIn = Field(default_factory=shared(BuiltIn))
    add_ons: Annotated[dict[AddOnName, AddOn], Field(max_length=32), _BY_NAME] = Field(default_factory=dict)
    access: Access = Field(default_factory=shared(Access))
    tags: dict[TagKey, TagValue] = Field(default_factory=dict, max_length=16)
    rotation: LabelValue = ""
    patches: list[Patch] = Field(default_factory=list)


class TenantFile(ClusterSettings):
    api_version: Literal["tenantry/v1"] = "tenantry/v1"
    id: Annotated[Whole, Field(ge=1, le=HIGHEST_ID)]
    site: Name
    control_plane: ControlPlane = Field(default_factory=shared(ControlPlane))
    pools: Annotated[dict[Name, Pool], Field(max_length=64), _BY_NAME] = Field(default_factory=dict)
    retired: list[HostName] = Field(default_factory=list, max_length=1000)
    quota: Quota = Field(default_factory=shared(Quota))
    endpoint_names: list[HostName] = Field(default_factory=list)
    firewall: Openings = Field(default_factory=shared(Openings))
    listeners: Annotated[dict[Name, Listener], Field(max_length=16), _BY_NAME] = Field(default_factory=dict)
