"""Decides the order of one rollout: when each node joins, is changed and leaves."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path

from tenantry.clients.talos.node import ConfigChange
from tenantry.clients.waiting import WARNING, TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.readiness import NodeState
from tenantry.provider.rollout.control_plane import ControlPlaneRollout
from tenantry.provider.rollout.grace import Grace
from tenantry.provider.rollout.kubernetes_nodes import OLD_POD_SUBNET, KubernetesNodes
from tenantry.provider.rollout.manifests import BootstrapManifests
from tenantry.provider.rollout.node_operations import Reconfiguration, TalosUpgrade
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target
from tenantry.provider.rollout.upgrade import Upgrade, failed_members
from tenantry.provider.rollout.workers import Workers

_VIP_DOCUMENT = "Layer2VIPConfig"


class Procedure:
    """Holds the phases that the Rollout resource puts together.

    `due` are the wanted nodes that may need a change. `leaving` are those that are no longer wanted.
    """

    def __init__(
        self,
        steps: Steps,
        kubernetes: KubernetesNodes,
        wanted: Sequence[Target],
        unwanted: Sequence[Target],
        control_plane: type[ControlPlaneRollout] = ControlPlaneRollout,
    ) -> None:
        """`unwanted` are all the nodes that were ever to leave, whether or not they have."""
        self.steps, self.kubernetes = steps, kubernetes
        self._wanted, self._unwanted = wanted, unwanted
        self.control_plane = control_plane(
            steps, _control_plane_nodes(wanted), _control_plane_nodes(unwanted), kubernetes
        )
        self.manifests = BootstrapManifests(steps, kubernetes.api)
        self._workers = Workers(steps, kubernetes)
        self._grace = Grace(steps)

    def start_machines(self, targets: Sequence[Target]) -> None:
        """Starts those that are off. A killed run may have left one so, halfway through a resize."""
        self.steps.in_parallel(Target.start, targets)

    def awaiting_reboot(self, targets: Sequence[Target]) -> list[Target]:
        """Returns the nodes whose change takes a reboot, unless an earlier run has drained them."""

        def needs_one(target: Target) -> bool:
            if self.steps.is_new(target):
                return False
            return Reconfiguration(self.steps).needed(target) is ConfigChange.REBOOT or (
                target.brings_its_own_talos
                and not self.steps.retry(f"{target.name} did not answer", target.runs_wanted_talos)
            )

        found = list(compress(targets, self.steps.in_parallel(needs_one, targets)))
        states: dict[str, NodeState] = {}
        with suppress(TemporaryError):  # this run may be what brings the API up
            states = self.kubernetes.api.nodes() if found else {}
        return [each for each in found if not (each.name in states and states[each.name].is_drained)]

    def await_moving_machines(self, leaving: Sequence[Target]) -> None:
        """Waits for the static machines that move to another pool, so that `free_addresses` can reset them.

        It needs a control plane, without which a worker that has a config does not answer.
        """
        vacated = {each.spec.route.node for each in leaving if each.is_static}
        for each in self._wanted:
            if each.spec.route.node in vacated:
                self.steps.is_new(each)

    def free_addresses(self, leaving: Sequence[Target]) -> None:
        """Removes the leaving nodes whose address a wanted node needs.

        A static machine that moves to another pool leaves under its old name first.
        """
        self._remove(
            [each for each in leaving if self._has_successor(each) and each.answers_at_its_address()]
        )

    def join_held_machines(self, leaving: Sequence[Target]) -> None:
        """Lets the held machines join a cluster that an unfinished create has bootstrapped.

        They may have predecessors there, so they cannot all be released at once, as in a new cluster.
        """
        answers = self.steps.in_parallel(
            lambda each: self.steps.retry("The site did not answer", each.is_held), self._wanted
        )
        held = list(compress(self._wanted, answers))
        if held and self.control_plane.was_bootstrapped():
            self.expel_dead_members(leaving)
            self.control_plane.join(_control_plane_nodes(held))
            self._workers.join(_worker_nodes(held))

    def expel_dead_members(self, leaving: Sequence[Target]) -> None:
        """Takes the leaving members that stay down out of etcd. Call it before any member is changed."""
        taken = {each.spec.inner_address for each in _control_plane_nodes(self._wanted)}
        members = [each for each in _control_plane_nodes(leaving) if each.spec.inner_address not in taken]
        if members:
            self.control_plane.await_quorum(members)
            self._give_grace(leaving)
        self.control_plane.expel_dead_members(members)

    def converge(self, due: Sequence[Target], leaving: Sequence[Target]) -> None:
        """Joins and changes the control plane, then the workers, and then removes the nodes that leave."""
        self.expel_dead_members(leaving)
        self.control_plane.roll_out(
            self.control_plane.join(_control_plane_nodes(due)), Reconfiguration(self.steps)
        )
        self.steps.reset_deadline()
        self.kubernetes.await_api()
        self.finish(self._workers.join(_worker_nodes(due)), due, leaving)

    def finish(
        self, joined_before: Sequence[Target], due: Sequence[Target], leaving: Sequence[Target]
    ) -> None:
        """Does all that follows the joining: reconfigures the earlier nodes, and removes those that leave."""
        self.control_plane.roll_out(_control_plane_nodes(joined_before), Reconfiguration(self.steps))
        self.kubernetes.await_api()
        self.kubernetes.readmit(self._wanted)
        self._workers.roll_out(_worker_nodes(joined_before), Reconfiguration(self.steps))
        # Beside a cloud's servers, static machines join over KubeSpan, and so tend to fail together.
        if any(each.spec.boots_configured for each in self._wanted):
            self.kubernetes.await_registration(_worker_nodes(due))
        self.steps.in_parallel(self.kubernetes.put_in_service, due)
        self.kubernetes.set_roles(_worker_nodes(due))
        self._remove(leaving)
        self.correct_talos([each for each in due if each.brings_its_own_talos])
        self.kubernetes.await_api()

    def correct_talos(self, machines: Sequence[Target]) -> None:
        """Upgrades those that joined with another Talos. A machine that has one on its disk installs none."""
        upgrade = TalosUpgrade(self.steps, self.kubernetes)
        stale = [
            each
            for each, need in zip(machines, self.steps.in_parallel(upgrade.needed, machines), strict=True)
            if need is not ConfigChange.NONE
        ]
        self.control_plane.roll_out(_control_plane_nodes(stale), upgrade)
        self._workers.roll_out(_worker_nodes(stale), upgrade)

    def prepare_upgrade(self, due: Sequence[Target], leaving: Sequence[Target]) -> list[Target]:
        """Gives the control plane its wanted members, and returns the nodes that had joined before.

        Talos upgrades no etcd that has two members or a dead one. A new worker does not join yet, since its
        kubelet would be ahead of the API server.
        """
        self.expel_dead_members(leaving)
        self._revive_api_servers(due)
        self._bring_up_vip(due)
        members = self.control_plane.join(_control_plane_nodes(due))
        self._remove(_control_plane_nodes(leaving))
        workers = _worker_nodes(due)
        are_new = self.steps.in_parallel(self.steps.is_new, workers)
        return [*members, *(each for each, is_new in zip(workers, are_new, strict=True) if not is_new)]

    def upgrade(
        self, targets: Sequence[Target], take_snapshot: Callable[[], None], *, is_revert: bool
    ) -> None:
        if targets:
            self._revive_api_servers(targets)
            Upgrade(
                self.steps, self.kubernetes, self.control_plane, self._workers, take_snapshot, is_revert
            ).run(targets)

    def restore(self, snapshot: Path) -> None:
        """Starts the wiped etcd from a snapshot, and registers today's nodes in the restored cluster."""
        members, api = _control_plane_nodes(self._wanted), self.kubernetes.api
        self.steps.reset_deadline()
        self.steps.configure_new(members, also_wait_for=partial(self.control_plane.bootstrap_once, snapshot))
        # The snapshot has the Nodes of its own time, of which some were other machines.
        states = self.kubernetes.states()
        same = {
            each.name
            for each in _worker_nodes(self._wanted)
            if each.name in states
            and self.steps.retry("The site did not answer", partial(_is_own_node, each, states[each.name]))
        }
        lost = [each for each in self._unwanted if not each.spec.is_reachable]
        for name in states.keys() - same - {each.name for each in lost}:
            self.steps.retry(f"Node {name} was not deleted", partial(api.delete_node, name))
        # It has the fences of its own time, too.
        self.kubernetes.readmit(self._wanted)
        for each in self._unwanted:
            if each in lost:
                self.kubernetes.abandon(each)
            elif each.is_static:
                self.kubernetes.fence(each)
        for each in members:
            self.steps.retry(f"{each.name} did not restart its kubelet", each.node.restart_kubelet)
        workers = _worker_nodes(self._wanted)
        reconnected = list(compress(workers, self.steps.in_parallel(self._reconnect, workers)))
        # No drain could help, since no pod can start on them.
        stale = self.kubernetes.with_old_pod_subnet([*members, *reconnected])
        for each in _control_plane_nodes(stale):
            self.control_plane.reboot(each, OLD_POD_SUBNET)
        self.steps.reset_deadline()
        self.steps.in_parallel(partial(self.steps.reboot, reason=OLD_POD_SUBNET), _worker_nodes(stale))
        self.steps.in_parallel(self.kubernetes.put_in_service, self._wanted)
        self.kubernetes.set_roles(reconnected)
        # The backup may be of a hosted control plane, or from before an upgrade.
        for each in members[:1]:
            self.steps.retry("The hosted control plane's agents stayed", api.delete_hosting_parts)
            self.manifests.apply(each, is_edited=False)

    def _revive_api_servers(self, targets: Sequence[Target]) -> None:
        for each in failed_members(_control_plane_nodes(targets), self.kubernetes):
            self.control_plane.revive(each, Reconfiguration(self.steps))

    def _bring_up_vip(self, due: Sequence[Target]) -> None:
        """Gives an imported cluster that had no VIP its first holder, since every upgrade waits for one."""
        if self.kubernetes.vip_answers():
            return
        for each in _control_plane_nodes(due):
            with suppress(TemporaryError):  # it is new, or is booting
                if _VIP_DOCUMENT in each.config and _VIP_DOCUMENT not in each.node.config():
                    held = each.with_kubelet(each.node.installed().kubelet_image)
                    self.control_plane.revive(held, Reconfiguration(self.steps))
                    return

    def _reconnect(self, worker: Target) -> bool:
        """Restarts a worker's kubelet and returns True, unless it is new. Warns if it does not answer.

        The kubelet remembers a later state than the restored cluster has, and registers only when it starts.
        """
        try:
            if not worker.is_new():
                worker.node.restart_kubelet()
                return True
        except TemporaryError as error:
            self.steps.progress(f"{WARNING}{error}. If it does not rejoin, reboot it.")
        return False

    def _has_successor(self, leaving: Target) -> bool:
        """Returns whether a wanted node has its address."""
        return any(each.spec.route.node == leaving.spec.route.node for each in self._wanted)

    def _has_successor_in_etcd(self, leaving: Target) -> bool:
        return any(each.spec.inner_address == leaving.spec.inner_address for each in self._wanted)

    def _give_grace(self, leaving: Sequence[Target]) -> None:
        self._grace.give([each for each in leaving if not self._has_successor(each)])

    def _remove(self, leaving: Sequence[Target]) -> None:
        # Lost nodes go first, since their pods count against the budgets that a drain keeps to.
        for lost in (each for each in leaving if not each.spec.is_reachable):
            with self.kubernetes.in_hand(lost, drain=False):
                self.kubernetes.abandon(lost)
                if lost.spec.control_plane and not self._has_successor_in_etcd(lost):
                    self.control_plane.confirm_removal(lost)
        reachable = [each for each in leaving if each.spec.is_reachable]
        self._give_grace(reachable)
        # Dead members go before live ones, whose leaving could cost etcd its majority.
        for target in sorted(reachable, key=lambda each: (each.spec.control_plane, each.has_healthy_etcd())):
            with self.kubernetes.in_hand(target, drain=True, detach=True):
                self._remove_drained(target)

    def _remove_drained(self, target: Target) -> None:
        if target.spec.control_plane:
            is_disabled = self._remove_member(target)
        else:
            is_disabled = self._workers.reset(target) or self._stop(target)
        # Only now, since etcd may have needed it back for its quorum, and a retired one is never started.
        if is_disabled and target.spec.boots_configured:
            self.steps.retry(
                f"{target.name} was not retired", partial(target.machines.retire, target.spec.handle)
            )
        # The Node goes last, since a kubelet that still ran could register again.
        if is_disabled:
            self.steps.retry(
                f"Node {target.name} was not deleted", partial(self.kubernetes.delete_node, target)
            )
        else:
            self.kubernetes.abandon(target)

    def _remove_member(self, target: Target) -> bool:
        """Takes a node out of etcd, and returns whether it could then be reset or stopped."""
        for _ in range(2):
            self.control_plane.remove(target)
            is_reset = self._workers.reset(target)
            if is_reset or not self._stop(target):
                break
            if self.control_plane.try_to_expel(target):
                return True
            # A machine that is booting can ignore the request to shut down for long enough to become a
            # voter. etcd may then need it for its quorum, so it comes back and leaves as a live member.
            target.start()
        if not self._has_successor_in_etcd(target):
            self.control_plane.confirm_removal(target)
        return is_reset

    def _stop(self, silent: Target) -> bool:
        """Stops a leaving machine so that it cannot join later, and returns whether that was possible."""
        # A successor may have its handle as well as its address.
        if silent.is_static or any(each.spec.handle == silent.spec.handle for each in self._wanted):
            return False
        self.steps.progress(f"stopping {silent.name}")
        try:
            silent.machines.stop(silent.spec.handle)
        except TenantryError as error:  # its host may be down, or its machine gone
            self.steps.progress(f"{silent.name} was not stopped: {error}")
            return False
        finally:
            self.steps.reset_deadline()
        return True


def _is_own_node(target: Target, node: NodeState) -> bool:
    """Says whether a Node was registered by this machine, and not by an earlier one of its name.

    A kubelet that runs writes its own UUID into the Node at once, but the providerID stays.
    """
    if target.spec.boots_configured and (own := target.machines.provider_id(target.spec.handle)):
        return node.provider_id in ("", own)
    spec, named = target.spec, node.provider_id.rpartition("/")[2].lower()
    if spec.boots_configured and (uuid := target.machines.system_uuid(spec.handle)):
        # A providerID without a path names no machine.
        return node.machine == uuid and (named == uuid or "/" not in node.provider_id)
    return target.is_static or (node.machine == spec.identity and named in ("", spec.identity, spec.handle))


def _control_plane_nodes(targets: Sequence[Target]) -> list[Target]:
    return [each for each in targets if each.spec.control_plane]


def _worker_nodes(targets: Sequence[Target]) -> list[Target]:
    return [each for each in targets if not each.spec.control_plane]
