"""Gives a leaving node that is silent a moment to answer, since one that boots looks just like a dead one."""

from collections.abc import Sequence

from tenantry.clients.talos.node import Stage
from tenantry.clients.waiting import TemporaryError
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target

# It is short, since every removal of a dead node waits it out.
_GRACE_SECONDS = 15


class Grace:
    """Waits for each node at most once in a run."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._given: set[str] = set()

    def give(self, leaving: Sequence[Target]) -> None:
        targets = [each for each in leaving if each.spec.is_reachable and each.name not in self._given]
        self._given.update(each.name for each in targets)
        self._steps.wait_briefly(
            _GRACE_SECONDS, lambda: list(filter(None, self._steps.in_parallel(_sign_of_booting, targets)))
        )


def _sign_of_booting(target: Target) -> str | None:
    """Returns a problem if the node is silent, or may be on its way into etcd."""
    if target.is_known_to_be_held():
        return None
    try:
        stage = target.node.stage()
    except TemporaryError as error:
        return str(error)
    if stage is Stage.CONFIGURED and target.spec.control_plane and not target.has_healthy_etcd():
        return f"etcd on {target.name} is not healthy"
    return None
