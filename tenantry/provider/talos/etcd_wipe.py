"""Wipes etcd on every member for a restore, once. Only a stack that has been asked for a restore has one."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Self

from pydantic import SecretStr

from tenantry.clients.talos.node import Stage, TalosNode
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import WARNING, Progress, TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.route import Route
from tenantry.provider.resource import Part, Resource
from tenantry.provider.restore import guard
from tenantry.provider.restore.requests import RestoreRequest, unfinished
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
from tenantry.provider.rollout.node_spec import route_in
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.wire import Properties

# How long etcd may take to show as healthy on machines that have only just started.
_START_SECONDS = 60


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


class EtcdWipe(Resource):
    type_token = "tenantry:talos:EtcdWipe"
    # Only a request calls for an update.
    advisory = (
        *("secrets", "cluster", "members", "power", "timeout", "backups", "is_from_a_backup"),
        *("restores", "restore_from", "restore_id", "restore_force"),
    )

    secrets: SecretStr
    cluster: str
    members: dict[str, Member]
    power: dict[str, str]
    timeout: int
    backups: str
    is_from_a_backup: bool
    # The requests that `Secrets` has recorded, oldest first. Only the last can still lead to a wipe.
    restores: list[str]
    # What this one run asks for.
    restore_from: str
    restore_id: str
    restore_force: bool
    # The last request for which etcd was wiped. Empty if there is none.
    wiped_for: str = ""
    wiped_at: float = 0

    @property
    def identifier(self) -> str:
        return self.cluster

    def outdated(self, inputs: Properties) -> list[str]:
        request = RestoreRequest(inputs["restore_from"], inputs["restore_id"])
        # In a preview, `Secrets` has not recorded this run's request, and its outputs may be unknown.
        history = request.added_to(
            inputs["restores"] if isinstance(inputs["restores"], list) else self.restores
        )
        is_due = request.means(history[-1]) and history[-1] != self.wiped_for
        return ["restores"] if is_due or history != self.restores else []

    @classmethod
    def forecast_new(cls, inputs: Properties) -> Iterable[Effect]:
        if backup := inputs["restore_from"]:
            unless = "even if it is healthy" if inputs["restore_force"] else "unless it is healthy"
            loss = f"all that the cluster has stored since {backup} is lost"
            yield Effect(f"etcd is wiped on every control-plane node, {unless}, and {loss}", True)
            yield Effect("each node whose pod subnet the restore changes is rebooted", True)

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        return self.forecast_new(inputs)

    def create(self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT) -> Self:
        last = self.restores[-1]
        if last == self.wiped_for:
            return self
        if RestoreRequest(self.restore_from, self.restore_id).means(last):
            self._wipe(Steps(self.timeout, progress, environment), environment)
            return self.with_fields(wiped_for=last, wiped_at=environment.clock.time())
        # An earlier run was refused, or ended at some point before the last member was wiped.
        if not self._healthy_member(environment):
            raise unfinished(self.cluster, last)
        backup = RestoreRequest.parse(last).backup
        progress(f"{WARNING}the restore of {backup} did not take place: etcd is healthy, and keeps its data")
        return self

    def update(
        self, before: Self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT
    ) -> Self:
        return self.with_fields(wiped_for=before.wiped_for, wiped_at=before.wiped_at).create(
            progress, environment
        )

    @cached_property
    def _secrets(self) -> ClusterSecrets:
        return ClusterSecrets(self.secrets.get_secret_value())

    def _healthy_member(self, environment: Environment) -> str | None:
        addresses = {name: each.address for name, each in self.members.items()}
        return guard.healthy_member(self._secrets, addresses, environment)

    def _wipe(self, steps: Steps, environment: Environment) -> None:
        # All of it is read, so that no member is wiped for a snapshot that is damaged.
        with environment.backup_store(self.cluster, self.backups).open(self.restore_from) as backup:
            if backup.secrets.fingerprint != self._secrets.fingerprint:
                raise TenantryError(
                    f"Backup {self.restore_from} is of another cluster, so nothing was wiped."
                )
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

        steps.wait_briefly(_START_SECONDS if nodes else 0, doubts)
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
