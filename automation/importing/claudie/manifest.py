"""Claudie's InputManifest. Its schema has grown under one version, so these models hold every era's keys."""

import re
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel

from tenantry.automation.importing.claudie.notes import Notes, Place
from tenantry.fleet.document import Builder, Document, parse_all, with_one_bom
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding, abridged, invalid_file, quoted
from tenantry.fleet.loading.validation import validate
from tenantry.fleet.schema.dns import ZoneName
from tenantry.fleet.schema.firewall import lower_case
from tenantry.fleet.schema.values import Port, Text, Whole, matching, one_or_more, parsed

API_VERSION = "claudie.io/v1beta1"

Count = Annotated[Whole, Field(ge=0, le=255)]
Names = Annotated[list[Text], one_or_more(Text)]
Word = Annotated[Text, AfterValidator(str.lower)]


class Entry(BaseModel):
    """A mapping in a manifest. It keeps the keys that it does not know, so that they can be listed."""

    model_config = ConfigDict(extra="allow", alias_generator=to_camel)

    _place: Place

    @model_validator(mode="before")
    @classmethod
    def _empty_means_unset(cls, data: Any) -> Any:
        return (
            {key: each for key, each in data.items() if each is not None} if isinstance(data, dict) else data
        )

    def at(self, *steps: str | int) -> Place:
        """Returns where it, or something inside it, is written."""
        return self._place.inside(*steps)

    def placed(self, place: Place) -> Iterator["Entry"]:
        """Tells this entry and all inside it where they are written, and yields them."""
        self._place = place
        yield self
        for name, field in type(self).model_fields.items():
            value, key = getattr(self, name), str(field.alias)
            if isinstance(value, Entry):
                yield from value.placed(place.inside(key))
            for index, each in enumerate(value if isinstance(value, list) else ()):
                if isinstance(each, Entry):
                    yield from each.placed(place.inside(key, index))


class Named(Entry):
    name: Text


class Provider(Named):
    provider_type: Word
    secret_ref: Any = None
    templates: Any = None
    templates_ref: Any = None


class ProviderSpec(Named):
    region: Word
    zone: Text = ""
    external_network_name: Text = ""


class Autoscaler(Entry):
    min: Count = 0
    max: Count = 0

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.min > self.max:
            raise ValueError("`min` is more than `max`; change one")
        return self


class Taint(Entry):
    key: Text
    value: Text = ""
    effect: Text


class NodePool(Named):
    labels: dict[str, Text | None] = Field(default_factory=dict)
    annotations: dict[str, Text | None] = Field(default_factory=dict)
    taints: list[Taint] = Field(default_factory=list)


class DynamicPool(NodePool):
    provider_spec: ProviderSpec
    server_type: Word
    image: Text = ""
    count: Count = 0
    autoscaler: Autoscaler = Field(default_factory=Autoscaler)
    storage_disk_size: Whole | None = None
    machine_spec: Any = None
    spot: bool = False


class StaticNode(Entry):
    endpoint: Annotated[IPv4Address | IPv6Address, parsed(ip_address, "the machine's IP address")]
    secret_ref: Any = None
    username: Any = None


class StaticPool(NodePool):
    nodes: list[StaticNode] = Field(default_factory=list)
    ssh_port: Any = None


class NodePools(Entry):
    dynamic: list[DynamicPool] = Field(default_factory=list)
    static: list[StaticPool] = Field(default_factory=list)


class ClusterPools(Entry):
    control: Names = Field(min_length=1)
    compute: Names = Field(default_factory=list)


class Cluster(Named):
    version: Annotated[Text, matching(r"v?\d{1,3}\.\d{1,3}(\.\d{1,3})?", "a version such as 1.34.0")]
    network: Text = ""
    pools: ClusterPools
    installation_proxy: Any = None


class Kubernetes(Entry):
    clusters: list[Cluster] = Field(default_factory=list)


class RoleSettings(Entry):
    proxy_protocol: bool = False
    sticky_sessions: bool = False


class Role(Named):
    protocol: Annotated[Literal["tcp", "udp"], BeforeValidator(lower_case)]
    port: Port
    target_port: Port
    target_pools: Names = Field(min_length=1)
    settings: RoleSettings | None = None


class Dns(Entry):
    # A domain, except at Google, where it is the name of a managed zone.
    dns_zone: Annotated[Word, AfterValidator(lambda name: name.removesuffix("."))]
    provider: Text
    hostname: Word = ""
    alternative_names: Names = Field(default_factory=list)


class Balancer(Named):
    roles: Names = Field(default_factory=list)
    dns: Dns | None = None
    targeted_k8s: Text = Field(alias="targetedK8s")
    pools: Names = Field(default_factory=list)


class LoadBalancers(Entry):
    roles: list[Role] = Field(default_factory=list)
    clusters: list[Balancer] = Field(default_factory=list)


