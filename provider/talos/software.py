"""The versions that a cluster is being taken to. Every write waits for this, so a refusal touches nothing."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from pydantic import Field, SecretStr

from clients.pki import ClusterSecrets
from clients.talos import Installed, Stage, TalosNode
from clients.waiting import Progress, TemporaryError
from fleet import upgrades
from fleet.errors import TenantryError, listing
from fleet.values import parse_release
from provider.resource import Resource
from provider.wire import Properties

_FIELDS = ("talos", "kubernetes")


class Software(Resource):
    advisory = ("is_unborn",)

    secrets: SecretStr
    talos: str
    kubernetes: str
    # Of the nodes.
    addresses: list[str]
    is_unborn: bool
    # The version that each field had before.
    former: dict[str, str] = Field(default_factory=dict)

    @property
    def identifier(self) -> str:
        return "software"

    def check_change(self, inputs: Properties) -> None:
        """By what the nodes run, since only they know how far the last upgrade came."""
        changed = [field for field in _FIELDS if inputs[field] != getattr(self, field)]
        if changed and not inputs["is_unborn"] and (reasons := list(self._refusals(changed, inputs))):
            raise TenantryError(listing("The versions were refused, so nothing was changed.", reasons))

    def create(self, progress: Progress) -> Self:
        return self

    def update(self, before: Self, progress: Progress) -> Self:
        left = {
            field: getattr(before, field)
            for field in _FIELDS
            if getattr(before, field) != getattr(self, field)
        }
        # After a revert, the version that was tried is no way back.
        older = {
            field: each
            for field, each in left.items()
            if parse_release(each) < parse_release(getattr(self, field))
        }
        return self.having(
            former={field: each for field, each in before.former.items() if field not in left} | older
        )

    def _refusals(self, changed: list[str], inputs: Properties) -> Iterator[str]:
        secrets = ClusterSecrets(self.secrets.get_secret_value())
        with ThreadPoolExecutor(16) as pool:
            answers = list(pool.map(_ask, [secrets.node(each, each) for each in self.addresses]))
        installed = [each for each in answers if isinstance(each, Installed)]
        if not installed and None not in answers:
            return
        running = {
            "talos": {each.talos for each in installed},
            "kubernetes": {each.kubelet for each in installed},
        }
        running = {field: found or {parse_release(getattr(self, field))} for field, found in running.items()}
        for field in changed:
            former = parse_release(self.former[field]) if None in answers and field in self.former else None
            yield from upgrades.refusals(field, parse_release(inputs[field]), running[field], former)
        yield from upgrades.outrun(parse_release(inputs["talos"]), running["kubernetes"])


def _ask(node: TalosNode) -> Installed | Stage | None:
    try:
        return node.installed() if node.stage() is Stage.CONFIGURED else Stage.MAINTENANCE
    except TemporaryError:
        return None
