"""Shortens the grace period of a deleted control plane's pods."""

from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.fleet.plan.hosted.names import hosting_namespace

# With none at all, a pod would leave the API before its node has stopped it.
_GRACE_SECONDS = 1


class StoppingPods(PlainObjects):
    def __init__(self, kubeconfig: str, tenant: str) -> None:
        super().__init__(kubeconfig)
        self._namespace = hosting_namespace(tenant)

    def hurry(self) -> bool:
        """Returns whether the namespace has any pod left. It touches none that is not being deleted."""
        pods = list(self.objects("v1", "Pod", self._namespace))
        for pod in pods:
            if pod["metadata"].get("deletionGracePeriodSeconds", 0) > _GRACE_SECONDS:
                with self._request(f"stop Pod {self._namespace}/{pod['metadata']['name']}"):
                    self._send("DELETE", self._path(pod), json={"gracePeriodSeconds": _GRACE_SECONDS})
        return bool(pods)
