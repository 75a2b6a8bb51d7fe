"""Manages the template of one Talos version and schematic, which CloudStack gets from the Image Factory."""

import re
from typing import Self

from tenantry.clients.talos import image_factory
from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.sites.cloudstack import state
from tenantry.sites.cloudstack.api.client import JOB_SECONDS, CloudStack, Row
from tenantry.sites.cloudstack.api.project import TenantProject, required
from tenantry.sites.cloudstack.resources.on_site import OnSite, zone_id

# The best first. On KVM, only a type that CloudStack knows to be paravirtual gets virtio devices.
_OS_TYPES = ("Other PV (64-bit)", "Other PV Virtio-SCSI (64-bit)", "Other Linux (64-bit)")
# What a template's status says while all is well, from before its download begins. Any other text is the
# reason of a failure.
_UNDER_WAY = re.compile(r"(?i)|Active|Processing|\d+% Downloaded|Installing Template|Download Complete")


class Template(OnSite):
    type_token = state.TEMPLATE
    # Another factory serves the same image.
    advisory = ("url",)

    zone: str
    url: str

    def _converge(self, project: TenantProject, progress: Progress) -> Self:
        for failed in (row for row in self._rows(project) if _has_failed(row)):
            project.api.change("deleteTemplate", id=failed["id"], forced=True)
        if not self._rows(project):
            # CloudStack would give up while the factory builds it.
            image_factory.build(self.url, progress)
            self._register(project.api)
        for polls in project.api.polls(f"CloudStack to download {self.url}", JOB_SECONDS):
            row = required(next(iter(self._rows(project)), None), f"the template {self.name}")
            if row.get("isready"):
                break
            if _has_failed(row):
                reason = row["status"].strip()
                raise TenantryError(f"CloudStack could not download {self.url}: {reason}. {_remedy(reason)}")
            if polls == 1:
                progress("waiting: CloudStack is downloading the image")
        return self

    def _read(self, project: TenantProject) -> Self | None:
        found = self._rows(project)
        return self._drifted(download=not any(row.get("isready") for row in found)) if found else None

    def _delete(self, project: TenantProject, progress: Progress) -> None:
        # A VM that was made from it has a disk of its own.
        for row in self._rows(project):
            project.api.change("deleteTemplate", id=row["id"], forced=True)

    def _rows(self, project: TenantProject) -> list[Row]:
        if project.own("template", project.templates(), self.name) is None:
            return []
        return sorted(
            (row for row in project.template_rows() if row["name"] == self.name),
            key=lambda row: str(row["id"]),
        )

    def _register(self, api: CloudStack) -> None:
        known = {row["description"]: row["id"] for row in api.list("listOsTypes", keyword="Other")}
        api.change(
            "registerTemplate",
            projectid=api.project_id,
            name=self.name,
            displaytext=self._mark(),
            url=self.url,
            zoneid=zone_id(api, self.zone),
            hypervisor="KVM",
            format="QCOW2",
            ostypeid=required(
                next(filter(None, map(known.get, _OS_TYPES)), None), f"the OS type {_OS_TYPES[0]}"
            ),
        )


def _has_failed(row: Row) -> bool:
    return not row.get("isready") and not _UNDER_WAY.fullmatch(row.get("status", "").strip())


def _remedy(reason: str) -> str:
    if re.search(r"redirect|returned 30[0-9]", reason):
        return (
            "The Image Factory sends downloads on to its cache. Have a root admin turn on the global setting "
            "store.download.follow.redirects, or set the site's `imageFactory` to one without such a cache."
        )
    return (
        "Its secondary storage VM must reach the site's `imageFactory`, and a private address must be in the "
        "global setting secstorage.allowed.internal.sites."
    )
