"""What a tenant has installed in its cluster: its network plugin, load balancer and add-ons."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tenantry.fleet.schema.values import DNS_LABEL, DNS_NAME, NAME_PATTERN, Model, Text, matching
from tenantry.fleet.secret_placeholders import is_placeholder
from tenantry.fleet.secret_references import is_reference

# What Helm takes as the name of a release.
ADD_ON_NAME_PATTERN = rf"(?!.{{54}}){DNS_NAME}"

AddOnName = Annotated[
    Text, matching(ADD_ON_NAME_PATTERN, "a name of up to 53 lower-case letters, digits and inner - and .")
]
Label = Annotated[Text, matching(DNS_LABEL, "a name of lower-case letters, digits and inner hyphens")]
ChartName = Annotated[
    Text, matching(r"[A-Za-z0-9][-_.A-Za-z0-9]{0,249}", "a name of letters, digits and -_., with no slash")
]
ChartVersion = Annotated[Text, matching(r"v?\d+\.\d+\.\d+([-+][-+.\w]+)?", "an exact version, such as 1.2.3")]
PodSecurityLevel = Literal["privileged", "baseline", "restricted"]


def _require_inline(manifest: Any) -> Any:
    if isinstance(manifest, str):
        raise ValueError("must be the object itself, and not the name of a file or a URL")
    return manifest


def _check_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    metadata = manifest.get("metadata")
    if not (
        manifest.get("apiVersion")
        and manifest.get("kind")
        and isinstance(metadata, dict)
        and metadata.get("name")
    ):
        raise ValueError("needs `apiVersion`, `kind` and `metadata.name`")
    return _reject_secrets(manifest)


def _reject_secrets(data: dict[str, Any]) -> dict[str, Any]:
    def holds_secret(value: Any) -> bool:
        if isinstance(value, dict):
            return _is_written_out_secret(value) or any(map(holds_secret, value.values()))
        return isinstance(value, list) and any(map(holds_secret, value))

    if holds_secret(data):
        raise ValueError("a secret is never written here; use {$secret: NAME} under `stringData`")
    return data


def _is_written_out_secret(data: dict[str, Any]) -> bool:
    """Beside a reference, a Secret may have plain text, such as a user's name or known hosts."""
    if data.get("kind") != "Secret":
        return False
    parts = data.get("data"), data.get("stringData")
    values = [each for part in parts for each in (part.values() if isinstance(part, dict) else [part])]
    return not any(map(is_reference, [*parts, *values])) and not all(map(_says_nothing, values))


def _says_nothing(value: Any) -> bool:
    return value in (None, "") or (isinstance(value, str) and is_placeholder(value))


Values = Annotated[dict[str, Any], AfterValidator(_reject_secrets)]


class AddOn(Model):
    repository: (
        Annotated[Text, matching(NAME_PATTERN, "a name from fleet.yaml's `chartRepositories`")] | None
    ) = None
    chart: ChartName | None = None
    version: ChartVersion | None = None
    values: Values = Field(default_factory=dict)
    manifests: list[
        Annotated[dict[str, Any], BeforeValidator(_require_inline), AfterValidator(_check_manifest)]
    ] = Field(default_factory=list)
    namespace: Label | None = None
    pod_security: PodSecurityLevel | None = None

    @model_validator(mode="after")
    def _is_chart_or_manifests(self) -> Self:
        chart_fields = self.model_fields_set & {"repository", "chart", "version", "values"}
        if bool(self.manifests) == bool(chart_fields) or (
            chart_fields and not (self.repository and self.chart and self.version)
        ):
            raise ValueError("give either `repository`, `chart` and `version`, or `manifests`")
        return self


class BuiltIn(Model):
    """A chart that Tenantry knows the values for."""

    version: ChartVersion | None = None
    values: Values = Field(default_factory=dict)


@dataclass(frozen=True)
class Installation:
    """One Helm release: either a chart with its values, or plain manifests."""

    name: str
    namespace: str
    # These three are empty for manifests.
    repository: str = ""
    chart: str = ""
    version: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    manifests: tuple[Mapping[str, Any], ...] = ()
    # The repository's `username` and `password`, if it needs them.
    login: Mapping[str, Any] = field(default_factory=dict)
    # The level that its namespace enforces, if the files set one.
    pod_security: PodSecurityLevel | None = None


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two mappings recursively. Where both have a value, `over` wins."""

    def is_mapping(value: Any) -> bool:
        return isinstance(value, Mapping) and not is_reference(value)

    def items() -> Iterator[tuple[str, Any]]:
        for key, value in over.items():
            both = is_mapping(value) and is_mapping(base.get(key))
            yield key, merged(base[key], value) if both else value

    return {**base, **dict(items())}
