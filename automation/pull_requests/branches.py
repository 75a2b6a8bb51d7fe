"""Loads a branch's fleet beside its base's, and finds the tenants that it affects."""

from dataclasses import dataclass
from pathlib import Path

from tenantry.clients.git import Repository
from tenantry.fleet.errors import InputError
from tenantry.fleet.findings import Finding
from tenantry.fleet.loading import digests, proposals
from tenantry.fleet.loading.fleet import Fleet, Origin, load_fleet


@dataclass(frozen=True)
class Proposal:
    base: Fleet
    # As the branch has it, for its faults.
    written: Fleet
    # With the base's endpoints and secret references, for its previews.
    guarded: Fleet
    ignored: tuple[str, ...]

    @property
    def faults(self) -> list[Finding]:
        return sorted({fault for name in self.written.names() for fault in self.written.findings_for(name)})

    @property
    def affected(self) -> list[str]:
        """A tenant with a fault, or on a site that the base lacks, cannot be previewed."""
        before = self.base.tenants
        return [
            name
            for name, tenant in sorted(self.guarded.tenants.items())
            if name in self.written.tenants
            and name not in self.written.file.runner.destroy
            and (
                name not in before or self._is_released(name) or digests.tenants_differ(before[name], tenant)
            )
        ]

    def _is_released(self, name: str) -> bool:
        """Then all that was merged in the meantime is applied."""
        before, after = self.base.file.runner, self.written.file.runner
        return name in before.destroy or (
            before.policy_for(name).paused and not after.policy_for(name).paused
        )

    @property
    def not_previewed(self) -> list[str]:
        """Those that need an address which the base lacks."""
        return sorted(self.written.tenants.keys() - self.guarded.tenants.keys())

    @property
    def removed(self) -> list[str]:
        return sorted({*self.base.names()} - {*self.written.names(), *self.written.file.runner.destroy})

    @property
    def destroyed(self) -> list[str]:
        """One that was paused is destroyed by the change that lets it go on."""

        def doomed(fleet: Fleet) -> set[str]:
            return {
                name for name in fleet.file.runner.destroy if not fleet.file.runner.policy_for(name).paused
            }

        return sorted(doomed(self.written) - doomed(self.base))


@dataclass(frozen=True)
class Base:
    repository: Repository
    # The fleet's path in the repository.
    inside: str
    commit: str
    fleet: Fleet


def base_of(folder: Path, reference: str, scratch: Path) -> Base:
    repository, inside = Repository.containing(folder)
    commit = repository.commit(reference)
    repository.export(commit, inside, scratch / "base")
    if not any((scratch / "base").glob("fleet.y*ml")):
        raise InputError(
            f"{reference} has no {inside}/fleet.yaml, which endpoints are taken from. Merge that first."
        )
    try:
        return Base(repository, inside, commit, load_fleet(scratch / "base", Origin(home=folder)))
    except InputError as error:
        problem = str(error).replace(str(scratch / "base"), f"{reference}:{inside}")
        raise InputError(f"The base has no fleet that endpoints could be taken from.\n{problem}") from None


def proposal_of(base: Base, head: str | None, scratch: Path) -> Proposal:
    """Without `head`, the branch is the fleet's folder as it is."""
    home = branch = base.fleet.home
    if head:
        merged = base.repository.merged(base.commit, base.repository.commit(head))
        base.repository.export(merged, base.inside, branch := scratch / "branch")
    written = load_fleet(branch, Origin(home), earlier=base.fleet)
    ignored = proposals.guard_fleet_file(written.document, base.fleet.document).ignored
    guarded = load_fleet(branch, Origin(home, base.fleet.document.file), earlier=written)
    return Proposal(base.fleet, written, guarded, ignored)
