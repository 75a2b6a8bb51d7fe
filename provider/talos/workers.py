"""Workers: changed together where that needs no reboot, and drained one by one where it does."""

from collections.abc import Sequence

from clients.talos import Change, Stage
from clients.waiting import WARNING, TemporaryError
from provider.talos.kubernetes_nodes import KubernetesNodes
from provider.talos.steps import Steps, Target, in_parallel


class Workers:
    def __init__(self, steps: Steps, nodes: KubernetesNodes) -> None:
        self._steps = steps
        self._nodes = nodes

    def converge(self, due: Sequence[Target]) -> None:
        # A Node of a new machine's name is a predecessor's, and carries its providerID.
        self.change(self._steps.configure_new(due, first=self._nodes.forget))

    def change(self, targets: Sequence[Target]) -> None:
        def apply_if_live(target: Target) -> Change:
            heading = f"{target.name} did not take its new config"
            change = self._steps.retry(heading, target.pending_change)
            if change is Change.LIVE:
                self._steps.retry(heading, lambda: target.node.configure(target.config))
            return change

        for target, change in zip(targets, in_parallel(apply_if_live, targets), strict=True):
            if change is Change.REBOOT:
                self._nodes.drain(target)
                self._steps.reconfigure(target)
                self._nodes.await_return(target)
                self._nodes.put_in_service(target)

    def retire(self, target: Target) -> None:
        """Reset first, or its kubelet could register the Node again."""
        try:
            if target.node.stage() is Stage.CONFIGURED and target.node.hostname() == target.name:
                target.node.reset_for_reuse()
                self._steps.wait(
                    f"{target.name} was not reset",
                    lambda: [f"{target.name} still runs"] if target.is_there() else [],
                )
        except TemporaryError as error:
            self._steps.progress(
                f"{WARNING}{error}. It was not reset, so its disk may hold the cluster's keys."
            )
        self._steps.retry(f"Node {target.name} was not deleted", lambda: self._nodes.forget(target))
