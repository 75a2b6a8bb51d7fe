"""What a tenant has installed in its cluster: its network plugin, load balancer and add-ons."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tenantry.fleet.schema.values import DNS_LABEL, NAME_PATTERN, Model, Text, checked_url, matching

# Pulumi reads a mapping with this key as one of its own objects, such as a file of the runner's.
_PULUMI_SIGNATURE_KEY = "4dabf18193072939515e22adb298388d"

Label = Annotated[Text, matching(DNS_LABEL, "a name of lower-case letters, digits and inner hyphens")]
ChartVersion = Annotated[Text, matching(r"v?\d+\.\d+\.\d+([-+][-+.\w]+)?", "an exact version, such as 1.2.3")]


def _repository_url(text: str) -> str:
    is_oci = text.startswith("oci://")
    return (
        checked_url(text.replace("oci", "https", 1)).replace("https", "oci", 1)
        if is_oci
        else checked_url(text)
    )


def _check_values(values: dict[str, Any]) -> dict[str, Any]:
    if _mentions_signature(values):
        raise ValueError(f"{_PULUMI_SIGNATURE_KEY} has a meaning to Pulumi; remove it")
    return _reject_secrets(values)


def _mentions_signature(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_mentions_signature, (*value, *value.values())))
    if isinstance(value, list | tuple):
        return any(map(_mentions_signature, value))
    return isinstance(value, str) and _PULUMI_SIGNATURE_KEY in value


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
            return bool(
                value.get("kind") == "Secret" and value.keys() & {"data", "stringData"}
            ) or holds_secret(list(value.values()))
        return isinstance(value, list) and any(map(holds_secret, value))

    if holds_secret(data):
        raise ValueError("a secret is never written here; create it with kubectl or a secrets operator")
    return data


RepositoryUrl = Annotated[Text, AfterValidator(_repository_url)]
Values = Annotated[dict[str, Any], AfterValidator(_check_values)]


class AddOn(Model):
    repository: (
        Annotated[Text, matching(NAME_PATTERN, "a name from fleet.yaml's `chartRepositories`")] | None
    ) = None
    chart: Label | None = None
    version: ChartVersion | None = None
    values: Values = Field(default_factory=dict)
    manifests: list[
        Annotated[dict[str, Any], BeforeValidator(_require_inline), AfterValidator(_check_manifest)]
    ] = Field(default_factory=list)
    namespace: Label | None = None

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


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two mappings recursively. Where both have a value, `over` wins."""

    def items() -> Iterator[tuple[str, Any]]:
        for key, value in over.items():
            both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
            yield key, merged(base[key], value) if both else value

    return {**base, **dict(items())}
