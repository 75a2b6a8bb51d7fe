"""The control plane: bootstrapped once, then changed node by node, with etcd healthy before and after."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from clients.talos import Change, Stage
from clients.waiting import TemporaryError
from fleet.errors import TenantryError
from provider.talos.steps import Steps, Target, in_parallel

_AWAITS_CLUSTER = "Preparing"


class ControlPlane:
    def __init__(self, steps: Steps, nodes: Sequence[Target], forget_node: Callable[[Target], None]) -> None:
        self._steps = steps
        self._nodes = nodes
        self._forget_node = forget_node
        self._bootstrap_sent = False

    def bootstrap_once(self) -> list[str]:
        """A second bootstrap would split the cluster, and a node knows only its own disk. So ask all."""
        try:
            if not self._bootstrap_sent:
                states = in_parallel(lambda target: target.node.etcd().state, self._nodes)
                if set(states) == {_AWAITS_CLUSTER}:
                    self._steps.progress(f"bootstrapping {self._nodes[0].name}")
                    self._nodes[0].node.bootstrap()
                    self._bootstrap_sent = True
            return self._faults(self._nodes)
        except TemporaryError:
            return ["etcd has not started: every control-plane node must be up, with its clock in sync"]

    def converge(self, due: Sequence[Target]) -> None:
        stages = [self._steps.retry(f"{target.name} did not answer", target.node.stage) for target in due]
        joining = [target for target, stage in zip(due, stages, strict=True) if stage is Stage.MAINTENANCE]
        members = [target for target in self._nodes if target not in joining]
        if not members:
            raise TenantryError(
                "Every control-plane machine is new, so none holds the cluster's data. Tenantry will not "
                "start an empty cluster in its place: restore etcd from a snapshot, or destroy the tenant."
            )
        for target in joining:
            self._await_health(members, f"before {target.name} could join")
            self._steps.progress(f"joining {target.name}")
            self._steps.configure_new([target], first=lambda new: self._clear_predecessor(new, members[0]))
            members.append(target)
            self._await_health(members, f"after {target.name} joined")
        self.change([target for target in due if target not in joining])

    def change(self, targets: Sequence[Target]) -> None:
        for target in targets:
            # Even with nothing to change: a killed run may have left this node on its way back.
            self._await_health(self._nodes, f"before {target.name} could be changed")
            if self._steps.retry(f"{target.name} did not answer", target.pending_change) is not Change.NONE:
                self._steps.reconfigure(target)
                self._await_health(self._nodes, f"after {target.name} was changed")

    def remove(self, leaving: Target) -> None:
        self._await_health(self._nodes, f"before {leaving.name} could leave")
        self._steps.progress(f"taking {leaving.name} out of etcd")
        with suppress(TemporaryError):  # it is down, or has left already; the next step settles both
            leaving.node.leave_etcd()
        self._steps.retry(f"{leaving.name} did not leave etcd", lambda: self._expel(leaving, self._nodes[0]))
        self._await_health(self._nodes, f"after {leaving.name} left")

    def _clear_predecessor(self, target: Target, peer: Target) -> None:
        self._expel(target, peer)
        self._forget_node(target)

    def _expel(self, target: Target, peer: Target) -> None:
        for member in peer.node.members():
            if member.hostname == target.name:
                peer.node.remove_member(member)

    def _await_health(self, nodes: Sequence[Target], moment: str) -> None:
        self._steps.restart_clock()
        self._steps.wait(f"etcd was not healthy {moment}", lambda: self._faults(nodes))

    def _faults(self, nodes: Sequence[Target]) -> list[str]:
        services = in_parallel(lambda target: target.node.etcd(), nodes)
        faults = [
            f"etcd on {target.name} is not healthy: its state is {service.state}"
            for target, service in zip(nodes, services, strict=True)
            if not service.healthy
        ]
        if faults:
            return faults
        voters = {member.hostname for member in nodes[0].node.members() if not member.learner}
        return [
            f"{target.name} is not yet a voting member of etcd"
            for target in nodes
            if target.name not in voters
        ]
