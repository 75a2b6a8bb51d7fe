"""The rules that the Hetzner simulator keeps for each kind of resource, and the traffic that it passes."""

import pytest

from tenantry.sandbox.sites.hetzner.model import wiring
from tenantry.sandbox.sites.hetzner.model.errors import ApiError
from tenantry.sandbox.sites.hetzner.model.project import Limits
from tests.support.site import eventually

WEB = {"role": "web"}
BY_ROLE = {"type": "label_selector", "label_selector": {"selector": "role=web"}}
SERVICE = {
    "protocol": "tcp",
    "listen_port": 443,
    "destination_port": 30443,
    "proxyprotocol": False,
    "health_check": {"protocol": "tcp", "port": 30443, "interval": 10, "timeout": 5, "retries": 3},
}


def refusal(function, *arguments, **fields):
    with pytest.raises(ApiError) as caught:
        function(*arguments, **fields)
    return caught.value.code


@pytest.fixture
def act(hetzner):
    def act(kind, row, action, **body):
        return hetzner.admin("acme", "POST", f"/{kind}s/{row['id']}/actions/{action}", **body)

    return act


@pytest.fixture
def delete(hetzner):
    return lambda kind, row: hetzner.admin("acme", "DELETE", f"/{kind}s/{row['id']}")


def address_of(row):
    return row["public_net"]["ipv4"]["ip"]


@pytest.mark.parametrize(
    ("name", "fields", "code"),
    [
        ("taken", {}, "uniqueness_error"),
        ("web_1", {}, "invalid_input"),
        ("web", {"location": "hil"}, "invalid_input"),
        ("web", {"server_type": "cpx11"}, "invalid_input"),
        ("web", {"user_data": "é" * (16 * 1024 + 1)}, "invalid_input"),
        ("web", {"public_net": {"enable_ipv4": False, "enable_ipv6": False}}, "invalid_input"),
        ("web", {"server_type": "cx33"}, "resource_unavailable"),
        ("web", {"server_type": "cx53"}, "resource_limit_exceeded"),
        ("web", {"firewalls": [{"firewall": 1}]}, "not_found"),
    ],
)
def test_a_server_that_is_refused_leaves_nothing_behind(hetzner, name, fields, code):
    hetzner.add_server("acme", "taken", server_type="cpx11", location="hil", user_data="x" * 32 * 1024)
    hetzner.project("acme").limits = Limits(cores=16)
    hetzner.cloud.sold_out.add(("cx33", "fsn1"))
    before = [hetzner.listed("acme", each) for each in ("servers", "primary_ips")]

    assert refusal(hetzner.add_server, "acme", name, **fields) == code
    assert [hetzner.listed("acme", each) for each in ("servers", "primary_ips")] == before


def test_a_snapshot_boots_only_in_its_project_and_on_its_architecture(hetzner):
    image = hetzner.add_snapshot("acme", "1.13.0", "a" * 64)

    assert refusal(hetzner.add_server, "globex", "web", image=image) == "invalid_input"
    assert refusal(hetzner.add_server, "acme", "web", image=image, server_type="cax11") == "invalid_input"
    row = hetzner.add_server("acme", "web", image=str(image), start_after_create=False, user_data="config")
    server = hetzner.project("acme").servers[row["id"]]
    assert (server.image.talos, server.image.schematic, server.user_data) == ("v1.13.0", "a" * 64, "config")
    assert (server.has_power, server.boots) == (False, 0)


def test_a_server_runs_on_after_the_action_that_shuts_it_down(hetzner, act):
    row = hetzner.add_server("acme", "web")
    server = hetzner.project("acme").servers[row["id"]]
    hetzner.cloud.shutdown_seconds = 600
    act("server", row, "shutdown")
    assert (
        refusal(act, "server", row, "change_type", server_type="cx33", upgrade_disk=False)
        == "server_not_stopped"
    )

    hetzner.cloud.shutdown_seconds = 0
    act("server", row, "shutdown")
    eventually(lambda: not server.has_power, seconds=30)


