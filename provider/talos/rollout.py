"""Brings a whole cluster's nodes to their configs, in a safe order.

It is one resource because Pulumi deletes last and in parallel, and cannot tell a scale-down from a
destroy. Its update therefore sees the nodes that leave, and its delete does nothing. Every step
starts from what is live, so a run that was killed is finished by the next.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import Field, SecretStr

from clients.kubernetes import Kubernetes
from clients.pki import ClusterSecrets
from clients.talos import TalosNode
from clients.talos_config import Generator
from clients.waiting import Progress
from fleet.cluster import API_PORT
from provider.resource import Resource
from provider.talos.control_plane import ControlPlane
from provider.talos.kubernetes_nodes import KubernetesNodes
from provider.talos.roster import Entry
from provider.talos.steps import Steps, Target, in_parallel
from provider.talos.workers import Workers


class Rollout(Resource):
    advisory = ("timeout",)
    steady = ("bootstrapped",)

    secrets: SecretStr
    cluster: str
    endpoint: str
    contract: str
    # From the roster.
    nodes: dict[str, Entry]
    timeout: int
    bootstrapped: bool = False
    # The nodes whose live config differed at the last refresh.
    drifted: list[str] = Field(default_factory=list)
    # When the wait for new nodes began. The readiness gate goes on with the same deadline.
    waiting_since: float = 0

    @property
    def identifier(self) -> str:
        return self.cluster

    def outdated(self) -> list[str]:
        return ["drifted"] if self.drifted else []

    def create(self, progress: Progress) -> Self:
        wanted, leaving = self._targets()
        with self._run(wanted, progress) as run:
            run.make_room(leaving, wanted)
            resumed = run.steps.configure_new(wanted, then=run.control_plane.bootstrap_once)
            run.control_plane.change([target for target in resumed if target.spec.control_plane])
            run.nodes.await_api()
            run.workers.change([target for target in resumed if not target.spec.control_plane])
            run.finish(resumed, leaving)
        return self.having(bootstrapped=True, waiting_since=run.steps.started)

    def update(self, before: Self, progress: Progress) -> Self:
        """A node with nothing due is left alone, so one that is down holds up no change to the others."""
        changed = {name for name, entry in self.nodes.items() if entry != before.nodes.get(name)}
        wanted, unwanted = self._targets()
        due = [target for target in wanted if target.name in {*changed, *before.drifted}]
        leaving = [target for target in unwanted if target.name in changed]
        with self._run(wanted, progress) as run:
            run.make_room(leaving, wanted)
            run.control_plane.converge([target for target in due if target.spec.control_plane])
            run.steps.restart_clock()
            run.nodes.await_api()
            run.workers.converge([target for target in due if not target.spec.control_plane])
            run.finish(due, leaving)
        return self.having(waiting_since=run.steps.started)

    def read(self) -> Self:
        targets, _ = self._targets()
        verdicts = in_parallel(Target.has_drifted, targets)
        drifted = [
            target.name
            for target, verdict in zip(targets, verdicts, strict=True)
            if verdict or (verdict is None and target.name in self.drifted)
        ]
        return self.having(drifted=drifted)

    def _targets(self) -> tuple[list[Target], list[Target]]:
        """Those that are wanted, and those that are not."""
        secrets = ClusterSecrets(self.secrets.get_secret_value())
        login = secrets.talosconfig(self.cluster, [], _tomorrow())

        def target(name: str) -> Target:
            entry = self.nodes[name]
            generator = Generator(secrets, self.cluster, self.endpoint, self.contract, entry.spec.kubernetes)
            return Target(
                entry.spec, entry.former_taints, TalosNode(name, entry.spec.address, login), generator
            )

        wanted = {name for name in self.nodes if self.nodes[name].wanted}
        return list(map(target, sorted(wanted))), list(map(target, sorted(self.nodes.keys() - wanted)))

    @contextmanager
    def _run(self, wanted: Sequence[Target], progress: Progress) -> Iterator["_Run"]:
        secrets, steps = ClusterSecrets(self.secrets.get_secret_value()), Steps(self.timeout, progress)

        def client(server: str) -> Kubernetes:
            return Kubernetes(
                secrets.kubeconfig(self.cluster, server, "tenantry", ["system:masters"], _tomorrow())
            )

        with client(self.endpoint) as kubernetes:
            nodes = KubernetesNodes(
                steps, kubernetes, lambda address: client(f"https://{address}:{API_PORT}")
            )
            members = [target for target in wanted if target.spec.control_plane]
            yield _Run(steps, nodes, ControlPlane(steps, members, nodes), Workers(steps, nodes))


@dataclass(frozen=True)
class _Run:
    steps: Steps
    nodes: KubernetesNodes
    control_plane: ControlPlane
    workers: Workers

    def make_room(self, leaving: Sequence[Target], wanted: Sequence[Target]) -> None:
        """A static machine that moves to another pool leaves under its old name first."""
        needed = {each.spec.address for each in wanted}
        self._remove([each for each in leaving if each.spec.address in needed and each.is_there()])

    def finish(self, due: Sequence[Target], leaving: Sequence[Target]) -> None:
        for target in due:
            self.nodes.put_in_service(target)
        self._remove(leaving)
        self.nodes.await_api()

    def _remove(self, leaving: Sequence[Target]) -> None:
        # Dead members go before live ones, whose leaving could cost etcd its majority.
        for target in sorted(leaving, key=lambda each: (each.spec.control_plane, each.has_healthy_etcd())):
            self.nodes.drain(target)
            if target.spec.control_plane:
                self.control_plane.remove(target)
            self.workers.retire(target)


def _tomorrow() -> datetime:
    return datetime.now(UTC) + timedelta(days=1)
