"""Whether a pod's egress rules let it open a TCP connection to an address outside the cluster."""

from ipaddress import ip_address, ip_network

from tenantry.sandbox.kubernetes.client import Json


def allows(policies: list[Json], labels: dict[str, str], address: str, port: int) -> bool:
    specs = [
        spec
        for spec in (policy["spec"] for policy in policies)
        if "Egress" in spec["policyTypes"]
        and spec["podSelector"].get("matchLabels", {}).items() <= labels.items()
    ]
    return not specs or any(
        _matches(rule, address, port) for spec in specs for rule in spec.get("egress", ())
    )


def _matches(rule: Json, address: str, port: int) -> bool:
    def within(block: Json) -> bool:
        inside = [
            ip_address(address) in ip_network(cidr) for cidr in (block["cidr"], *block.get("except", ()))
        ]
        return inside[0] and not any(inside[1:])

    ports, peers = rule.get("ports"), rule.get("to")
    port_is_open = not ports or any(
        each["protocol"] == "TCP" and each.get("port", port) == port for each in ports
    )
    return port_is_open and (not peers or any(within(peer["ipBlock"]) for peer in peers if "ipBlock" in peer))
