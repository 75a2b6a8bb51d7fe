"""Brings a whole cluster's nodes to their configs, in a safe order.

It is one resource because Pulumi deletes last and in parallel, and cannot tell a scale-down from a
destroy. Its update therefore sees the nodes that leave, and its delete does nothing. Every step
starts from what is live, so a run that was killed is finished by the next.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import Field, SecretStr

from clients.kubernetes import Kubernetes
from clients.pki import ClusterSecrets
from clients.talos import TalosNode
from clients.talos_config import Generator
from clients.waiting import Progress
from provider.resource import Resource
from provider.talos.control_plane import ControlPlane
from provider.talos.node_spec import NodeSpec
from provider.talos.steps import Steps, Target, in_parallel
from provider.talos.workers import Workers

_NO_API = "The Kubernetes API did not answer at the VIP"


class Rollout(Resource):
    advisory = ("timeout",)
    steady = ("bootstrapped",)

    secrets: SecretStr
    cluster: str
    endpoint: str
    contract: str
    kubernetes: str
    nodes: dict[str, NodeSpec]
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
        steps, targets = Steps(self.timeout, progress), self._targets(self.nodes)
        with self._kubernetes() as kubernetes:
            control_plane, workers = self._groups(steps, targets, kubernetes)
            resumed = steps.configure_new(targets, then=control_plane.bootstrap_once)
            control_plane.change([target for target in resumed if target.spec.control_plane])
            workers.change([target for target in resumed if not target.spec.control_plane])
            steps.retry(_NO_API, kubernetes.require_serving)
        return self.having(bootstrapped=True, waiting_since=steps.started)

    def update(self, before: Self, progress: Progress) -> Self:
        steps, targets = Steps(self.timeout, progress), self._targets(self.nodes)
        due = [target for target in targets if self._is_due(target.name, before)]
        leaving = self._targets({name: spec for name, spec in before.nodes.items() if name not in self.nodes})
        with self._kubernetes() as kubernetes:
            control_plane, workers = self._groups(steps, targets, kubernetes)
            control_plane.converge([target for target in due if target.spec.control_plane])
            steps.restart_clock()
            steps.retry(_NO_API, kubernetes.require_serving)
            workers.converge([target for target in due if not target.spec.control_plane])
            for target in due:
                if target.name in before.nodes:
                    workers.retaint(target, before.nodes[target.name])
            for target in sorted(leaving, key=lambda target: target.spec.control_plane):
                workers.drain(target)
                if target.spec.control_plane:
                    control_plane.remove(target)
                workers.retire(target)
            steps.retry(_NO_API, kubernetes.require_serving)
        return self.having(waiting_since=steps.started)

    def read(self) -> Self:
        targets = self._targets(self.nodes)
        verdicts = in_parallel(Target.has_drifted, targets)
        drifted = [
            target.name
            for target, verdict in zip(targets, verdicts, strict=True)
            if verdict or (verdict is None and target.name in self.drifted)
        ]
        return self.having(drifted=drifted)

    def _is_due(self, name: str, before: Self) -> bool:
        """A node with nothing due is left alone, so one that is down holds up no change to the others."""
        shared = ("endpoint", "contract", "kubernetes")
        return (
            self.nodes[name] != before.nodes.get(name)
            or name in before.drifted
            or any(getattr(self, field) != getattr(before, field) for field in shared)
        )

    @property
    def _secrets(self) -> ClusterSecrets:
        return ClusterSecrets(self.secrets.get_secret_value())

    def _targets(self, nodes: Mapping[str, NodeSpec]) -> list[Target]:
        generator = Generator(self._secrets, self.cluster, self.endpoint, self.contract, self.kubernetes)
        login = self._secrets.talosconfig(self.cluster, [], _tomorrow())
        return [
            Target(spec, TalosNode(name, spec.address, login), generator)
            for name, spec in sorted(nodes.items())
        ]

    def _kubernetes(self) -> Kubernetes:
        login = self._secrets.kubeconfig(
            self.cluster, self.endpoint, "tenantry", ["system:masters"], _tomorrow()
        )
        return Kubernetes(login)

    def _groups(
        self, steps: Steps, targets: Iterable[Target], kubernetes: Kubernetes
    ) -> tuple[ControlPlane, Workers]:
        workers = Workers(steps, kubernetes)
        return ControlPlane(
            steps, [target for target in targets if target.spec.control_plane], workers.forget
        ), workers


def _tomorrow() -> datetime:
    return datetime.now(UTC) + timedelta(days=1)
