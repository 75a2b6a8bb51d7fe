"""Takes a cluster's nodes to other versions, in the order that Kubernetes allows.

Talos goes first, since an old one may refuse a new Kubernetes. Then come the control plane's servers, and
only when all of those are new, any kubelet. A revert takes the kubelets back first. So a node keeps its old
kubelet until its new API server has been seen to serve, which is what lets that version be put back.
A node whose boot waits for its config gets that, with any new servers, straight after its own Talos.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tenantry.clients.talos.node import SERVERS, release_in
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.provider.rollout.control_plane import ControlPlaneRollout
from tenantry.provider.rollout.kubernetes_nodes import KubernetesNodes
from tenantry.provider.rollout.node_operations import Reconfiguration, TalosUpgrade
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target
from tenantry.provider.rollout.workers import Workers

_API_SERVER = "kube-apiserver"
_KUBELET = ("machine", "kubelet")


@dataclass(frozen=True)
class Upgrade:
    steps: Steps
    kubernetes: KubernetesNodes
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
        kubelets = {each.name: release_in(each.image_of(*_KUBELET)) for each in targets}

        self._pull_images([each for each in targets if live[each.name].kubelet < kubelets[each.name]])
        kubelets_go_back = any(live[each.name].kubelet > kubelets[each.name] for each in targets)
        if kubelets_go_back:
            self.workers.roll_out(workers, Reconfiguration(steps))
            self.control_plane.roll_out(members, Reconfiguration(steps))
        # A revert may be the cure for an etcd that cannot give a snapshot.
        elif not self.is_revert:
            self.take_snapshot()
        self.control_plane.roll_out(members, TalosUpgrade(steps, self.kubernetes))
        self.workers.roll_out(workers, TalosUpgrade(steps, self.kubernetes))
        if not kubelets_go_back and any(live[each.name].kubelet < kubelets[each.name] for each in members):
            with_old_kubelets = [each.with_kubelet(live[each.name].kubelet_image) for each in members]
            self.control_plane.roll_out(with_old_kubelets, Reconfiguration(steps))

    def _pull_images(self, targets: Sequence[Target]) -> None:
        """Pulls what the nodes will run, since Talos stops a server before it finds its image missing."""

        def pull(target: Target) -> None:
            servers = SERVERS.values() if target.spec.control_plane else ()
            for path in (*(("cluster", key) for key in servers), _KUBELET):
                self.steps.retry(
                    "An image was not pulled",
                    partial(target.node.pull, target.image_of(*path), is_for_a_service=path == _KUBELET),
                )

        if not targets:
            return
        self.steps.progress(f"pulling the images of Kubernetes {targets[0].spec.kubernetes}")
        try:
            self.steps.in_parallel(pull, targets)
        except TenantryError as error:
            raise TenantryError(
                f"{error}\nThe upgrade changed no node in this run. Check `kubernetes`. The nodes pull with "
                "the config that they have, so change `registryMirrors` or `proxy` first, by itself."
            ) from None
        self.steps.reset_deadline()


def failed_members(members: Sequence[Target], kubernetes: KubernetesNodes) -> list[Target]:
    """Returns the members whose API server is down with a version that an upgrade gave it, and is not wanted.

    None of them is given a newer kubelet than it has.
    """
    found = []
    for each in members:
        with suppress(TemporaryError):  # it is new, or is booting
            if kubernetes.api_server_answers(each) or not (pod := each.node.static_pods().get(_API_SERVER)):
                continue
            live, wanted = each.node.installed(), release_in(each.image_of(*_KUBELET))
            image = pod["spec"]["containers"][0]["image"]
            is_from_an_upgrade = f":v{min(live.kubelet, wanted)}" not in image
            if is_from_an_upgrade and image != each.image_of("cluster", SERVERS[_API_SERVER]):
                found.append(each.with_kubelet(live.kubelet_image) if live.kubelet < wanted else each)
    return found
