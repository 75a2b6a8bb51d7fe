"""How a pod resolves a name. No query is sent.

The sandbox's resolver, at 127.N.0.53, is also every node's. It knows one name, `localhost`, which stands for
any name that the runner can resolve. No cluster has a DNS server that answers.
"""

import re
from contextlib import suppress
from ipaddress import ip_address

from tenantry.sandbox.kubernetes.client import Json

_KNOWN = {"localhost": "127.0.0.1"}
CLUSTER_DNS = "10.96.0.10"
_NODE_RESOLVER = "127.0.0.53"


def resolve(pod_spec: Json, host: str) -> str:
    """Returns the address, or raises ConnectionError in Go's words."""
    with suppress(ValueError):
        return str(ip_address(host))
    for alias in pod_spec.get("hostAliases", ()):
        if host in alias["hostnames"]:
            return str(alias["ip"])
    servers = nameservers(pod_spec)
    answering = next((each for each in servers if re.fullmatch(r"127\.\d+\.0\.53", each)), None)
    if answering is None:
        raise ConnectionError(f"dial tcp: lookup {host} on {servers[-1]}:53: i/o timeout")
    if host not in _KNOWN:
        raise ConnectionError(f"dial tcp: lookup {host} on {answering}:53: no such host")
    return _KNOWN[host]


def nameservers(pod_spec: Json) -> list[str]:
    """Returns those of the pod's resolv.conf, which has room for three."""
    policy, added = (
        pod_spec.get("dnsPolicy", "ClusterFirst"),
        pod_spec.get("dnsConfig", {}).get("nameservers", []),
    )
    uses_the_nodes = policy == "Default" or (policy == "ClusterFirst" and pod_spec.get("hostNetwork"))
    first = [] if policy == "None" else [_NODE_RESOLVER if uses_the_nodes else CLUSTER_DNS]
    return [*first, *added][:3]
