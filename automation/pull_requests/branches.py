"""Loads a branch's fleet beside its base's, and finds the tenants that it affects."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tenantry.clients.git import Repository
from tenantry.fleet.checks.minimum import pins_behind
from tenantry.fleet.errors import InputError
from tenantry.fleet.findings import Finding
from tenantry.fleet.loading import digests, proposals
from tenantry.fleet.loading.fleet import Fleet, Origin, load_fleet
from tenantry.sites.credentials import own_secrets, place_of


@dataclass(frozen=True)
class Proposal:
    """Holds a branch's fleet beside its base's, and says how they differ."""

    base: Fleet
    # The fleet exactly as the branch has it. It is only validated.
    written: Fleet
    # The branch's fleet with the base's endpoints and secret references. This is what is previewed.
    guarded: Fleet
    # The fields of fleet.yaml that the branch changes, but that the preview takes from the base.
    ignored: tuple[str, ...]

    @property
    def errors(self) -> list[Finding]:
        return [*self.written.faults_of(self.written.names()), *self._borrowed_credentials.values()]

    @cached_property
    def _borrowed_credentials(self) -> dict[str, Finding]:
        """Finds each tenant whose name or id would give it the credential that the base gives to another.

        No clash shows that if the branch also deletes or edits the other's file.
        """
        owners: dict[str, set[str]] = {}
        for name, tenant in self.base.tenants.items():
            for secret in own_secrets(tenant):
                owners.setdefault(place_of(secret), set()).add(name)
        return {
            name: tenant.document.finding(
                ("id",),
                f"this would give {name} the credential of {min(others)}, so it was not previewed; choose "
                f"another id or name, or first merge the change that takes it from {min(others)}",
            )
            for name, tenant in self.guarded.tenants.items()
            for secret in own_secrets(tenant)
            if (others := owners.get(place_of(secret))) and name not in others
        }

    @property
    def affected(self) -> list[str]:
        """Lists the tenants to preview, except any that is invalid or on a site that the base lacks."""
        before = self.base.tenants
        return [
            name
            for name, tenant in sorted(self.guarded.tenants.items())
            if name in self.written.tenants
            and name not in self.written.file.runner.destroy
            and name not in self._borrowed_credentials
            and (name not in before or self._is_resumed(name) or digests.tenants_differ(before[name], tenant))
        ]

    @property
    def held_back(self) -> dict[str, list[Finding]]:
        """Returns, by tenant, the pins that keep it from a version that the branch gives to others."""
        return {
            name: pins
            for name, tenant in sorted(self.written.tenants.items())
            if (before := self.base.tenants.get(name)) and (pins := pins_behind(tenant, before))
        }

    def _is_resumed(self, name: str) -> bool:
        """Says whether the branch unpauses the tenant, or takes it off `runner.destroy`.

        Everything that was merged in the meantime is then applied, even if the tenant's file is the same.
        """
        before, after = self.base.file.runner, self.written.file.runner
        return name in before.destroy or (
            before.policy_for(name).paused and not after.policy_for(name).paused
        )

    @property
    def not_previewed(self) -> list[str]:
        """Lists the tenants that cannot be previewed, because they need an address that the base lacks."""
        return sorted(self.written.tenants.keys() - self.guarded.tenants.keys())

    @property
    def removed(self) -> list[str]:
        """Lists the tenants whose files the branch deletes without asking for them to be destroyed."""
        return sorted({*self.base.names()} - {*self.written.names(), *self.written.file.runner.destroy})

    @property
    def destroyed(self) -> list[str]:
        """Lists the tenants that merging destroys.

        A paused tenant is destroyed by the change that unpauses it.
        """

        def to_destroy(fleet: Fleet) -> set[str]:
            return {
                name for name in fleet.file.runner.destroy if not fleet.file.runner.policy_for(name).paused
            }

        return sorted(to_destroy(self.written) - to_destroy(self.base))


@dataclass(frozen=True)
class Base:
    """Holds the fleet at the commit that a branch would be merged into."""

    repository: Repository
    # The fleet's path in the repository.
    subfolder: str
    commit: str
    fleet: Fleet


def base_of(folder: Path, reference: str, scratch: Path) -> Base:
    """Exports the fleet's folder at this reference into `scratch`, and loads it."""
    repository, subfolder = Repository.containing(folder)
    commit = repository.commit(reference)
    repository.export(commit, subfolder, scratch / "base")
    if not any((scratch / "base").glob("fleet.y*ml")):
        raise InputError(
            f"{reference} has no {subfolder}/fleet.yaml, which endpoints are taken from. Merge that first."
        )
    try:
        return Base(repository, subfolder, commit, load_fleet(scratch / "base", Origin(home=folder)))
    except InputError as error:
        problem = str(error).replace(str(scratch / "base"), f"{reference}:{subfolder}")
        raise InputError(f"The base has no fleet that endpoints could be taken from.\n{problem}") from None


def proposal_of(base: Base, head: str | None, scratch: Path) -> Proposal:
    """Loads the fleet as merging `head` would leave it. Without `head`, it loads the working tree."""
    home = branch = base.fleet.home
    if head:
        merged = base.repository.merged(base.commit, base.repository.commit(head))
        base.repository.export(merged, base.subfolder, branch := scratch / "branch")
    written = load_fleet(branch, Origin(home), earlier=base.fleet)
    ignored = proposals.guard_fleet_file(written.document, base.fleet.document).ignored
    guarded = load_fleet(branch, Origin(home, base.fleet.document.file), earlier=written)
    return Proposal(base.fleet, written, guarded, ignored)
