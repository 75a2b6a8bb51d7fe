"""What can be done to a node that is in the cluster. The control plane and the workers decide when."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from tenantry.clients.talos.node import ConfigChange, release_in
from tenantry.fleet.errors import TenantryError
from tenantry.provider.rollout.kubernetes_nodes import KubernetesNodes
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target


class NodeOperation(Protocol):
    # Whether the node then runs the Kubernetes of its config.
    sets_config: ClassVar[bool]

    def needed(self, target: Target) -> ConfigChange:
        """Returns the change that the live node needs, so that the next run finishes one that was killed."""

    def apply(self, target: Target) -> None: ...


@dataclass(frozen=True)
class Reconfiguration:
    """Gives a node its config, and its machine its size."""

    sets_config: ClassVar[bool] = True
    steps: Steps

    def needed(self, target: Target) -> ConfigChange:
        change = self.steps.retry(f"{target.name} did not answer", target.pending_change)
        return ConfigChange.REBOOT if target.needs_resize() else change

    def apply(self, target: Target) -> None:
        steps, node, heading = self.steps, target.node, f"{target.name} did not take its new config"
        boot = steps.retry(heading, node.boot_id)
        steps.progress(f"configuring {target.name}")
        if steps.retry(heading, lambda: node.configure(target.config)) is ConfigChange.REBOOT:
            steps.await_reboot(target, boot)
        if target.needs_resize():
            steps.resize(target)


@dataclass(frozen=True)
class TalosUpgrade:
    """Installs the wanted Talos version and extensions on a node, which reboots it.

    If an extension then waits for the node's new config or size, the node gets them at once. Left to wait for
    the other nodes, it could reboot without a drain, and roll back.
    """

    sets_config: ClassVar[bool] = False
    steps: Steps
    kubernetes: KubernetesNodes

    def needed(self, target: Target) -> ConfigChange:
        if not self._is_installed(target):
            return ConfigChange.REBOOT
        early = self._early_config(target)
        return Reconfiguration(self.steps).needed(early) if early else ConfigChange.NONE

    def apply(self, target: Target) -> None:
        if not self._is_installed(target):
            self._install(target)
        if early := self._early_config(target):
            self.steps.reset_deadline()
            Reconfiguration(self.steps).apply(early)
            self.kubernetes.await_return(early, as_configured=True)

    def _is_installed(self, target: Target) -> bool:
        return self.steps.retry(f"{target.name} did not answer", target.runs_wanted_talos)

    def _early_config(self, target: Target) -> Target | None:
        """Returns the node as it must be configured now, if its boot waits for its new config or size.

        Its kubelet stays as it is, since other nodes may still have an older API server.
        """
        heading = f"{target.name} did not answer"
        if not any(map(target.will_supply, self.steps.retry(heading, target.node.boot).waiting)):
            return None
        live = self.steps.retry(heading, target.node.installed)
        is_behind = live.kubelet < release_in(target.image_of("machine", "kubelet"))
        return target.with_kubelet(live.kubelet_image) if is_behind else target

    def _install(self, target: Target) -> None:
        steps, node, spec = self.steps, target.node, target.spec

        def begin() -> str | None:
            boot = node.boot_id()
            if target.runs_wanted_talos():
                return None
            node.upgrade(spec.installer)
            return boot

        # A guest agent that finds no port keeps the boot from ending. So new hardware comes before other
        # extensions, unless it may be what takes the port away.
        live = steps.retry(f"{target.name} did not answer", node.installed)
        if live.schematic != spec.schematic and not live.has_guest_agent and target.needs_resize():
            steps.resize(target)
            self.kubernetes.await_node(target)
            steps.reset_deadline()
        # Talos begins with a drain of its own. If no API server answers, it gives up and reboots as it was.
        if spec.control_plane and not self.kubernetes.api_server_answers(target):
            self.kubernetes.await_api()
            steps.reset_deadline()
        steps.progress(f"upgrading {target.name} to Talos {spec.talos}")
        if boot := steps.retry(f"{target.name} did not accept {spec.installer}", begin):
            steps.await_reboot(target, boot)
        if not self._is_installed(target):
            raise TenantryError(
                f"{target.name} came back with the Talos that it had: the new one did not boot, and it "
                "rolled back. No other node was begun. See its console, or put the version back."
            )
