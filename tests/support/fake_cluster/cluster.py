"""A cluster in memory. It moves on as its clock does, and keeps a record of what is done to it.

It follows the sandbox's Talos, without servers. It does whatever Talos would do, however harmful, and
notes in `violations` each act that breaks one of Tenantry's promises.
"""

from collections import Counter
from copy import deepcopy
from itertools import count

from tests.support.clock import SimulatedClock
from tests.support.fake_cluster.etcd import Etcd
from tests.support.fake_cluster.kubernetes import Objects
from tests.support.fake_cluster.machine import RETIRED, STARTED, version_in

TICK_SECONDS = 2
_ETCD_JOIN_SECONDS = 30 * 60


class Killed(BaseException):
    """Ends a run as SIGKILL would: nothing handles it, and no later call of that run has any effect."""


class FakeCluster:
    def __init__(self):
        self.clock = SimulatedClock()
        self.id = "acme"
        # By address.
        self.machines = {}
        # The names of the nodes that the last run asked for.
        self.wanted = set()
        self.etcds = []
        # A hosted control plane's pods, as one machine that no site has and that is no Node.
        self.hosted = []
        self._snapshots = []
        # Faults.
        self.is_cut_off = False
        self.is_hosted_signer_down = False
        # As in a cluster that was made by hand, only a node whose config says so holds the VIP.
        self.needs_vip_document = False
        self.unbootable_talos = set()
        self.unstartable_kubernetes = set()
        self.missing_images = set()
        # Is called before each call to a fake, and may raise Killed.
        self.before_call = lambda: None
        self.calls, self._turns = 0, count()
        # Each write, as (action, node).
        self.events = []
        self.violations = []
        # By pool, the most nodes that were out of service at once.
        self.most_unavailable = Counter()

    @property
    def etcd(self):
        return self.etcds[-1]

    @property
    def objects(self):
        return self.etcd.data

    @property
    def voters(self):
        return sorted(each.machine.hostname for each in self.etcd.voters)

    @property
    def api_servers(self):
        return [
            each.machine
            for etcd in self.etcds
            for each in etcd.members
            if each.machine.runs_static_pods
            and each.is_healthy
            and version_in(each.machine.config["cluster"]["apiServer"]) not in self.unstartable_kubernetes
        ]

    def machine(self, name):
        (found,) = (each for each in self.machines.values() if each.hostname == name)
        return found

    def nodes_that_had(self, *actions):
        """Returns the nodes to which any of these was done, in order."""
        return [name for action, name in self.events if action in actions]

    def forget_history(self):
        self.events.clear()
        self.most_unavailable.clear()

    def pass_time(self, seconds):
        end = self.clock.monotonic() + seconds
        while self.clock.monotonic() < end:
            self.clock.advance(TICK_SECONDS)
            self._tick()

    def require_public(self, address):
        machine = self.machines.get(address)
        assert not (machine and machine.is_behind_nat), f"the private address {address} was dialled"

    def next_proxy(self):
        """Returns the control-plane node whose turn it is at the load balancer, if any serves."""
        serving = [each for each in self.machines.values() if each.is_control_plane and each.serves_talos]
        return serving[next(self._turns) % len(serving)] if serving and not self.is_cut_off else None

    def count_call(self):
        self.before_call()
        self.calls += 1

    def record(self, action, name):
        self.events.append((action, name))

    def disrupt(self, action, machine):
        """Records an act that may take a machine out of service."""
        member = machine.etcd_member
        # A restore wipes every member at once, on purpose.
        if member and member in member.etcd.members and action != "wipe":
            self.require_healthy_peers(action, member)
            if action == "reset":
                self.violations.append(f"{machine.hostname} was reset while it was a member of etcd")
        self.record(action, machine.hostname)

    def require_healthy_peers(self, action, member):
        for peer in member.etcd.voters:
            if peer is not member and (not peer.is_running or peer.machine.is_restarting):
                self.violations.append(
                    f"{action} on {member.machine.hostname} while {peer.machine.hostname} was down"
                )

    def release(self, server):
        """Marks a held server as started. Only an etcd that has lost its data takes several at once."""
        members = self.etcd.members if self.etcds else []
        if members and self.etcd.has_quorum:
            if server.name in self.objects.nodes or any(each.machine.name == server.name for each in members):
                self.violations.append(f"{server.name} was released before its predecessor was cleared")
            voters = [each.machine for each in self.etcd.voters if each.is_running]
            for other in filter(_is_a_member_by_its_user_data, self.machines.values()):
                is_joining = other.mark == STARTED and other.name in self.wanted and other not in voters
                if is_joining and _is_a_member_by_its_user_data(server):
                    self.violations.append(f"{server.name} was released while {other.name} was no voter")
        server.mark = STARTED
        self.record("release", server.name)

    def retire(self, server):
        if server.is_on or self._is_member(server):
            self.violations.append(f"{server.name} was retired while it ran, or was a member of etcd")
        server.mark = RETIRED
        self.record("retire", server.name)

    def delete_machine(self, machine):
        if self._is_member(machine):
            self.violations.append(f"{machine.name} was deleted while it was a member of etcd")
        if self.etcds and machine.name in self.objects.nodes:
            self.violations.append(f"{machine.name} was deleted while it was a Node")
        self.lose_machine(machine)
        self.record("delete machine", machine.name)

    def lose_machine(self, machine):
        machine.switch_off()
        machine.etcd_member = None
        del self.machines[machine.address]

    def start_etcd(self, machine, snapshot=None):
        if self.etcds and not snapshot:
            self.violations.append(f"{machine.hostname} was bootstrapped, although the cluster had been")
        if snapshot:
            data = deepcopy(self._snapshots[int(snapshot.read_text())])
        else:
            data = Objects(kube_proxy=version_in(machine.config["cluster"]["apiServer"]))
        self.etcds.append(Etcd(self.clock, machine, data))
        self.record("recover" if snapshot else "bootstrap", machine.hostname)

    def save_snapshot(self, etcd, path):
        path.write_text(str(len(self._snapshots)))
        self._snapshots.append(deepcopy(etcd.data))
        self.record("snapshot", "etcd")

    def has_given_up_on_etcd(self, machine):
        return self.clock.monotonic() > machine.up_at + _ETCD_JOIN_SECONDS

    def _is_member(self, machine):
        return any(each.machine is machine for etcd in self.etcds[-1:] for each in etcd.members)

    def _tick(self):
        for machine in self.machines.values():
            machine.tick()
        own = [each for each in self.machines.values() if each.cluster_id == self.id]
        control_plane = [each for each in own if each.is_control_plane and each.is_up]
        signers = [*control_plane, *([] if self.is_hosted_signer_down else self.hosted)]
        for machine in own:
            if machine.is_up and machine.needs_certificate:
                _issue_certificate(machine, signers)
        if not self.etcds:
            return
        for machine in control_plane:
            if not (machine.etcd_member or machine.has_left_etcd or self.has_given_up_on_etcd(machine)):
                self.etcd.try_to_join(machine)
        self.etcd.tick()
        if api_servers := self.api_servers:
            self.objects.tick(self.clock.monotonic(), own, api_servers)
        self._count_unavailable(own, api_servers)

    def _count_unavailable(self, machines, api_servers):
        unavailable = Counter()
        for machine in machines:
            if node := self.objects.nodes.get(machine.hostname):
                serves = machine in api_servers if machine.is_control_plane else machine.runs_kubelet
                if node.is_cordoned or not serves:
                    unavailable[machine.hostname.split("-")[1]] += 1
        self.most_unavailable |= unavailable


def _is_a_member_by_its_user_data(machine):
    return bool(machine.user_data) and machine.user_data["machine"]["type"] == "controlplane"


def _issue_certificate(machine, control_plane):
    """A worker gets its certificate, and the CAs that its API accepts, from a control-plane node."""
    for signer in [machine] if machine.is_control_plane else control_plane:
        if signer.trust("machine").issuer in machine.trust("machine").accepted:
            machine.talos_api, machine.needs_certificate = signer.trust("machine"), False
            return
