"""Puts into a simulated project what a finished run leaves there, by the API alone."""

from dataclasses import replace

from tenantry.sites.cloud.plan import marks
from tenantry.sites.hetzner.plan import labels

CA = "0123456789abcdef"


def make_live(site, name, **fields):
    """Writes the tenant's file, and makes all that its plan has. Every server runs."""
    site.write_tenant(name, **fields)
    plan, own = site.plan(name), marks.owned_by(name)
    mark = replace(plan.mark, ca=CA, serial=1, bootstrapped=True)
    subnet = {"type": "cloud", "network_zone": plan.zone, "ip_range": site.network}
    network = site.add_network(name, labels.NETWORK_NAME, labels=mark.labels(), subnets=[subnet])["id"]
    addresses = {each.name: _add_load_balancer(site, name, each, network) for each in plan.load_balancers}
    addresses.setdefault(labels.load_balancer_name(name), str(plan.cluster.api_address))
    site.admin(
        name,
        "POST",
        "/firewalls",
        name=plan.firewall.name,
        labels=own,
        rules=[rule_row(each) for each in plan.firewall.rules_with(addresses)],
        apply_to=[_selecting(labels.tenant_selector(name))],
    )
    groups = {
        each: site.admin(name, "POST", "/placement_groups", name=each, type="spread", labels=own)
        for each in plan.placement_groups
    }
    for server in plan.servers:
        machine = server.machine
        private = {labels.PRIVATE_ADDRESS: str(machine.private_address)} if machine.private_address else {}
        address = site.add_primary_ip(
            name,
            server.primary_ip,
            location=server.location,
            labels={**own, labels.NODE: server.name, **private},
        )
        tags = {marks.POOL: machine.pool, marks.IDENTITY: machine.identity, marks.STAGE: "started"}
        made = site.add_server(
            name,
            server.name,
            server_type=machine.size.model,
            location=server.location,
            image=str(server.image),
            labels={**own, **tags, marks.CA: CA},
            public_net={"ipv4": address["id"], "enable_ipv6": False},
            placement_group=groups[server.placement_group]["placement_group"]["id"],
        )
        if private:
            path = f"/servers/{made['id']}/actions/attach_to_network"
            site.admin(name, "POST", path, network=network, ip=str(machine.private_address))


def rule_row(rule):
    peers = "source_ips" if rule.direction == "in" else "destination_ips"
    row = {"direction": rule.direction, "protocol": rule.protocol, peers: list(rule.networks)}
    return {**row, "description": rule.description, **({"port": rule.port} if rule.port else {})}


def path_of(site, project, collection, name):
    return f"/{collection}/{site.listed(project, collection)[name]['id']}"


def _selecting(selector):
    return {"type": "label_selector", "label_selector": {"selector": selector}}


def _add_load_balancer(site, name, plan, network):
    services = [
        {
            "protocol": "tcp",
            "listen_port": each.port,
            "destination_port": each.target_port,
            "proxyprotocol": each.proxy_protocol,
            "health_check": {
                "protocol": "tcp",
                "port": each.target_port,
                "interval": 5,
                "timeout": 3,
                "retries": 2,
            },
        }
        for each in plan.services
    ]
    tags = {**marks.owned_by(name), **({marks.LISTENER: plan.listener} if plan.listener else {})}
    made = site.add_load_balancer(
        name,
        plan.name,
        location=plan.location,
        labels=tags,
        services=services,
        targets=[_selecting(plan.selector)],
    )
    if plan.private_address:
        path = f"/load_balancers/{made['id']}/actions/attach_to_network"
        site.admin(name, "POST", path, network=network, ip=str(plan.private_address))
    return made["public_net"]["ipv4"]["ip"]