class Spec(Entry):
    providers: list[Provider] = Field(default_factory=list)
    node_pools: NodePools = Field(default_factory=NodePools)
    kubernetes: Kubernetes = Field(default_factory=Kubernetes)
    load_balancers: LoadBalancers = Field(default_factory=LoadBalancers)

    @property
    def pools(self) -> list[NodePool]:
        return [*self.node_pools.dynamic, *self.node_pools.static]

    def pool(self, name: str) -> NodePool:
        return next(each for each in self.pools if each.name == name)

    def provider_type(self, name: str) -> str:
        return next(each.provider_type for each in self.providers if each.name == name)


class InputManifest(Entry):
    api_version: Literal["claudie.io/v1beta1"]
    kind: Literal["InputManifest"]
    metadata: Any = None
    spec: Spec
    status: Any = None


def read_manifests(file: Path, raw: bytes, notes: Notes) -> list[Spec]:
    """Returns the file's InputManifests, or raises a `FileError`. Of other objects it reads the kind."""
    specs: list[Spec] = []
    faults: list[Finding] = []
    for place, data in _objects(_documents(file, raw)):
        if data.get("kind") == "Secret":
            notes.left_out(place, "a Secret is never copied; the other notes say where each credential goes")
        elif data.get("kind") != "InputManifest":
            notes.left_out(place, "this is not an InputManifest")
        elif (result := validate(InputManifest, place.document, data, place.location)).findings:
            faults += result.findings
        elif result.model:
            _note_what_is_not_read(result.model, place, notes)
            specs.append(result.model.spec)
            faults += [*_broken_references(result.model.spec)] or _faulty_domains(result.model.spec)
    if not (specs or faults):
        faults.append(
            invalid_file(file, f"this holds no InputManifest of {API_VERSION}; name the file that does")
        )
    if faults:
        raise FileError(abridged(faults))
    return specs


def _documents(file: Path, raw: bytes) -> list[Document]:
    try:
        return parse_all(file, with_one_bom(raw), Builder())
    except FileError as error:
        # What is taken for an alias may be a Secret's value.
        findings = (replace(one, message=re.sub(r"^\*\S+", "this", one.message)) for one in error.findings)
        raise FileError(list(findings)) from None


def _objects(documents: list[Document]) -> Iterator[tuple[Place, dict[str, Any]]]:
    """Looks into a List, which is what `kubectl get -o yaml` prints."""
    for document in documents:
        match document.data:
            case {"kind": "List" | "InputManifestList", "items": list(items)}:
                found = [(Place(document, ("items", index)), each) for index, each in enumerate(items)]
            case data:
                found = [(Place(document), data)]
        yield from ((place, each if isinstance(each, dict) else {}) for place, each in found)


def _note_what_is_not_read(manifest: InputManifest, place: Place, notes: Notes) -> None:
    for entry in manifest.placed(place):
        for key in entry.model_extra or ():
            notes.left_out(entry.at(key), "no known version of Claudie has this key here")
    for key in ("metadata", "status"):
        if getattr(manifest, key):
            notes.left_out(manifest.at(key), "it describes the object in Claudie's own cluster")


def _broken_references(spec: Spec) -> Iterator[Finding]:
    balancers, clusters = spec.load_balancers, spec.kubernetes.clusters
    defined: dict[str, set[str]] = {}
    groups: dict[str, list[Any]] = {
        "provider": spec.providers,
        "pool": spec.pools,
        "cluster": clusters,
        "role": balancers.roles,
        "load balancer": balancers.clusters,
    }
    for kind, entries in groups.items():
        names = defined[kind] = set()
        for entry in entries:
            if entry.name in names:
                yield entry.at("name").fault(f"another {kind} has this name; rename one")
            names.add(entry.name)
    for kind, place, wanted in _references(spec):
        for name in (each for each in wanted if each not in defined[kind]):
            yield place.fault(f"there is no {kind} {name}; define it, or remove this")


def _faulty_domains(spec: Spec) -> Iterator[Finding]:
    for dns in (each.dns for each in spec.load_balancers.clusters):
        if dns and spec.provider_type(dns.provider) == "cloudflare":
            try:
                TypeAdapter(ZoneName).validate_python(dns.dns_zone)
            except ValidationError:
                yield dns.at("dnsZone").fault(f"{quoted(dns.dns_zone)} is not a domain such as example.com")


def _references(spec: Spec) -> Iterator[tuple[str, Place, list[str]]]:
    for pool in spec.node_pools.dynamic:
        yield "provider", pool.provider_spec.at("name"), [pool.provider_spec.name]
    for cluster in spec.kubernetes.clusters:
        yield "pool", cluster.pools.at("control"), cluster.pools.control
        yield "pool", cluster.pools.at("compute"), cluster.pools.compute
    for role in spec.load_balancers.roles:
        yield "pool", role.at("targetPools"), role.target_pools
    for balancer in spec.load_balancers.clusters:
        yield "role", balancer.at("roles"), balancer.roles
        yield "pool", balancer.at("pools"), balancer.pools
        yield "cluster", balancer.at("targetedK8s"), [balancer.targeted_k8s]
        if balancer.dns:
            yield "provider", balancer.dns.at("provider"), [balancer.dns.provider]
