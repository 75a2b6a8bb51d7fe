"""Manages the project that Tenantry makes for a tenant, and its limits."""

from typing import Self

from pydantic import Field

from tenantry.clients.waiting import Progress
from tenantry.sites.cloud.plan.marks import CA
from tenantry.sites.cloudstack import state
from tenantry.sites.cloudstack.api import leftovers
from tenantry.sites.cloudstack.api.client import JOB_SECONDS
from tenantry.sites.cloudstack.api.project import TenantProject, project_row, required
from tenantry.sites.cloudstack.plan.limits import TYPES
from tenantry.sites.cloudstack.resources.on_site import OnSite


class Project(OnSite):
    type_token = state.PROJECT
    advisory = ("peak",)

    # Both are by `limits.TYPES`. Until it ends, a run that shrinks the tenant may pass its new limits.
    limits: dict[str, int]
    peak: dict[str, int] = Field(default_factory=dict)

    def _project_to_write(self) -> TenantProject:
        api = self.api
        if self._open() is None:
            api.change("createProject", name=self.name, displaytext=self._mark(**{CA: self.ca}))
        # One that a killed run has asked for is listed before it takes anything.
        for _ in api.polls(f"CloudStack to activate the project {self.name}", JOB_SECONDS):
            if required(project_row(api, self.tenant, ""), f"the project {self.name}")["state"] != "Disabled":
                break
        return super()._project_to_write()

    def _converge(self, project: TenantProject, progress: Progress) -> Self:
        api = project.api
        # A project that a destroy kept for its volumes is no cluster's.
        if CA not in project.project.labels:
            api.change("updateProject", id=api.project_id, displaytext=self._mark(**{CA: self.ca}))
        for name, limit in self._wrong_limits(project).items():
            api.change("updateResourceLimit", projectid=api.project_id, resourcetype=TYPES[name], max=limit)
        return self

    def _read(self, project: TenantProject) -> Self | None:
        return self._drifted(limits=self._wrong_limits(project)) if CA in project.project.labels else None

    def _delete(self, project: TenantProject, progress: Progress) -> None:
        leftovers.clear(project, progress)
        leftovers.release_project(project, progress)

    def _wrong_limits(self, project: TenantProject) -> dict[str, int]:
        # From 4.20 on, a type has a further row for each host or storage tag that is limited.
        listed = project.api.list("listResourceLimits")
        live = {int(row["resourcetype"]): row["max"] for row in listed if not row.get("tag")}
        wanted = {name: max(limit, self.peak.get(name, 0)) for name, limit in self.limits.items()}
        return {name: limit for name, limit in wanted.items() if live.get(TYPES[name]) != limit}
