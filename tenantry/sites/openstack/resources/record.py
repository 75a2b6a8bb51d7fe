"""Manages the site's record of the tenant. Deleting it deletes all that bears the tenant's mark."""

from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.provider.wire import Properties
from tenantry.sites.cloud.plan.marks import BOOTSTRAPPED, SERIAL, Mark
from tenantry.sites.openstack import state
from tenantry.sites.openstack.api import deletion
from tenantry.sites.openstack.api.errors import ForeignObjectError
from tenantry.sites.openstack.api.project import Project, path_of, required
from tenantry.sites.openstack.plan import names
from tenantry.sites.openstack.plan.collections import NETWORK, SECURITY_GROUPS
from tenantry.sites.openstack.plan.model import Place
from tenantry.sites.openstack.plan.record import PLACE, Endpoint, Record
from tenantry.sites.openstack.plan.snapshot import Item, oldest_first
from tenantry.sites.openstack.resources.on_site import InProject, project_at
from tenantry.sites.state import OutdatedStateError, refuse_outdated_state


class SiteRecord(InProject):
    type_token = state.RECORD
    advisory = ("bootstrapped",)

    # The labels of the `Mark` but for the next two, so that a preview can tell its change from any other run.
    mark: dict[str, str]
    serial: int
    # What a new record says. Afterwards only the rollout writes that.
    bootstrapped: bool = False
    # As in `Record`.
    endpoint: Endpoint
    generation: int
    rotation: str
    makes_credentials: bool

    project_id: str = ""

    @property
    def identifier(self) -> str:
        return names.RECORD

    def check_change(self, inputs: Properties) -> None:
        """Refuses another project or region, before the run builds a second cluster there."""
        if inputs["place"] == self.place:
            return
        place = Place(**inputs["place"])
        there = project_at(place)
        moves = (place.region, place.project_name) != (self.place["region"], self.place["project_name"])
        if moves or there is None or there.id != self.project_id:
            raise TenantryError(
                f"{self.tenant} was made in the project {self.place['project_name'] or self.project_id} in "
                f"{self.place['region']}, and cannot move. Put its login, `region`, `domain` and "
                "`projectPrefix` back, or destroy it first."
            )

    def create(self, progress: Progress) -> Self:
        return self._written(None)

    def update(self, before: Self, progress: Progress) -> Self:
        return self._written(before)

    def read(self) -> Self:
        """It stays in the state even if it is gone, since the plugin's resources are deleted with it."""
        if self.project is None or (item := self._find(self.project)) is None:
            return self.with_fields(drift=["record"])
        live = Record.of(item)
        return self.with_fields(
            **{**vars(live), "mark": dict.fromkeys(self.mark, "") | live.mark.steady_labels()},
            serial=live.mark.serial,
            project_id=self.project.id,
            drift=[],
        )

    def delete(self, progress: Progress) -> None:
        if self.project:
            self._find(self.project)
            deletion.empty(self.project, progress)

    def _record(self, *, serial: int, bootstrapped: bool) -> Record:
        mark = Mark.of({**self.mark, SERIAL: str(serial), BOOTSTRAPPED: str(bootstrapped).lower()}, PLACE)
        return Record(mark, self.endpoint, self.generation, self.rotation, self.makes_credentials)

    def _written(self, before: Self | None) -> Self:
        project = required(self.project, self.tenant)

        def attempt() -> None:
            if (item := self._find(project)) is None:
                first = self._record(serial=self.serial, bootstrapped=self.bootstrapped)
                self._require_alone(
                    project, project.create(SECURITY_GROUPS, names.RECORD, description=str(first))
                )
                return
            live = Record.of(item)
            # A run from another copy of the state may have come between the plan and this write.
            refuse_outdated_state(self.tenant, self.serial, live.mark.serial)
            known = [
                each._record(serial=self.serial, bootstrapped=live.mark.bootstrapped)
                for each in filter(None, [self, before])
            ]
            if live.mark.serial == self.serial and live not in known:
                raise OutdatedStateError(self.tenant, f"another run has given the site serial {self.serial}")
            if live != known[0]:
                project.update(item, description=str(known[0]))

        project.api.repeating(attempt)
        return self.with_fields(project_id=project.id, drift=[])

    def _find(self, project: Project) -> Item | None:
        item = project.find(SECURITY_GROUPS, names.RECORD)
        if item and Record.of(item).mark.ca != self._record(serial=0, bootstrapped=False).mark.ca:
            raise ForeignObjectError(
                f"The project of {self.tenant} holds a cluster with another CA, so it was left alone. Use "
                "the backend that has that cluster's state."
            )
        return item

    def _require_alone(self, project: Project, made: Item) -> None:
        """Names are not unique, so of two runs that claim one project at once, the later takes that back."""
        records = (each for each in project.every(SECURITY_GROUPS) if each.key == names.RECORD)
        if rivals := oldest_first(each for each in records if each.marking != made.marking):
            project.api.delete(NETWORK, path_of(made))
            raise ForeignObjectError(
                f"Another run has claimed the project for {rivals[0].owner}. Give {self.tenant} its own."
            )
