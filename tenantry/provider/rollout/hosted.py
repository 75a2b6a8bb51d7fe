"""What a rollout knows of a control plane that is pods: it has no nodes, and its API must answer."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.readiness import UNSIGNED_WORKER
from tenantry.provider.rollout.control_plane import ControlPlaneRollout
from tenantry.provider.rollout.target import Target


class HostedControlPlaneRollout(ControlPlaneRollout):
    """Other resources start it, back it up, restore it and apply its manifests.

    The steps that it inherits go through a list of members, which is empty.
    """

    def bootstrap_once(self, snapshot: Path | None = None) -> list[str]:
        return [] if self._kubernetes.vip_answers() else ["the hosted API server does not answer"]

    def was_bootstrapped(self) -> bool:
        return True

    def join(self, due: Sequence[Target]) -> list[Target]:
        return []

    def on_a_member(self, work: Callable[[Target], None]) -> None:
        return

    def causes(self, wanted: Sequence[Target]) -> list[str]:
        ready = set()
        with suppress(TenantryError):
            ready = {name for name, node in self._kubernetes.api.nodes().items() if node.ready}
        suspects = [each for each in wanted if each.name in ready]
        return list(filter(None, self._steps.in_parallel(_missing_certificate, suspects)))


def _missing_certificate(worker: Target) -> str | None:
    try:
        worker.node.stage()
    except TemporaryError:
        return f"{worker.name} is silent, and {UNSIGNED_WORKER}"
    return None
