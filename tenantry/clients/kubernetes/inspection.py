"""What `recover` reads in a cluster, to learn what a lost state held."""

import base64
from ipaddress import IPv4Address

from lightkube.resources.core_v1 import Node, Secret, Service

from tenantry.clients.kubernetes.client import Kubernetes


class Inspector(Kubernetes):
    def secret_data(self, namespace: str, name: str) -> dict[str, str]:
        """Returns a Secret's values, decoded. There are none if it does not exist."""
        with self._request(f"get Secret {namespace}/{name}", absent_ok=True):
            data = self._client.get(Secret, name, namespace=namespace).data or {}
            return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
        return {}

    def addresses_in_use(self) -> dict[str, list[IPv4Address]]:
        """Returns addresses that the cluster has taken from its `podSubnet` and its `serviceSubnet`."""
        with self._request("read the cluster's networks"):
            pods = filter(None, (node["spec"].get("podCIDR") for node in self._list(Node)))
            api = self._client.get(Service, "kubernetes", namespace="default").to_dict()["spec"]
            return {
                "podSubnet": [IPv4Address(each.partition("/")[0]) for each in pods],
                "serviceSubnet": [IPv4Address(api["clusterIP"])],
            }
