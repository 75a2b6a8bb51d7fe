"""Takes a cluster's nodes to other versions, in the order that Kubernetes allows.

Talos goes first, since an old one may refuse a new Kubernetes. Then come the control plane's servers, and
only when all of those are new, any kubelet. A revert takes the kubelets back first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tenantry.clients.talos.node import release_in
from tenantry.provider.rollout.control_plane import ControlPlaneRollout
from tenantry.provider.rollout.node_operations import Reconfiguration, TalosUpgrade
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target
from tenantry.provider.rollout.workers import Workers


@dataclass(frozen=True)
class Upgrade:
    steps: Steps
    control_plane: ControlPlaneRollout
    workers: Workers
    take_snapshot: Callable[[], None]
    is_revert: bool

    def run(self, targets: Sequence[Target]) -> None:
        """Does the steps whose order matters. What is left afterwards is an ordinary change of config."""
        steps = self.steps
        steps.reset_deadline()
        found = steps.in_parallel(
            lambda each: steps.retry(f"{each.name} did not answer", each.node.installed), targets
        )
        live = {target.name: each for target, each in zip(targets, found, strict=True)}
        members = [each for each in targets if each.spec.control_plane]
        workers = [each for each in targets if not each.spec.control_plane]
        kubelets = {each.name: release_in(each.image_of("machine", "kubelet")) for each in targets}

        kubelets_go_back = any(live[each.name].kubelet > kubelets[each.name] for each in targets)
        if kubelets_go_back:
            self.workers.roll_out(workers, Reconfiguration(steps))
            self.control_plane.roll_out(members, Reconfiguration(steps))
        # A revert may be the cure for an etcd that cannot give a snapshot.
        elif not self.is_revert:
            self.take_snapshot()
        self.control_plane.roll_out(members, TalosUpgrade(steps))
        self.workers.roll_out(workers, TalosUpgrade(steps))
        if (
            not kubelets_go_back
            and len(members) > 1
            and any(live[each.name].kubelet < kubelets[each.name] for each in members)
        ):
            with_old_kubelets = [each.with_kubelet(live[each.name].kubelet_image) for each in members]
            self.control_plane.roll_out(with_old_kubelets, Reconfiguration(steps))
