"""Keeps the values of a tenant's `{$secret: NAME}` references, encrypted, and counts their changes.

Everything else takes the values from here. That lets the roster and the serial follow a change by its
revision, since any digest of a value could be guessed against.

A pull request's preview is given no value. A release that the branch leaves as it is gets the stored ones,
and so shows no change. Any other gets none, so that a branch cannot have a secret echoed.
"""

from collections.abc import Iterable
from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.resource import Resource
from tenantry.provider.wire import Properties


class SecretValues(Resource):
    type_token = "tenantry:talos:SecretValues"
    # `outdated` compares them, since they may be left out.
    advisory = ("given",)

    # By the secret's name, a text that is no secret, and that changes when the files give it another value.
    # It is empty for one that the files have dropped, and that a patch needs until the next window.
    sources: dict[str, str]
    # A digest of each release that uses a secret, with its references, by the release's name.
    releases: dict[str, str] = Field(default_factory=dict)
    # The values as they were just read, or None in a pull request's preview.
    given: dict[str, SecretStr] | None = Field(default=None, exclude=True)
    values: dict[str, SecretStr] = Field(default_factory=dict)
    # Of the secrets that were changed or added after the first run. No number is given out by two runs.
    revisions: dict[str, int] = Field(default_factory=dict)
    last_revision: int = 0
    # The releases that get no value in this preview.
    withheld_from: list[str] = Field(default_factory=list)

    @property
    def identifier(self) -> str:
        return "secret-values"

    def outdated(self, inputs: Properties) -> list[str]:
        return ["values"] if self.model_validate(inputs)._changed_since(self) else []

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        after = self.model_validate(inputs)
        if changed := sorted(after._changed_since(self) & self.sources.keys()):
            has = "is encrypted anew, and may have" if after.given is None else "has"
            yield from (Effect(f"the secret {name} {has} another value", False) for name in changed)

    @classmethod
    def previewed(cls, inputs: Properties, before: Self | None) -> Properties:
        return cls.model_validate(inputs)._following(before).model_dump()

    def create(self, progress: Progress) -> Self:
        return self._requiring_values()._following(None)

    def update(self, before: Self, progress: Progress) -> Self:
        return self._requiring_values()._following(before)

    def _requiring_values(self) -> Self:
        if self.given is None:
            raise TenantryError("These files are a pull request's, which can only be previewed.")
        return self

    def _changed_since(self, before: Self) -> set[str]:
        """Returns the secrets that are new or have another value. Without values, the sources decide."""
        if self.given is None:
            return {name for name, now in self.sources.items() if now and now != before.sources.get(name)}
        return {name for name, value in self.given.items() if value != before.values.get(name)}

    def _following(self, before: Self | None) -> Self:
        stored = before.values if before else {}
        if lost := sorted(name for name, source in self.sources.items() if not (source or name in stored)):
            raise TenantryError(
                f"The settings in force until the next window need the secret {lost[0]}. Put it back."
            )
        if before is None:
            return self.with_fields(
                values=self.given or {}, withheld_from=sorted(self.releases) if self.given is None else []
            )
        changed = self._changed_since(before)
        kept = self.sources.keys() - changed
        last = before.last_revision + 1 if changed else before.last_revision
        edited = [name for name, digest in self.releases.items() if digest != before.releases.get(name)]
        return self.with_fields(
            values={name: stored[name] for name in kept} | (self.given or {}),
            revisions={name: each for name, each in before.revisions.items() if name in kept}
            | dict.fromkeys(changed, last),
            last_revision=last,
            withheld_from=sorted(edited) if self.given is None else [],
        )
