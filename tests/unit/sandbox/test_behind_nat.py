"""What a simulated node that has only a private address makes of its config."""

from pathlib import Path

import pytest
import yaml

from tenantry.sandbox.kubernetes.host import Hardware
from tenantry.sandbox.talos import metadata
from tenantry.sandbox.talos.config import MachineConfig
from tenantry.sandbox.talos.machine import Machine, Network

PRIVATE, ROUTER, VIP = "10.0.0.5", "10.0.0.1", "10.0.0.2"
OTHER_LINK = {"kind": "LinkConfig", "name": "dummy0"}


def configured(*documents, platform="cloudstack", env=None, **hardware):
    hardware = Hardware(
        *("127.0.64.1", "", "", 2, 2**32, set, lambda *_: True),
        private_address=lambda: PRIVATE,
        is_behind_nat=True,
        metadata={"data-server": ROUTER},
        **hardware,
    )
    node = Machine(hardware, "node", "v1.12.6", "", platform, Path(), Path(), Network())
    node.apply(MachineConfig(yaml.safe_dump_all([{"machine": {"type": "worker", "env": env}}, *documents])))
    return node


def resolvers(*addresses):
    return {"kind": "ResolverConfig", "nameservers": [{"address": each} for each in addresses]}


@pytest.mark.parametrize("platform", ["cloudstack", "nocloud"])
def test_it_knows_only_its_private_address(platform):
    node = configured(platform=platform)
    assert (node.addresses, node.node_ip, node.etcd_address) == ([PRIVATE], PRIVATE, PRIVATE)


def test_a_link_document_ends_dhcp_unless_the_config_or_the_metadata_asks_for_it():
    assert not configured(OTHER_LINK).is_on_the_network
    assert configured(OTHER_LINK, {"kind": "DHCPv4Config", "name": "eth0"}).is_on_the_network
    assert configured(OTHER_LINK, platform="openstack").is_on_the_network


@pytest.mark.parametrize(("may_send", "found"), [(True, "127.0.64.1"), (False, "")])
def test_a_vip_leads_to_its_holder_if_the_site_lets_that_use_it(may_send, found):
    network = Network(private_vips={("acme", VIP): configured(may_send_from=lambda _: may_send)})
    assert (network.holder_of("acme", VIP), network.holder_of("globex", VIP)) == (found, "")


@pytest.mark.parametrize(
    ("documents", "resolves"),
    [
        ([], True),
        ([resolvers(ROUTER, "192.0.2.53")], True),
        ([resolvers("192.0.2.53", ROUTER)], False),
        (
            [
                resolvers("192.0.2.53"),
                {"kind": "StaticHostConfig", "name": ROUTER, "hostnames": ["data-server."]},
            ],
            True,
        ),
        (
            [
                resolvers("192.0.2.53"),
                {"kind": "StaticHostConfig", "name": ROUTER, "hostnames": ["data-server"]},
            ],
            False,
        ),
    ],
)
def test_only_the_router_or_the_hosts_file_knows_the_data_server(documents, resolves):
    assert (metadata.failure(configured(*documents)) is None) == resolves


@pytest.mark.parametrize(
    ("platform", "exempt"), [("cloudstack", "data-server."), ("openstack", "169.254.0.0/16")]
)
def test_a_proxy_hides_the_metadata_unless_it_is_exempt(platform, exempt):
    proxy = {"http_proxy": "http://192.0.2.80:3128", "no_proxy": "localhost,10.0.0.0/24"}
    assert "proxy" in metadata.failure(configured(platform=platform, env=proxy))
    assert metadata.failure(configured(platform=platform, env=proxy | {"no_proxy": exempt})) is None
