"""How the CCM and the CSI driver reach their namespace in the host cluster, with their pod's credentials."""

from yarl import URL

from tenantry.sandbox.kubernetes.client import Client, Json, KubernetesError
from tenantry.sandbox.kubernetes.containers import Container
from tenantry.sandbox.sites.kubevirt.objects import Kind
from tenantry.sandbox.workloads.process import SiteError


class Infra:
    """Neither program dials at its start, so each call finds its own way, and fails with SiteError."""

    def __init__(self, container: Container, client: Client, namespace: str) -> None:
        self.namespace = namespace
        self._container = container
        self._client = client

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        found = await self._call(method, path, body, tolerated=None)
        assert found is not None
        return found

    async def find(self, kind: Kind, name: str) -> Json | None:
        return await self._call("GET", kind.path(self.namespace, name), None, tolerated=404)

    async def _call(self, method: str, path: str, body: Json | None, tolerated: int | None) -> Json | None:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            await self._container.route_to(URL(self._client.login.server))
            return await self._client.request(method, path, body, content_type)
        except (ConnectionError, KubernetesError) as error:
            if isinstance(error, KubernetesError) and error.status == tolerated:
                return None
            raise SiteError(str(error)) from None