@pytest.mark.parametrize("upgrade_disk", [False, True])
def test_a_change_of_type_starts_the_server_and_never_shrinks_its_disk(hetzner, act, upgrade_disk):
    row = hetzner.add_server("acme", "web", start_after_create=False)
    assert (
        refusal(act, "server", row, "change_type", server_type="cax21", upgrade_disk=True)
        == "invalid_server_type"
    )

    act("server", row, "change_type", server_type="cx33", upgrade_disk=upgrade_disk)

    changed = hetzner.listed("acme", "servers")["web"]
    assert (changed["status"], changed["primary_disk_size"]) == ("running", 80 if upgrade_disk else 40)
    act("server", row, "poweroff")
    back = {"server_type": "cx23", "upgrade_disk": False}
    if upgrade_disk:
        assert refusal(act, "server", row, "change_type", **back) == "invalid_server_type"
    else:
        act("server", row, "change_type", **back)


def test_a_primary_ip_serves_one_server_in_its_location_and_outlives_it(hetzner, delete):
    address = hetzner.add_primary_ip("acme", "kept")
    own = {"public_net": {"ipv4": address["id"]}}
    assert (
        refusal(hetzner.add_server, "acme", "far", location="hel1", **own) == "primary_ip_datacenter_mismatch"
    )

    server = hetzner.add_server("acme", "web", **own)
    assert address_of(server) == address["ip"]
    assert refusal(hetzner.add_server, "acme", "second", **own) == "primary_ip_assigned"
    assert refusal(delete, "primary_ip", address) == "must_be_unassigned"

    delete("server", server)
    assert hetzner.listed("acme", "primary_ips") == {"kept": address}
    delete("primary_ip", address)
    assert hetzner.add_primary_ip("globex", "next")["ip"] == address["ip"]


def test_a_network_gives_each_address_once_and_only_in_its_zone(hetzner, act):
    network = hetzner.add_network("acme", "inner", ip_range="10.0.0.0/16")
    first = hetzner.add_server("acme", "first", networks=[network["id"]])
    second = hetzner.add_server("acme", "second", location="hel1")
    far = hetzner.add_server("acme", "far", location="sin", server_type="cpx22")

    def attach(server, **where):
        act("server", server, "attach_to_network", network=network["id"], **where)

    assert first["private_net"][0]["ip"] == "10.0.0.2"
    for taken in ("10.0.0.0", "10.0.0.1", "10.0.0.2", "10.0.0.255", "10.0.1.2"):
        assert refusal(attach, second, ip=taken) == "ip_not_available"
    assert refusal(attach, first) == "server_already_attached"
    assert refusal(attach, far) == "no_subnet_available"
    assert (
        refusal(act, "network", network, "add_subnet", type="cloud", network_zone="us-west")
        == "invalid_input"
    )


@pytest.mark.parametrize("ip_range", ["198.51.100.0/24", "10.0.0.0/25", "10.0.0.1/16", "10.0.0.0"])
def test_a_network_is_a_private_range_of_some_size(hetzner, ip_range):
    assert refusal(hetzner.add_network, "acme", "inner", ip_range=ip_range) == "invalid_input"


def test_a_placement_group_holds_ten_servers(hetzner, delete):
    group = hetzner.admin("acme", "POST", "/placement_groups", name="apart", type="spread")["placement_group"]
    for number in range(10):
        hetzner.add_server("acme", f"web-{number}", placement_group=group["id"])

    assert refusal(hetzner.add_server, "acme", "more", placement_group=group["id"]) == "placement_error"
    assert refusal(delete, "placement_group", group) == "resource_in_use"


@pytest.mark.parametrize(
    "change",
    [
        {"port": None},
        {"port": "90-80"},
        {"protocol": "icmp"},
        {"source_ips": ["10.0.0.1/24"]},
        {"direction": "out"},
    ],
)
def test_a_firewall_refuses_a_rule_that_makes_no_sense(hetzner, change):
    rule = {"direction": "in", "protocol": "tcp", "port": "80", "source_ips": ["0.0.0.0/0"]} | change

    assert refusal(hetzner.admin, "acme", "POST", "/firewalls", name="nodes", rules=[rule]) == "invalid_input"


