"""The test's workload: a claim, and a pod that is Ready only while it finds its data on that volume."""

from typing import Any

from tenantry.fleet.health.readiness import Workload

# The nodes need this registry anyway. Any image with `sh`, `grep`, `touch`, `sync` and `sleep` will do.
DEFAULT_IMAGE = "registry.k8s.io/e2e-test-images/busybox:1.36.1-1"
NAME = "smoke-test"
VOLUME_SIZE = "1Gi"
WORKLOAD = Workload("tenant", "Deployment", NAME, NAME)

_MOUNT = "/data"
_NOBODY = 65534
_WRITE = 'echo "$MARK" > mark && sync'
_VERIFY = 'grep -qx "$MARK" mark && touch writable'
_COMPLAIN = "{ echo 'the volume has lost its data, or cannot be written' >&2; exit 1; }"
# As process 1, a shell ignores SIGTERM unless it traps it, and each drain would wait for the kill.
_IDLE = "trap 'exit 0' TERM; while true; do sleep 1; done"


def namespace() -> dict[str, Any]:
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAME, "labels": labels}}


def claim() -> dict[str, Any]:
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": VOLUME_SIZE}}}
    return _object("v1", "PersistentVolumeClaim", spec)


def deployment(image: str, mark: str, *, writes: bool) -> dict[str, Any]:
    """Only the first pod `writes` the mark. Later ones would otherwise hide that it was lost."""
    steps = [_WRITE, _VERIFY] if writes else [_VERIFY]
    container = {
        "name": "check",
        "image": image,
        "command": ["sh", "-c", f"{' && '.join(steps)} || {_COMPLAIN}; {_IDLE}"],
        "workingDir": _MOUNT,
        "env": [{"name": "MARK", "value": mark}],
        "readinessProbe": {
            "exec": {"command": ["sh", "-c", _VERIFY]},
            "periodSeconds": 2,
            "timeoutSeconds": 10,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "data", "mountPath": _MOUNT}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "automountServiceAccountToken": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "fsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": NAME}}],
    }
    labels = {"app.kubernetes.io/name": NAME}
    spec = {
        "replicas": 1,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return _object("apps/v1", "Deployment", spec)


def _object(version: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": NAME, "namespace": NAME}, "spec": spec}
