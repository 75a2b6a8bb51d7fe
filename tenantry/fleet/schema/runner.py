"""`runner` in fleet.yaml: how changes are applied.

It is in the operator's file, so no tenant can block one.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tenantry.fleet.schema.values import (
    DNS_LABEL,
    FleetPath,
    Model,
    Name,
    Seconds,
    SecretRef,
    Text,
    Url,
    matching,
    one_or_more,
)
from tenantry.fleet.schema.windows import WrittenWindow

GITEA_API_PATH = "/api/v1"

RepositoryName = Annotated[Text, matching(r"\w[-\w.]*(/\w[-\w.]*)*", "a repository such as OWNER/NAME")]
WaveSize = Annotated[Text, matching(r"[1-9][0-9]{0,4}|([1-9][0-9]?|100)%", "a size such as 3 or 25%")]


class ForgeSettings(Model):
    kind: Literal["github", "gitlab", "gitea", "forgejo"]
    api: Url | None = None
    repository: RepositoryName
    token: SecretRef

    @model_validator(mode="after")
    def _names_a_server_that_has_no_default(self) -> Self:
        if self.kind in ("gitea", "forgejo") and not (self.api or "").endswith(GITEA_API_PATH):
            raise ValueError(f"{self.kind} needs `api`, such as https://git.example.com{GITEA_API_PATH}")
        return self


class Policy(Model):
    drift: Literal["report", "correct"] = "report"
    paused: bool = False
    heal: bool = True
    replace_after: Seconds = 15 * 60
    # When the runner may reboot or replace nodes. With none, it always may.
    windows: Annotated[list[WrittenWindow], one_or_more(str)] = Field(default_factory=list, max_length=32)


class Intervals(Model):
    git: Seconds = 60
    sweep: Seconds = 60
    refresh: Seconds = 24 * 3600
    retry: Seconds = 3600
    lease: Seconds = 30


class RunnerSettings(Policy):
    tenants: dict[Name, Policy] = Field(default_factory=dict)
    destroy: list[Name] = Field(default_factory=list)
    waves: list[WaveSize] = Field(default_factory=lambda: ["1", "25%"], min_length=1)
    canaries: list[Name] = Field(default_factory=list)
    intervals: Intervals = Field(default_factory=Intervals)
    folder: FleetPath | None = None
    namespace: Annotated[Text, matching(DNS_LABEL, "a Kubernetes namespace")] | None = None
    forge: ForgeSettings | None = None

    @model_validator(mode="after")
    def _keeps_records_in_one_place(self) -> Self:
        if self.folder and self.namespace:
            raise ValueError("the records go to `folder` or to `namespace`; remove one")
        return self

    def policy_for(self, tenant: str) -> Policy:
        return self.overridden_by(self.tenants[tenant]) if tenant in self.tenants else self
