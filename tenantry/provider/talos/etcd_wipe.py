"""Wipes etcd on every control-plane node for a restore."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from tenantry.clients.talos.node import Stage, TalosNode
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.route import Route
from tenantry.provider.resource import Part
from tenantry.provider.restore import guard
from tenantry.provider.restore.wipe import START_SECONDS, Wipe
from tenantry.provider.rollout.environment import Environment
from tenantry.provider.rollout.node_spec import route_in
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.wire import Properties


class Member(Part):
    """A node that is in the control plane, or has been."""

    # The text of its route.
    address: str
    # Empty for a static machine.
    handle: str
    size: Size
    wanted: bool

    @property
    def route(self) -> Route:
        return Route.parse(self.address)


def members_in(entries: Properties) -> Properties:
    """Returns the input `members`, from the roster's entries."""
    return {
        name: {
            "wanted": each["wanted"],
            "address": str(route_in(each["spec"])),
            **{key: each["spec"][key] for key in ("handle", "size")},
        }
        for name, each in entries.items()
        if each["spec"]["control_plane"]
    }


class EtcdWipe(Wipe):
    type_token = "tenantry:talos:EtcdWipe"
    advisory = (*Wipe.advisory, "members", "power")
    place = "control-plane node"

    members: dict[str, Member]
    power: dict[str, str]

    def _is_intact(self, environment: Environment) -> bool:
        return bool(self._healthy_member(environment))

    def _healthy_member(self, environment: Environment) -> str | None:
        addresses = {name: each.address for name, each in self.members.items()}
        return guard.healthy_member(self._secrets, addresses, environment)

    def _wipe(self, steps: Steps, environment: Environment) -> None:
        nodes = self._nodes_with_data(steps, environment)
        if not self.restore_force and (healthy := self._await_healthy_member(nodes, steps, environment)):
            raise guard.refusal(self.cluster, healthy, "wiped", is_state_lost=self.is_from_a_backup)
        steps.reset_deadline()
        steps.in_parallel(lambda node: _wipe_one(steps, node), nodes)

    def _await_healthy_member(
        self, nodes: Sequence[TalosNode], steps: Steps, environment: Environment
    ) -> str | None:
        """Gives etcd time to start, and returns None only once each of the nodes has said that it is down.

        Silence is no such answer: behind NAT, one fault on the way silences every node.
        """
        healthy: list[str] = []

        def doubts() -> list[str]:
            healthy.extend(filter(None, [self._healthy_member(environment)]))
            return [] if healthy else ["making sure that etcd stays down"]

        def is_healthy(node: TalosNode) -> bool:
            return steps.retry(f"Nothing was wiped, since {node.name} did not answer", node.etcd).healthy

        steps.wait_briefly(START_SECONDS if nodes else 0, doubts)
        if not healthy:
            steps.reset_deadline()
            healthy += (each.name for each in compress(nodes, steps.in_parallel(is_healthy, nodes)))
        return next(iter(healthy), None)

    def _nodes_with_data(self, steps: Steps, environment: Environment) -> Sequence[TalosNode]:
        """Waits for every wanted member, since one that was left out would go on with the data that it has.

        One that is leaving is wiped too if it answers. Its host may be lost, so nothing waits for it.
        """
        machines = environment.machines(self.cluster, self.power)
        nodes = {
            name: environment.talos_node(self._secrets, name, each.route)
            for name, each in sorted(self.members.items())
        }

        def is_configured(name: str) -> bool:
            member = self.members[name]
            heading = f"Nothing was wiped, since {name} did not answer"
            if member.handle:
                if steps.retry(heading, lambda: machines.is_held(member.handle)):
                    return False
                machines.start(member.handle, member.size)
            return steps.retry(heading, nodes[name].stage) is Stage.CONFIGURED

        def is_still_there(name: str) -> bool:
            with suppress(TemporaryError):
                return nodes[name].stage() is Stage.CONFIGURED and nodes[name].hostname() == name
            return False

        wanted = [name for name in nodes if self.members[name].wanted]
        taken = {self.members[name].route.node for name in wanted}
        leaving = [name for name in nodes if self.members[name].route.node not in taken]
        answers = [*steps.in_parallel(is_configured, wanted), *steps.in_parallel(is_still_there, leaving)]
        return [nodes[name] for name, has_data in zip([*wanted, *leaving], answers, strict=True) if has_data]


def _wipe_one(steps: Steps, node: TalosNode) -> None:
    def wipe() -> str:
        # A reply is lost if the node that passes it on is wiped too, so a retry may meet a later boot.
        boot = node.boot_id()
        node.wipe_data()
        return boot

    steps.progress(f"wiping etcd on {node.name}")
    boot = steps.retry(f"{node.name} was not wiped", wipe)
    steps.wait(
        f"{node.name} did not come back",
        lambda: [f"{node.name} has not rebooted"] if node.boot_id() == boot else [],
    )
