"""Counts the runs that change a tenant, so that an outdated state is refused before anything is written.

The state gets each new serial before the site's record does. So a run that is killed leaves the state level
with the site or ahead of it, and only a state that has missed a run can be behind.
"""

from typing import Self

from tenantry.clients.waiting import Progress
from tenantry.provider.resource import Resource
from tenantry.provider.wire import Properties
from tenantry.sites.state import refuse_outdated_state


class Serial(Resource):
    type_token = "tenantry:talos:Serial"
    advisory = ("recorded", "is_from_a_backup")

    tenant: str
    # Of all that the tenant consists of. The serial rises when this changes.
    digest: str
    # The serial in the site's record, or 0 if it has none.
    recorded: int
    # Whether the state was begun from a backup's CAs. It then goes on from the site's serial.
    is_from_a_backup: bool
    serial: int = 0

    @classmethod
    def check_new(cls, inputs: Properties) -> None:
        if not inputs["is_from_a_backup"]:
            refuse_outdated_state(inputs["tenant"], 0, int(inputs["recorded"]))

    def check_change(self, inputs: Properties) -> None:
        refuse_outdated_state(self.tenant, self.serial, int(inputs["recorded"]))

    @property
    def identifier(self) -> str:
        return "serial"

    def outdated(self, inputs: Properties) -> list[str]:
        """A record that is behind, as after a repair by hand, would let older states pass."""
        return ["recorded"] if inputs["recorded"] < self.serial else []

    def create(self, progress: Progress) -> Self:
        return self.with_fields(serial=self.recorded + 1)

    def update(self, before: Self, progress: Progress) -> Self:
        return self.with_fields(serial=before.serial + 1)
