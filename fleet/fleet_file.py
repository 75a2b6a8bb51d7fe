"""stacks/fleet.yaml, the operator's file. Each kind of site has a model of its own in fleet.sites."""

from typing import Annotated, Any, Literal

from pydantic import Field

from fleet.add_ons import RepositoryUrl
from fleet.backup_settings import Backups
from fleet.errors import InputError
from fleet.runner_settings import RunnerSettings
from fleet.tenant_file import ClusterSettings
from fleet.values import Model, Name, Seconds, SecretRef, Text, matching, parse_seconds

TIMEOUT_VARIABLE = "TENANTRY_TIMEOUT"

Backend = Annotated[Text, matching(r"[a-z0-9]+://\S+", "a backend such as s3://bucket or file://./state")]


class State(Model):
    backend: Backend | None = None
    passphrase: SecretRef | None = None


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
        try:
            return parse_seconds(override) if override else self.ready_timeout
        except ValueError:
            raise InputError(
                f"The timeout {override!r} is not a time with a unit, such as 90s or 15m."
            ) from None
