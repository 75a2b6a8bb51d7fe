"""The pods and policies by which a management cluster shows that it enforces NetworkPolicy.

A target listens on three ports. A witness may reach them all, which shows that they are open. A prober may
reach one: its own egress rules forbid the second, and the target's ingress rules forbid the third. Nor
may it reach its own node, or the management cluster's API.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenantry.fleet.plan.hosted.values import tolerations
from tenantry.fleet.schema.hosting import Hosting

Json = dict[str, Any]

NAME = "isolation-check"
NAME_LABEL = "app.kubernetes.io/name"
TARGET, WITNESS, PROBER = "target", "witness", "prober"

_ALLOWED, _NO_EGRESS, _NO_INGRESS = 9440, 9441, 9442
# The target binds them in this order, so it listens on all once the last one answers.
_PORTS = (_NO_INGRESS, _NO_EGRESS, _ALLOWED)
_WAIT_SECONDS = 30
# Ends a pod that a killed run has left.
_LIFETIME_SECONDS = 900


@dataclass(frozen=True)
class IsolationCheck:
    namespace: str
    hosting: Hosting
    # Keeps apart the objects of two checks that run at once.
    run: str

    def name(self, role: str) -> str:
        return f"{NAME}-{self.run}-{role}"

    def policies(self) -> list[Json]:
        ingress = [self._rule("from", WITNESS, _PORTS), self._rule("from", PROBER, [_ALLOWED, _NO_EGRESS])]
        return [
            self._policy(TARGET, ingress=ingress),
            self._policy(WITNESS, egress=[self._rule("to", TARGET, _PORTS)]),
            self._policy(PROBER, egress=[self._rule("to", TARGET, [_ALLOWED, _NO_INGRESS])]),
        ]

    def target(self) -> Json:
        return self._pod(TARGET, ["listen", "--address=$(POD_IP)", *(f"--port={port}" for port in _PORTS)])

    def diallers(self, target_address: str) -> list[Json]:
        check = ["check-isolation", f"--host={target_address}", f"--wait={_WAIT_SECONDS}"]
        forbidden = [f"--forbidden-port={port}" for port in (_NO_EGRESS, _NO_INGRESS)]
        forbidden += ["--node=$(NODE_IP)", "--api"]
        return [
            self._pod(WITNESS, [*check, *(f"--allowed-port={port}" for port in _PORTS)]),
            self._pod(PROBER, [*check, f"--allowed-port={_ALLOWED}", *forbidden]),
        ]

    def _labels(self, role: str) -> dict[str, str]:
        return {NAME_LABEL: NAME, "app.kubernetes.io/instance": self.name(role)}

    def _metadata(self, role: str) -> Json:
        return {"name": self.name(role), "namespace": self.namespace, "labels": self._labels(role)}

    def _rule(self, direction: str, peer: str, ports: Sequence[int]) -> Json:
        return {
            direction: [{"podSelector": {"matchLabels": self._labels(peer)}}],
            "ports": [{"protocol": "TCP", "port": port} for port in ports],
        }

    def _policy(self, role: str, **rules: list[Json]) -> Json:
        selector = {"matchLabels": self._labels(role)}
        return {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": self._metadata(role),
            "spec": {"podSelector": selector, "policyTypes": ["Ingress", "Egress"], **rules},
        }

    def _pod(self, role: str, arguments: Sequence[str]) -> Json:
        container = {
            "name": role,
            "image": self.hosting.image,
            "command": ["tenantry-hosted", *arguments],
            "env": [
                {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
                for name, path in (("POD_IP", "status.podIP"), ("NODE_IP", "status.hostIP"))
            ],
            "resources": {
                "requests": {"cpu": "10m", "memory": "32Mi"},
                "limits": {"cpu": "1", "memory": "64Mi"},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": self._metadata(role),
            "spec": {
                "restartPolicy": "Never",
                "activeDeadlineSeconds": _LIFETIME_SECONDS,
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "nodeSelector": dict(self.hosting.node_selector),
                "tolerations": tolerations(self.hosting),
                "securityContext": {
                    "runAsNonRoot": True,
                    "runAsUser": 65534,
                    "runAsGroup": 65534,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [container],
            },
        }
