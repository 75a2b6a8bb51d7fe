"""The steps of a rollout that go through the Kubernetes API."""

from collections.abc import Callable

from clients.kubernetes import Kubernetes
from fleet.readiness import UNINITIALIZED
from provider.talos.steps import Steps, Target


class KubernetesNodes:
    def __init__(self, steps: Steps, at_vip: Kubernetes, at_address: Callable[[str], Kubernetes]) -> None:
        self._steps = steps
        self._kubernetes = at_vip
        self._at_address = at_address

    def await_api(self) -> None:
        self._steps.retry("The Kubernetes API did not answer at the VIP", self._kubernetes.require_serving)

    def await_return(self, target: Target) -> None:
        """Talos answers long before the node is of any use again."""

        def faults() -> list[str]:
            if target.spec.control_plane:
                with self._at_address(target.spec.address) as own:
                    own.require_serving()
            node = self._kubernetes.nodes().get(target.name)
            is_back = node and node.ready and node.boot_id == target.node.boot_id()
            return [] if is_back else [f"Node {target.name} is not Ready"]

        self._steps.wait(f"{target.name} did not come back", faults)

    def drain(self, target: Target) -> None:
        self._steps.restart_clock()
        self._steps.progress(f"draining {target.name}")
        self._steps.wait(f"{target.name} was not drained", lambda: self._kubernetes.drain(target.name))

    def put_in_service(self, target: Target) -> None:
        """A kubelet sets a worker's taints, and the CCM's, only when it first registers."""
        spec = target.spec

        def apply() -> None:
            add, remove = ([], []) if spec.control_plane else (list(spec.taints), list(target.former_taints))
            node = self._kubernetes.nodes().get(target.name)
            if not spec.under_ccm:
                remove.append(UNINITIALIZED)
            elif node and not node.provider_id:
                add.append({"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"})
            self._kubernetes.put_in_service(target.name, add, remove)

        self._steps.retry(f"Node {target.name} was not updated", apply)

    def forget(self, target: Target) -> None:
        self._kubernetes.delete_node(target.name)
