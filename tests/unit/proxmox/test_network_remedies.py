"""Each remedy about networks and grants is followed to the letter, and must then work."""

import copy
import re
from functools import reduce

import pytest
import yaml

from tenantry.fleet.errors import FileError
from tests.support import fleets

HOME = {"cidr": "127.64.1.0/24"}
ROUTER = "127.64.1.1"
VLANS = fleets.SITE["network"]
# What an operator might fill in, where a remedy names a key of the grant.
VALUES = {"range": "127.64.1.64-127.64.1.95", "subnet": "127.99.0.0/24", "vlan": 7}


def refusal(folder, site, **fields):
    with pytest.raises(FileError) as raised:
        fleets.tenant(folder, site, **fields)
    return raised.value.findings[0].message


def with_value(data, path, value):
    data, (*parents, key) = copy.deepcopy(data), path.split(".")
    reduce(lambda level, step: level.setdefault(step, {}), parents, data)[key] = value
    return data


@pytest.mark.parametrize("network", [HOME, {**HOME, "gateway": ROUTER}, {**HOME, "vlanBase": 100}], ids=str)
@pytest.mark.parametrize("number", [1, 9])
def test_a_home_network_is_told_how_to_divide_itself(tmp_path, network, number):
    message = refusal(tmp_path, {"network": network}, id=number)
    assert "lower id" not in message
    settings = yaml.safe_load(re.search(r"`(prefix: \d+)`", message)[1])
    settings |= {"gateway": ROUTER} if "`gateway`" in message else {}
    if limit := re.search(r"choose an id below (\d+)", message):
        number = int(limit[1]) - 1
    layout = fleets.plan(fleets.tenant(tmp_path, {"network": network | settings}, id=number)).layout
    assert "vlanBase" in network or (str(layout.gateway), str(layout.subnet)) == (ROUTER, HOME["cidr"])


@pytest.mark.parametrize(
    ("site", "number"),
    [
        ({"network": HOME}, 1),
        ({"network": {**HOME, "gateway": ROUTER}}, 1),
        ({"network": {**HOME, "prefix": 27, "gateway": ROUTER}}, 8),
        ({"network": {"cidr": "127.64.0.0/22", "vlanBase": 100}}, 4),
        ({"network": {**VLANS, "vlanBase": 4090}}, 5),
        ({"tenants": {"acme": {"network": {"range": "127.64.1.64-127.64.1.70"}}}}, 1),
        ({"tenants": {"acme": {"network": {"range": "127.64.1.95-127.64.1.64"}}}}, 1),
        ({"tenants": {"acme": {"network": {"range": "127.99.0.64-127.99.0.95"}}}}, 1),
        ({"tenants": {"acme": {"network": {"subnet": "127.99.0.0/28"}}}}, 1),
        (
            {
                "network": {"cidr": "127.70.0.0/16"},
                "networks": {"storage": HOME},
                "tenants": {"acme": {"networks": {"storage": {}}}},
            },
            1,
        ),
    ],
    ids=str,
)
def test_the_key_of_a_grant_that_is_offered_mends_it(tmp_path, site, number):
    message = refusal(tmp_path, site, id=number)
    path = re.search(r"the site's `(tenants\.acme\.[.\w]+)`", message)[1]
    fleets.plan(fleets.tenant(tmp_path, with_value(site, path, VALUES[path.rpartition(".")[2]]), id=number))
    if "choose a lower id" in message:
        fleets.plan(fleets.tenant(tmp_path, site, id=1))


def test_a_gateway_beside_vlans_is_told_of_the_offset(tmp_path):
    assert "`gatewayOffset`" in refusal(tmp_path, {"network": {**VLANS, "gateway": "127.64.1.254"}})
    layout = fleets.plan(fleets.tenant(tmp_path, {"network": {**VLANS, "gatewayOffset": 254}})).layout
    assert (str(layout.gateway), layout.segment.vlan) == ("127.64.1.254", 1001)
