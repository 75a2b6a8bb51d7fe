"""Posts the outcome of an apply on the commit that was applied."""

from dataclasses import dataclass
from typing import Self

from tenantry.automation.pull_requests.rendering import code_block
from tenantry.automation.reconcile.record import Run, TenantRecord
from tenantry.clients.forges import Forge, forge_of
from tenantry.clients.git import Repository
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.values import is_name

_MAX_CAUSE_LENGTH = 10_000


@dataclass(frozen=True)
class CommitReporter:
    """Posts tenants' outcomes on one commit."""

    forge: Forge
    commit: str

    @classmethod
    def for_checkout(cls, fleet: Fleet) -> Self:
        """Returns a reporter for HEAD. It refuses a fleet with uncommitted changes."""
        repository, subfolder = Repository.containing(fleet.folder)
        if repository.has_uncommitted_changes(subfolder):
            raise InputError(
                f"{fleet.folder} has changes that are not committed, so no commit can be reported on."
            )
        return cls(forge_of(fleet.file.runner.forge), repository.commit("HEAD"))

    def post_outcome(self, tenant: str, outcome: str, cause: str | None) -> None:
        """Sets the tenant's status on the commit. `cause` is None for a success.

        A status has room for only one line, so a failure gets a comment too.
        """
        tenant = tenant if is_name(tenant) else "a misnamed file"
        self.forge.set_status(self.commit, tenant, ok=cause is None, description=cause or outcome)
        if cause:
            block = code_block([cause[:_MAX_CAUSE_LENGTH]])
            self.forge.comment_on_commit(self.commit, f"Tenantry could not apply `{tenant}`:\n\n{block}")


def status_to_post(
    before: TenantRecord, after: TenantRecord, run: Run | None
) -> tuple[str, str | None] | None:
    """Returns the outcome and the cause of failure to post on the commit, or None if nothing is new.

    A routine run towards a goal that was already reached is not posted, and neither is a retry that fails
    again.
    """
    synced, earlier, attempt = after.conditions.get("Synced"), before.attempt, after.attempt
    if run is None:
        is_newly_blocked = after.state in ("InvalidFile", "Held") and synced != before.conditions.get(
            "Synced"
        )
        return (after.state, synced.message) if synced and is_newly_blocked else None
    if attempt is None or run.outcome == "stopped" or attempt.failures > 1:
        return None
    is_its_window = before.deferred is not None and (bool(run.error) or after.deferred is None)
    if earlier and earlier.ok and earlier.goal == attempt.goal and not is_its_window:
        return None
    return f"{after.state} ({run.changes})", run.error or None