def test_firewalls_filter_the_public_interface_only(hetzner, act, delete):
    inner = {"networks": [hetzner.add_network("acme", "inner", ip_range="10.0.0.0/16")["id"]]}
    web = address_of(hetzner.add_server("acme", "web", labels=WEB, **inner))
    friend = address_of(hetzner.add_server("acme", "friend", **inner))
    stranger = address_of(hetzner.add_server("globex", "stranger"))
    assert hetzner.connects(stranger, web, 80)

    way_in = {"direction": "in", "protocol": "tcp", "port": "80-81", "source_ips": [f"{friend}/32", "::/0"]}
    made = hetzner.admin("acme", "POST", "/firewalls", name="nodes", rules=[way_in], apply_to=[BY_ROLE])

    assert [hetzner.connects(friend, web, port) for port in (79, 80, 81, 82)] == [False, True, True, False]
    assert not hetzner.connects(friend, web, 80, "udp")
    assert not hetzner.connects(stranger, web, 80)
    assert [hetzner.connects(each, "10.0.0.2", 22) for each in (friend, stranger)] == [True, False]
    assert hetzner.connects(web, stranger, 22)

    way_out = {"direction": "out", "protocol": "tcp", "port": "443", "destination_ips": ["0.0.0.0/0"]}
    act("firewall", made["firewall"], "set_rules", rules=[way_out])
    assert [hetzner.connects(web, stranger, port) for port in (22, 443)] == [False, True]
    assert not hetzner.connects(friend, web, 80)
    assert refusal(delete, "firewall", made["firewall"]) == "resource_in_use"


@pytest.mark.parametrize(("is_private", "names"), [(True, ["inside"]), (False, ["inside", "outside"])])
def test_a_label_selector_follows_the_servers_that_a_load_balancer_can_reach(hetzner, is_private, names):
    network = hetzner.add_network("acme", "inner", ip_range="10.0.0.0/16")["id"]
    target = BY_ROLE | {"use_private_ip": is_private}
    row = hetzner.add_load_balancer("acme", "front", network=network, services=[SERVICE], targets=[target])
    inside = hetzner.add_server("acme", "inside", labels=WEB, networks=[network])
    hetzner.add_server("acme", "outside", labels=WEB, location="hel1")
    hetzner.add_server("acme", "far", labels=WEB, location="sin", server_type="cpx22")
    hetzner.add_server("acme", "other", networks=[network])
    hetzner.add_server("globex", "foreign", labels=WEB)
    project = hetzner.project("acme")
    balancer = project.load_balancers[row["id"]]

    backends = wiring.backends(project, balancer)

    assert [each.server.name for each in backends] == names
    path = ("10.0.0.2", "10.0.0.3") if is_private else (address_of(row), address_of(inside))
    assert (backends[0].source, backends[0].address) == path
    balancer.health[inside["id"], 443] = "healthy"
    shown = hetzner.listed("acme", "load_balancers")["front"]["targets"][0]["targets"]
    assert shown[0]["health_status"] == [{"listen_port": 443, "status": "healthy"}]


def test_a_load_balancer_refuses_what_hetzner_does(hetzner, act, delete):
    services = [SERVICE | {"listen_port": port} for port in range(1, 6)]
    row = hetzner.add_load_balancer("acme", "front", services=services)
    server = {"type": "server", "server": {"id": hetzner.add_server("acme", "web")["id"]}}

    def refused(action, **body):
        return refusal(act, "load_balancer", row, action, **body)

    assert refused("add_service", **SERVICE | {"protocol": "udp"}) == "invalid_input"
    assert refused("add_service", **services[0]) == "source_port_already_used"
    assert refused("add_service", **SERVICE) == "resource_limit_exceeded"
    assert refused("add_target", **server, use_private_ip=True) == "load_balancer_not_attached_to_network"
    act("load_balancer", row, "attach_to_network", network=hetzner.add_network("acme", "inner")["id"])
    assert refused("add_target", **server, use_private_ip=True) == "server_not_attached_to_network"
    act("load_balancer", row, "change_protection", delete=True)
    assert refusal(delete, "load_balancer", row) == "protected"


def test_a_volume_stays_in_its_location_and_outlives_its_server(hetzner, act, delete):
    server, far = hetzner.add_server("acme", "web"), hetzner.add_server("acme", "far", location="hel1")
    assert refusal(hetzner.add_volume, "acme", "small", size=9) == "invalid_input"
    volume = hetzner.add_volume("acme", "data", size=20, server=server["id"])

    assert refusal(delete, "volume", volume) == "resource_in_use"
    assert refusal(act, "volume", volume, "attach", server=far["id"]) == "volume_already_attached"
    assert refusal(act, "volume", volume, "resize", size=10) == "invalid_input"
    delete("server", server)
    assert hetzner.listed("acme", "volumes")["data"]["server"] is None
    assert refusal(act, "volume", volume, "attach", server=far["id"]) == "invalid_input"
