"""Restarts kube-proxy, the network plugin, CoreDNS and the like, which read the cluster's CA only once."""

import base64
from contextlib import suppress

from tenantry.clients.kubernetes.node_admin import NodeAdmin
from tenantry.clients.talos.pki import KUBERNETES, ClusterSecrets
from tenantry.clients.waiting import WARNING, refuse_if_cancelled
from tenantry.fleet.errors import TenantryError
from tenantry.provider.rollout.steps import Steps

_NAMESPACE = "kube-system"
# How long to wait for what a cluster's admin could hold up. The rotation may be meant to lock them out.
PATIENCE_SECONDS = 90


def restart_system_pods(steps: Steps, api: NodeAdmin, secrets: ClusterSecrets) -> None:
    """Restarts them once for each CA. It warns of the pods that are left, which may be all."""
    certificate = base64.b64decode(secrets.authority(KUBERNETES).crt).decode().strip()
    outcome = f"not even those in {_NAMESPACE} could be restarted"

    def restart() -> list[str]:
        nonlocal outcome
        if certificate not in api.published_ca(_NAMESPACE):
            return ["Kubernetes has not published the new CA to its pods"]
        api.restart_workloads(_NAMESPACE, f"CA {secrets.current_fingerprint}")
        outcome = f"only those in {_NAMESPACE} were restarted"
        return []

    with suppress(TenantryError):
        steps.wait_briefly(PATIENCE_SECONDS, restart)
    refuse_if_cancelled("every pod had the new CA")
    steps.progress(
        f"{WARNING}a pod that uses the Kubernetes API knows the old CA until it restarts, and {outcome}. "
        "For a namespace, run: kubectl rollout restart deployment,daemonset,statefulset -n NAMESPACE"
    )
