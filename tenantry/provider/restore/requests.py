"""Tells one restore from another, so that each happens once however often it is asked for."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.backups import RESTORE_VARIABLE
from tenantry.provider.wire import UNKNOWN, Properties


class RestoreRequest(NamedTuple):
    backup: str
    # Tells it from other restores of the same backup. Without one, it stands for any of them.
    id: str = ""

    def __str__(self) -> str:
        """Returns the form that the state holds."""
        return f"{self.backup} {self.id}".strip()

    @classmethod
    def parse(cls, stored: str) -> Self:
        backup, _, id_ = stored.partition(" ")
        return cls(backup, id_)

    def means(self, stored: str) -> bool:
        """Says whether it asks for this recorded restore."""
        return self.backup == self.parse(stored).backup and (not self.id or str(self) == stored)

    def is_new(self, history: Sequence[str]) -> bool:
        return bool(self.backup) and not any(map(self.means, history))

    def added_to(self, history: Sequence[str]) -> list[str]:
        return [*history, str(self)] if self.is_new(history) else list(history)


def is_due(tenant: str, wiped_for: str, asked: str, *, ended: str) -> bool:
    """Says whether etcd was wiped for another restore than the last that `ended`.

    A run that is not `asked` for that restore's backup stops here, so that it starts no empty cluster.
    """
    if wiped_for in ("", ended):
        return False
    if asked != RestoreRequest.parse(wiped_for).backup:
        raise unfinished(tenant, wiped_for)
    return True


def has_new_wipe(inputs: Properties, ended: str) -> bool:
    """Says whether a resource's input `wiped_for` calls for an update, after the restore that `ended`."""
    wiped_for = inputs.get("wiped_for", "")
    if wiped_for == UNKNOWN:
        # A preview does not know it if a wipe is due, and also if the state has no list of restores yet.
        return bool(inputs["restore_from"])
    return wiped_for not in ("", ended)


def unfinished(tenant: str, stored: str) -> TenantryError:
    """Returns the error of a run that comes upon a restore which was killed, or has failed."""
    backup = RestoreRequest.parse(stored).backup
    return TenantryError(
        f"The restore of {backup} did not end. To finish it, run: tenantry restore {tenant} --from {backup}\n"
        f"Under plain Pulumi, run: {RESTORE_VARIABLE}={backup} pulumi up"
    )
