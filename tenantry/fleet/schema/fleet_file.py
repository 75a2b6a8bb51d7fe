"""stacks/fleet.yaml, the operator's file. Each kind of site has a model of its own in tenantry.sites."""

from typing import Any, Literal

from pydantic import Field

from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.autoscaler import Autoscaler
from tenantry.fleet.schema.backups import Backups
from tenantry.fleet.schema.dns import DnsZones
from tenantry.fleet.schema.hosting import Hosting
from tenantry.fleet.schema.minimum import Minimum
from tenantry.fleet.schema.runner import RunnerSettings
from tenantry.fleet.schema.secrets import ChartRepositoryOrUrl, Grant, SecretName, Sops
from tenantry.fleet.schema.state import State
from tenantry.fleet.schema.tenant_file import ClusterSettings
from tenantry.fleet.schema.values import Model, Name, Seconds, SecretRef, parse_seconds

TIMEOUT_VARIABLE = "TENANTRY_TIMEOUT"


class Management(Model):
    kubeconfig: SecretRef
    hosting: Hosting | None = None
    autoscaler: Autoscaler | None = None


class FleetFile(Model):
    api_version: Literal["tenantry/v1"]
    state: State = Field(default_factory=State)
    management: Management | None = None
    sites: dict[Name, dict[str, Any]]
    defaults: ClusterSettings = Field(default_factory=ClusterSettings)
    minimum: Minimum = Field(default_factory=Minimum)
    chart_repositories: dict[Name, ChartRepositoryOrUrl] = Field(default_factory=dict)
    secrets: dict[SecretName, Grant] = Field(default_factory=dict)
    sops: Sops | None = None
    dns_zones: DnsZones = Field(default_factory=dict)
    backups: Backups = Field(default_factory=Backups)
    runner: RunnerSettings = Field(default_factory=RunnerSettings)
    ready_timeout: Seconds = 15 * 60

    @property
    def hosting(self) -> Hosting | None:
        return self.management.hosting if self.management else None

    def timeout(self, override: str | None) -> int:
        """Returns how many seconds to wait for a cluster to become ready."""
        try:
            return parse_seconds(override) if override else self.ready_timeout
        except ValueError:
            raise InputError(
                f"The timeout {override!r} is not a time with a unit, such as 90s or 15m."
            ) from None
