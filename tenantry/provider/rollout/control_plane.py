"""Bootstraps the control plane once, then changes it node by node, with etcd healthy before and after."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress
from pathlib import Path

from tenantry.clients.talos.node import ConfigChange, Service, Stage
from tenantry.clients.waiting import TemporaryError, refuse_if_cancelled
from tenantry.fleet.errors import TenantryError
from tenantry.provider.rollout.kubernetes_nodes import KubernetesNodes
from tenantry.provider.rollout.node_operations import NodeOperation
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target

# What Talos says of its etcd service.
_AWAITS_CLUSTER = "Preparing"
_STOPPED = "Finished"
_RESTARTING = "going to restart"
_GAVE_UP = "failed to build initial etcd cluster"

# A former member that stays silent for this long is taken never to have been bootstrapped.
_BOOT_SECONDS = 180

_NO_QUORUM = "no member is healthy. If the quorum is lost for good, use `tenantry restore`"


class ControlPlaneRollout:
    def __init__(
        self, steps: Steps, nodes: Sequence[Target], former: Sequence[Target], kubernetes: KubernetesNodes
    ) -> None:
        """`nodes` are the wanted members, and `former` are the nodes that were wanted as members before."""
        self._steps = steps
        self._nodes = nodes
        self._former = former
        self._kubernetes = kubernetes
        # The members that are leaving, but still vote and hold the data.
        self._outgoing: list[Target] = []
        self._bootstrap_sent = False
        self._rebooted: set[str] = set()
        # The nodes that this run is about. No other is wiped, since the preview has not named it.
        self._due: set[str] = set()

    def bootstrap_once(self, snapshot: Path | None = None) -> list[str]:
        """Bootstraps etcd if no node has data, and returns what keeps it from being healthy. Poll it.

        A second bootstrap would split the cluster, and a node knows only its own disk, so all are asked.
        """
        self._due.update(each.name for each in self._nodes)
        try:
            services = self._steps.in_parallel(lambda target: target.node.etcd(), self._nodes)
        except TemporaryError:
            return ["etcd has not started: every control-plane node must be up first"]
        try:
            is_empty = {service.state for service in services} == {_AWAITS_CLUSTER}
            if is_empty and not self._bootstrap_sent and (snapshot or not self._former_member_has_data()):
                self._steps.progress(f"bootstrapping {self._nodes[0].name}")
                self._nodes[0].machines.mark_bootstrapped()
                if snapshot:
                    self._nodes[0].node.recover(snapshot)
                else:
                    self._nodes[0].node.bootstrap()
                self._bootstrap_sent = True
            return self._etcd_problems(self._nodes)
        except TemporaryError as error:
            return [str(error)]

    def was_bootstrapped(self) -> bool:
        """Returns whether an earlier run has given any node data. It waits for each wanted one to answer."""
        self._steps.in_parallel(self._steps.is_new, self._nodes)
        return self._any_has_data(self._nodes) or self._former_member_has_data()

    def await_quorum(self, leaving: Sequence[Target]) -> None:
        """Waits until any member is healthy. That may take the leaving ones, so those that are off start."""

        def has_quorum() -> bool:
            return any(self._steps.in_parallel(Target.has_healthy_etcd, [*self._nodes, *leaving]))

        if not leaving or has_quorum():
            return
        for each in leaving:
            with suppress(TenantryError):  # its host may be down, or its machine gone
                each.start()
        self._steps.wait(
            f"{leaving[0].name} was not taken out of etcd", lambda: [] if has_quorum() else [_NO_QUORUM]
        )

    def expel_dead_members(self, leaving: Sequence[Target]) -> None:
        """Takes the leaving members that are down out of etcd, and notes those that are not.

        etcd takes no new member while one is down, and each counts against its majority.
        """

        def is_alive(member: Target) -> bool:
            return not self._has_lost_its_address(member) and member.has_healthy_etcd()

        def expel(silent: Target) -> None:
            refuse_if_cancelled(f"it took {silent.name} out of etcd")
            peer = self._healthy_peer()
            # Behind NAT, its silence counts only now that another node is known to be reached.
            if silent.spec.is_behind_nat and is_alive(silent):
                self._outgoing.append(silent)
            elif peer is None:
                raise TemporaryError(_NO_QUORUM)
            else:
                self._expel(silent, peer)

        self._outgoing = list(compress(leaving, self._steps.in_parallel(is_alive, leaving)))
        for each in leaving:
            if each not in self._outgoing:
                self._steps.retry(f"{each.name} was not taken out of etcd", partial(expel, each))

    def join(self, due: Sequence[Target]) -> list[Target]:
        """Joins the new nodes among `due` one at a time, and returns those that had joined before."""
        self._due.update(each.name for each in due)
        joining = [target for target in due if self._steps.is_new(target)]
        members = [target for target in (*self._nodes, *self._outgoing) if target not in joining]
        if not members:
            raise TenantryError(
                "Every control-plane machine is new, so none holds the cluster's data. Tenantry will not "
                "start an empty cluster in its place: use `tenantry restore`, or destroy the tenant."
            )
        for target in joining:
            self._await_health(members, f"before {target.name} could join")
            refuse_if_cancelled(f"{target.name} joined")
            self._steps.progress(f"joining {target.name}")
            self._steps.configure_new([target], prepare=partial(self._clear_predecessor, joining, members))
            members.append(target)
            self._await_health(members, f"after {target.name} joined")
        return [target for target in due if target not in joining]

    def roll_out(self, targets: Sequence[Target], operation: NodeOperation) -> None:
        """Applies an operation to one node at a time, and only while all the others are healthy.

        A node that is unhealthy goes first, since its change may be the cure.
        """
        self._steps.reset_deadline()
        needs = dict(
            zip(
                (each.name for each in targets),
                self._steps.in_parallel(operation.needed, targets),
                strict=True,
            )
        )
        # Nodes that a killed run may have left on their way back are finished before any other is begun.
        for target in sorted(
            targets,
            key=lambda each: (
                each.has_healthy_etcd(),
                self._kubernetes.api_server_answers(each),
                needs[each.name] is not ConfigChange.NONE,
                needs[each.name] is ConfigChange.REBOOT,
            ),
        ):
            need = needs[target.name]
            if need is not ConfigChange.NONE:
                others = [each for each in (*self._nodes, *self._outgoing) if each.name != target.name]
                self._await_health(others, f"before {target.name} could be changed")
            drain = need is ConfigChange.REBOOT and self._kubernetes.has_somewhere_to_drain_to()
            with self._kubernetes.in_hand(target, drain=drain):
                if need is not ConfigChange.NONE:
                    operation.apply(target)
                self._await_health(self._nodes, f"after {target.name} was changed")
                self._kubernetes.await_return(target, as_configured=operation.sets_config)
                self._kubernetes.put_in_service(target)

    def revive(self, target: Target, operation: NodeOperation) -> None:
        """Changes a member whose API server is down, before anything that would wait for that server."""
        self._steps.reset_deadline()
        # Without a reboot, etcd is not disturbed.
        if operation.needed(target) is ConfigChange.REBOOT:
            others = [each for each in (*self._nodes, *self._outgoing) if each.name != target.name]
            joined = [each for each in others if not self._steps.is_new(each)]
            self._await_health(joined, f"before {target.name} could be changed")
        with self._kubernetes.in_hand(target, drain=False):
            operation.apply(target)
            self._kubernetes.await_return(target, as_configured=True)

    def reboot(self, target: Target, reason: str) -> None:
        """Reboots a member without a drain, with etcd healthy before and after."""
        self._await_health(self._nodes, f"before {target.name} could be rebooted")
        with self._kubernetes.in_hand(target, drain=False):
            self._steps.reboot(target, reason)
            self._await_health(self._nodes, f"after {target.name} was rebooted")
            self._kubernetes.await_api_server(target)

    def on_a_member(self, work: Callable[[Target], None]) -> None:
        """Waits until etcd is healthy, and does the work with one of its members."""
        self._await_health(self._nodes, "for a snapshot")
        work(self._nodes[0])

    def causes(self, wanted: Sequence[Target]) -> list[str]:
        """Returns what is wrong with the control plane, for the message of a run that has failed."""
        return [*chain.from_iterable(self._steps.in_parallel(Target.server_problems, wanted))]

    def remove(self, leaving: Target) -> None:
        """Takes one member out of etcd, with the members that stay healthy before and after."""
        self._await_health(self._nodes, f"before {leaving.name} could leave")
        if any(each.spec.inner_address == leaving.spec.inner_address for each in self._nodes):
            return  # its member was cleared when its successor joined
        self._outgoing = [each for each in self._outgoing if each.name != leaving.name]
        self._steps.progress(f"taking {leaving.name} out of etcd")
        if not self._has_lost_its_address(leaving):
            with suppress(TemporaryError):  # it is down, or has left already; the next step settles both
                leaving.node.leave_etcd()
        self._steps.retry(f"{leaving.name} did not leave etcd", lambda: self._expel(leaving, self._nodes[0]))
        self._await_health(self._nodes, f"after {leaving.name} left")

    def confirm_removal(self, removed: Target) -> None:
        """Expels a node once more at the end of its removal, since it could join etcd until then."""
        self._steps.retry(f"{removed.name} did not leave etcd", lambda: self._expel(removed, self._nodes[0]))

    def try_to_expel(self, stopped: Target) -> bool:
        """Returns whether a stopped node is out of etcd. The other of two voters cannot expel it alone."""
        try:
            self._expel(stopped, self._nodes[0])
        except TemporaryError:
            return False
        return True

    def _former_member_has_data(self) -> bool:
        """Returns whether an earlier run bootstrapped a node that is now leaving. The others then join it."""
        return self._any_has_data(
            [each for each in self._former if each.spec.is_reachable and not self._has_lost_its_address(each)]
        )

    def _has_lost_its_address(self, former: Target) -> bool:
        """Returns whether a wanted member answers where this one was dialled."""
        return any(each.spec.route.node == former.spec.route.node for each in self._nodes)

    def _any_has_data(self, nodes: Sequence[Target]) -> bool:
        started = [each for each in nodes if not each.is_known_to_be_held()]
        with_data: list[Target] = []

        def doubt(target: Target) -> str | None:
            try:
                if target.node.stage() is Stage.MAINTENANCE:
                    return None
                service = target.node.etcd()
            except TemporaryError as error:
                return str(error)
            if service.healthy or _fails_with_data(service):
                with_data.append(target)
            elif service.state not in (_AWAITS_CLUSTER, _STOPPED, "Failed"):
                return f"{target.name} is starting"
            return None

        for each in started:
            with suppress(TenantryError):  # its host may be down, or its machine gone
                each.start()
        self._steps.wait_briefly(
            _BOOT_SECONDS, lambda: list(filter(None, self._steps.in_parallel(doubt, started)))
        )
        return bool(with_data)

    def _reboot_if_stuck(self, target: Target, service: Service) -> None:
        """Reboots a node whose etcd cannot join before its next boot, or with the data that it has."""
        if target.name in self._rebooted:
            return
        if target.name in self._due and _fails_with_data(service) and self._has_left(target):
            # Its data is that of a member which etcd will never take back.
            self._steps.progress(f"wiping {target.name}, which was expelled from etcd, and is wanted again")
            target.node.wipe_data()
            self._rebooted.add(target.name)
            return
        # Talos gives up after half an hour without a cluster to join.
        if service.state == "Failed" and _GAVE_UP in service.last_event:
            reason = "had given up waiting for etcd"
        elif service.state == _STOPPED and self._has_left(target):
            reason = "had left etcd, and is wanted again"
        else:
            return
        self._steps.progress(f"rebooting {target.name}, which {reason}")
        target.node.reboot()
        self._rebooted.add(target.name)

    def _has_left(self, target: Target) -> bool:
        """Returns whether a healthy member confirms it. etcd also stops on a node that is shutting down."""
        peer = self._healthy_peer()
        return peer is not None and not any(map(target.is_member, peer.node.members()))

    def _healthy_peer(self) -> Target | None:
        return next((each for each in (*self._nodes, *self._outgoing) if each.has_healthy_etcd()), None)

    def _clear_predecessor(
        self, joining: Sequence[Target], members: Sequence[Target], target: Target
    ) -> None:
        """Removes the etcd members of the joining nodes' earlier machines, and this node's old Node."""
        peer = members[0]
        self._expel(target, peer)
        # etcd takes no new member while another is dead.
        for member in peer.node.members():
            is_dead = any(each.is_member(member) and each.is_new() for each in joining)
            is_stray = member.learner and not any(each.is_member(member) for each in members)
            # A learner that never started has no name, and on a cloud its address may be gone too.
            if is_dead or (target.spec.boots_configured and is_stray and not member.name):
                peer.node.remove_member(member)
        self._kubernetes.delete_node(target)

    def _expel(self, target: Target, peer: Target) -> None:
        for member in peer.node.members():
            if target.is_member(member):
                peer.node.remove_member(member)

    def _await_health(self, nodes: Sequence[Target], moment: str) -> None:
        self._steps.reset_deadline()
        self._steps.wait(f"etcd was not healthy {moment}", lambda: self._etcd_problems(nodes))

    def _etcd_problems(self, nodes: Sequence[Target]) -> list[str]:
        """Returns why these nodes are not all healthy voters. It also reboots any whose etcd is stuck."""
        services = self._steps.in_parallel(lambda target: target.node.etcd(), nodes)
        problems = []
        for target, service in zip(nodes, services, strict=True):
            self._reboot_if_stuck(target, service)
            if not service.healthy:
                problems.append(
                    f"etcd on {target.name} is not healthy: {service.state} {service.last_event}".strip()
                )
        if problems or not nodes:
            return problems
        voters = {
            address
            for member in nodes[0].node.members()
            if not member.learner
            for address in member.addresses
        }
        return [
            f"{each.name} is not yet a voting member of etcd"
            for each in nodes
            if each.spec.inner_address not in voters
        ]


def _fails_with_data(service: Service) -> bool:
    """Returns whether etcd has been started, which takes data or a membership, and is not healthy."""
    return not service.healthy and (service.state == "Running" or _RESTARTING in service.last_event)
