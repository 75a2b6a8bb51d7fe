"""Workers, and what any node needs done through the Kubernetes API."""

from collections.abc import Sequence

from clients.kubernetes import Kubernetes
from clients.talos import Change, Stage
from clients.waiting import WARNING, TemporaryError
from fleet.readiness import UNINITIALIZED
from provider.talos.node_spec import NodeSpec
from provider.talos.steps import Steps, Target, in_parallel


class Workers:
    def __init__(self, steps: Steps, kubernetes: Kubernetes) -> None:
        self._steps = steps
        self._kubernetes = kubernetes

    def converge(self, due: Sequence[Target]) -> None:
        self.change(self._steps.configure_new(due, first=self.forget))

    def change(self, targets: Sequence[Target]) -> None:
        """Together where no reboot is needed, and one by one where it is."""

        def apply_if_live(target: Target) -> Change:
            heading = f"{target.name} did not take its new config"
            change = self._steps.retry(heading, target.pending_change)
            if change is Change.LIVE:
                self._steps.retry(heading, lambda: target.node.configure(target.config))
            return change

        for target, change in zip(targets, in_parallel(apply_if_live, targets), strict=True):
            if change is Change.REBOOT:
                self._steps.reconfigure(target)

    def forget(self, target: Target) -> None:
        """A Node of this name is a predecessor's, and carries its providerID."""
        self._kubernetes.delete_node(target.name)

    def retaint(self, target: Target, before: NodeSpec) -> None:
        """A worker's kubelet sets taints only when it first registers, and so does the CCM's taint."""
        spec = target.spec
        own_changed = not spec.control_plane and spec.taints != before.taints
        if not own_changed and spec.under_ccm == before.under_ccm:
            return

        def apply() -> None:
            add = list(spec.taints) if own_changed else []
            remove = [taint["key"] for taint in before.taints] if own_changed else []
            node = self._kubernetes.nodes().get(target.name)
            if not spec.under_ccm:
                remove.append(UNINITIALIZED)
            elif node and not node.provider_id:
                add.append({"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"})
            self._kubernetes.change_taints(target.name, add, remove)

        self._steps.retry(f"The taints of {target.name} were not changed", apply)

    def drain(self, target: Target) -> None:
        self._steps.restart_clock()
        self._steps.progress(f"draining {target.name}")
        self._steps.wait(f"{target.name} was not drained", lambda: self._kubernetes.drain(target.name))

    def retire(self, target: Target) -> None:
        """Reset first, or its kubelet could register the Node again."""
        try:
            if target.node.stage() is Stage.CONFIGURED:
                target.node.reset_for_reuse()
        except TemporaryError as error:
            self._steps.progress(
                f"{WARNING}{error}. It was not reset, so its disk still holds the cluster's keys."
            )
        self._steps.retry(f"Node {target.name} was not deleted", lambda: self.forget(target))
