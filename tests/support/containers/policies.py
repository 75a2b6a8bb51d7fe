"""Translates NetworkPolicies into nftables rules for one Node, as a network plugin does.

The rules see a packet after kube-proxy has translated its address. A pod that is not known yet gets no
traffic, and the Node reaches every pod. Only the forms that Tenantry writes are understood.
"""

# For each direction: the key of a rule's peers, then the packet's address that is the pod's, and the peer's.
_DIRECTIONS = {"Egress": ("to", "saddr", "daddr"), "Ingress": ("from", "daddr", "saddr")}


def ruleset(pod_network, policies, pods):
    pods = [
        pod for pod in pods if pod["status"].get("podIP") and pod["status"]["phase"] in ("Pending", "Running")
    ]
    lines = ["table ip policies", "delete table ip policies", "table ip policies {"]
    for direction, (_, own, _) in _DIRECTIONS.items():
        accepted = ["ct state established,related", f"ip {own} != {pod_network}"]
        accepted += [match for pod in pods for match in _allowed(direction, pod, policies, pods)]
        for hook in ("forward", "input"):
            lines += [f"chain {direction}-{hook} {{", f"type filter hook {hook} priority 0; policy drop;"]
            lines += [*(f"{match} accept" for match in accepted), "}"]
    return "\n".join([*lines, "}", ""])


def _allowed(direction, pod, policies, pods):
    peers_key, own, other = _DIRECTIONS[direction]
    namespace, is_the_pod = pod["metadata"]["namespace"], f"ip {own} {pod['status']['podIP']}"
    specs = [
        each["spec"]
        for each in policies
        if each["metadata"]["namespace"] == namespace
        and direction in each["spec"]["policyTypes"]
        and _selects(each["spec"]["podSelector"], pod["metadata"].get("labels", {}))
    ]
    if not specs:
        yield is_the_pod
    for rule in (rule for spec in specs for rule in spec.get(direction.lower(), ())):
        ports = [f"{each['protocol'].lower()} dport {each['port']:d}" for each in rule.get("ports", ())]
        peers = rule.get(peers_key) or [{"ipBlock": {"cidr": "0.0.0.0/0"}}]
        for address in (address for peer in peers for address in _addresses(peer, namespace, pods)):
            yield from (f"{is_the_pod} ip {other} {address} {port}" for port in ports or [""])


def _addresses(peer, namespace, pods):
    if block := peer.get("ipBlock"):
        assert block.keys() == {"cidr"}, block
        return [block["cidr"]]
    namespaces = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": namespace}})
    return [
        pod["status"]["podIP"]
        for pod in pods
        if _selects(namespaces, {"kubernetes.io/metadata.name": pod["metadata"]["namespace"]})
        and _selects(peer.get("podSelector", {}), pod["metadata"].get("labels", {}))
    ]


def _selects(selector, labels):
    assert selector.keys() <= {"matchLabels"}, selector
    return selector.get("matchLabels", {}).items() <= labels.items()
