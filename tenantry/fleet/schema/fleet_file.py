"""stacks/fleet.yaml, the operator's file. Each kind of site has a model of its own in tenantry.sites."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.add_ons import RepositoryUrl
from tenantry.fleet.schema.backups import Backups
from tenantry.fleet.schema.runner import RunnerSettings
from tenantry.fleet.schema.tenant_file import ClusterSettings
from tenantry.fleet.schema.values import Model, Name, Seconds, SecretRef, Text, matching, parse_seconds

TIMEOUT_VARIABLE = "TENANTRY_TIMEOUT"

Backend = Annotated[Text, matching(r"[a-z0-9]+://\S+", "a backend such as s3://bucket or file://./state")]
_BACKEND_SCHEMES = ("s3", "gs", "azblob", "postgres", "file", "https", "http")
Organization = Annotated[Text, matching(r"[A-Za-z0-9][-_.A-Za-z0-9]*", "the name of a Pulumi organization")]


def backend_problem(backend: str) -> str | None:
    """Says what is probably wrong with a backend's URL. A later Pulumi may know more schemes."""
    scheme = backend.partition("://")[0]
    if scheme in _BACKEND_SCHEMES:
        return None
    return f"Pulumi takes {scheme}:// for Pulumi Cloud; use one of {', '.join(_BACKEND_SCHEMES)}"


def is_pulumi_cloud(backend: str) -> bool:
    """Says whether a backend's URL is that of Pulumi Cloud, which may be self-hosted."""
    return backend.startswith(("https://", "http://"))


class State(Model):
    backend: Backend | None = None
    organization: Organization | None = None
    passphrase: SecretRef | None = None

    @model_validator(mode="after")
    def _has_an_organization_only_on_pulumi_cloud(self) -> Self:
        if self.organization and self.backend and not is_pulumi_cloud(self.backend):
            raise ValueError("only Pulumi Cloud has an `organization`, and `backend` is another; remove it")
        return self


class Management(Model):
    kubeconfig: SecretRef


class FleetFile(Model):
    api_version: Literal["tenantry/v1"]
    state: State = Field(default_factory=State)
    management: Management | None = None
    sites: dict[Name, dict[str, Any]]
    defaults: ClusterSettings = Field(default_factory=ClusterSettings)
    chart_repositories: dict[Name, RepositoryUrl] = Field(default_factory=dict)
    backups: Backups = Field(default_factory=Backups)
    runner: RunnerSettings = Field(default_factory=RunnerSettings)
    ready_timeout: Seconds = 15 * 60

    def timeout(self, override: str | None) -> int:
        """Returns how many seconds to wait for a cluster to become ready."""
        try:
            return parse_seconds(override) if override else self.ready_timeout
        except ValueError:
            raise InputError(
                f"The timeout {override!r} is not a time with a unit, such as 90s or 15m."
            ) from None
