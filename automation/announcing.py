"""Posts what an apply came to on the commit that it applied."""

from dataclasses import dataclass
from typing import Self

from automation.pull_requests.rendering import code_block
from clients.forges import Forge, forge_of
from clients.git import Repository
from fleet.errors import InputError
from fleet.loading import Fleet

_MOST_CAUSE_CHARACTERS = 10_000


@dataclass(frozen=True)
class Announcer:
    forge: Forge
    commit: str

    @classmethod
    def for_checkout(cls, fleet: Fleet) -> Self:
        repository, inside = Repository.around(fleet.folder)
        if repository.differs_in(inside):
            raise InputError(
                f"{fleet.folder} has changes that are not committed, so no commit can be reported on."
            )
        return cls(forge_of(fleet.file.runner.forge), repository.commit("HEAD"))

    def announce(self, tenant: str, outcome: str, cause: str | None) -> None:
        """A status has room for one line, so a failure gets a comment too."""
        self.forge.set_status(self.commit, tenant, ok=cause is None, description=cause or outcome)
        if cause:
            block = code_block([cause[:_MOST_CAUSE_CHARACTERS]])
            self.forge.comment_on_commit(self.commit, f"Tenantry could not apply `{tenant}`:\n\n{block}")
