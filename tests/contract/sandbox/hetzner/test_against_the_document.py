"""The simulator is held to Hetzner's OpenAPI document in both directions."""

import re

import pytest
from hcloud import APIException

from tenantry.sandbox.sites.hetzner import api
from tenantry.sandbox.sites.hetzner.api.routing import ROUTES
from tests.support import hcloud_schema

pytestmark = pytest.mark.schema

CHECK = {"protocol": "tcp", "port": 6443, "interval": 10, "timeout": 5, "retries": 3}
SERVICE = {
    "protocol": "tcp",
    "listen_port": 6443,
    "destination_port": 6443,
    "proxyprotocol": False,
    "health_check": CHECK,
}
SELECTOR = {"type": "label_selector", "label_selector": {"selector": "role=web"}}
RULE = {"direction": "in", "protocol": "tcp", "port": "80-90", "source_ips": ["0.0.0.0/0", "::/0"]}


class Tour:
    """Calls every route over HTTP, and waits for each action."""

    def __init__(self, site):
        self.client = site.hcloud("acme")
        self.made = {}

    def call(self, method, path, **body):
        answer = self.client.request(method, path, json=body or None)
        started = [answer.get("action"), *answer.get("actions", ()), *answer.get("next_actions", ())]
        for action in filter(None, started) if method != "GET" else ():
            assert self.call("GET", f"/actions/{action['id']}")["action"]["status"] == "success"
        return answer

    def make(self, kind, **body):
        self.made[kind] = self.call("POST", f"/{kind}s", name=kind.replace("_", "-"), **body)[kind]["id"]
        return self.made[kind]

    def act(self, kind, action, **body):
        return self.call("POST", f"/{kind}s/{self.made[kind]}/actions/{action}", **body)

    def build(self):
        zone = {"type": "cloud", "network_zone": "eu-central"}
        network = self.make("network", ip_range="10.0.0.0/16", subnets=[zone])
        self.act("network", "add_subnet", ip_range="10.0.1.0/24", **zone)
        self.act("network", "delete_subnet", ip_range="10.0.1.0/24")
        self.act("network", "change_ip_range", ip_range="10.0.0.0/15")
        group = self.make("placement_group", type="spread")
        address = self.make("primary_ip", type="ipv4", location="fsn1")
        firewall = self.make("firewall", rules=[RULE], apply_to=[SELECTOR])
        server = self.make(
            "server",
            server_type="cx23",
            image="ubuntu-24.04",
            location="fsn1",
            labels={"role": "web"},
            user_data="#cloud-config",
            public_net={"ipv4": address},
            networks=[network],
            placement_group=group,
            firewalls=[{"firewall": firewall}],
        )
        self.make("volume", size=10, server=server, format="ext4")
        targets = [SELECTOR | {"use_private_ip": True}]
        usual = {"load_balancer_type": "lb11", "location": "fsn1"}
        self.make("load_balancer", **usual, network=network, services=[SERVICE], targets=targets)
        self.made["image"] = self.act("server", "create_image", description="a snapshot")["image"]["id"]

    def change_server(self):
        server, network = self.made["server"], self.made["network"]
        for action in ("reboot", "reset", "shutdown", "poweroff", "remove_from_placement_group"):
            self.act("server", action)
        self.act("server", "add_to_placement_group", placement_group=self.made["placement_group"])
        self.act("primary_ip", "unassign")
        self.call("GET", "/primary_ips")
        self.act("primary_ip", "assign", assignee_type="server", assignee_id=server)
        self.act("server", "detach_from_network", network=network)
        self.act("server", "attach_to_network", network=network, ip="10.0.0.9")
        self.act("server", "change_type", server_type="cx33", upgrade_disk=False)
        self.act("server", "poweron")
        self.act("volume", "detach")
        self.act("volume", "resize", size=20)
        self.act("volume", "attach", server=server)
        self.act("firewall", "set_rules", rules=[RULE | {"description": "web"}])
        self.act("firewall", "remove_from_resources", remove_from=[SELECTOR])
        self.act("firewall", "apply_to_resources", apply_to=[SELECTOR])

    def change_load_balancer(self):
        for action, body in [
            ("disable_public_interface", {}),
            ("enable_public_interface", {}),
            ("add_service", SERVICE | {"listen_port": 80}),
            ("update_service", {"listen_port": 80, "destination_port": 30080}),
            ("delete_service", {"listen_port": 6443}),
            ("remove_target", SELECTOR),
            ("detach_from_network", {"network": self.made["network"]}),
            ("attach_to_network", {"network": self.made["network"], "ip": "10.0.0.200"}),
            ("add_target", {"type": "server", "server": {"id": self.made["server"]}}),
            ("add_target", SELECTOR),
            ("change_algorithm", {"type": "least_connections"}),
            ("change_type", {"load_balancer_type": "lb21"}),
        ]:
            self.act("load_balancer", action, **body)

    def read_and_label(self):
        self.call("GET", "/pricing")
        for kind in ("location", "server_type", "load_balancer_type", *self.made):
            listed = self.call("GET", f"/{kind}s?per_page=2")[f"{kind}s"]
            self.call("GET", f"/{kind}s/{listed[0]['id']}")
        for kind, number in self.made.items():
            self.call("PUT", f"/{kind}s/{number}", labels={"example.com/owner": "acme"})
            if kind not in ("firewall", "placement_group"):
                self.act(
                    kind, "change_protection", delete=False, **{"rebuild": False} if kind == "server" else {}
                )
            if kind != "placement_group":
                action = self.call("GET", f"/{kind}s/{number}/actions?per_page=1")["actions"][0]["id"]
                self.call("GET", f"/{kind}s/actions/{action}")
                self.call("GET", f"/actions?id={action}")

    def tear_down(self):
        self.act("firewall", "remove_from_resources", remove_from=[SELECTOR])
        for kind in ("server", *(each for each in self.made if each != "server")):
            self.call("DELETE", f"/{kind}s/{self.made[kind]}")
        with pytest.raises(APIException, match="not found"):
            self.call("GET", f"/servers/{self.made['server']}")


def test_every_route_answers_as_the_document_says(hetzner):
    tour = Tour(hetzner)
    for step in (
        tour.build,
        tour.change_server,
        tour.change_load_balancer,
        tour.read_and_label,
        tour.tear_down,
    ):
        step()

    exchanges = list(zip(hetzner.requests(), hetzner.answers, strict=True))
    assert {(each["method"], each["route"]) for each, _ in exchanges if each["status"] < 300} == ROUTES.keys()
    # The polls are all alike, and the other answers hold actions too.
    polls = [each for each in exchanges if each[0]["route"] == "/actions/{id}"]
    for logged, answer in [each for each in exchanges if each not in polls] + polls[:1]:
        assert hcloud_schema.misfits_of_answer(logged, answer) == [], logged


def fields_of(schema, definitions, prefix=""):
    """Returns whether each field of a JSON schema is required, by its dotted name."""
    if "$ref" in schema:
        return fields_of(definitions[schema["$ref"].rpartition("/")[2]], definitions, prefix)
    found = {}
    for inner in [*schema.get("anyOf", ()), *schema.get("allOf", ()), *filter(None, [schema.get("items")])]:
        found |= fields_of(inner, definitions, prefix)
    for name, inner in schema.get("properties", {}).items():
        found[prefix + name] = name in schema.get("required", ())
        found |= fields_of(inner, definitions, f"{prefix}{name}.")
    return found


def test_no_route_takes_what_the_document_does_not_or_goes_without_what_it_requires():
    api.load()
    document = hcloud_schema.document()
    for route in ROUTES.values():
        operation = document["paths"][route.path][route.method.lower()]
        assert set(route.parameters) <= {each["name"] for each in operation.get("parameters", ())}, route
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        theirs = fields_of(body.get("schema", {}), document["components"]["schemas"])
        schema = route.body.model_json_schema() if route.body else {}
        ours = fields_of(schema, schema.get("$defs"))
        assert ours.keys() <= theirs.keys(), route
        reachable = [name for name in theirs if "." not in name or name.rpartition(".")[0] in ours]
        assert [name for name in reachable if theirs[name] and not ours.get(name)] == [], route


def test_the_api_has_moved_on_from_the_document_only_in_these_ways(hetzner):
    client = hetzner.hcloud("acme")
    hetzner.add_server("acme", "web", public_net={"enable_ipv6": False})
    hetzner.add_load_balancer("acme", "front")
    client.request("POST", "/primary_ips", json={"name": "spare", "type": "ipv4", "location": "fsn1"})
    client.servers.get_all()
    client.load_balancers.get_all()[0].delete()

    found = set()
    for logged, answer in zip(hetzner.requests(), hetzner.answers, strict=True):
        found |= {*hcloud_schema.misfits(logged, is_up_to_date=False)}
        found |= {*hcloud_schema.misfits_of_answer(logged, answer, is_up_to_date=False)}

    # The validator names unexpected fields in the order of a set.
    found = {each.replace("'recommended', 'available'", "'available', 'recommended'") for each in found}
    unexpected = "Additional properties are not allowed"
    assert {re.sub(r"\[\d+]", "", each) for each in found} == {
        "Unknown response http status: 200",
        "$: 'assignee_type' is a required property",
        "$.primary_ip: 'datacenter' is a required property",
        "$.primary_ip.assignee_type: 'unassigned' is not one of ['server']",
        "$.servers: 'datacenter' is a required property",
        f"$.servers.image: {unexpected} ('deprecation' was unexpected)",
        f"$.servers.server_type.locations: {unexpected} ('available', 'recommended' were unexpected)",
        f"$.load_balancers.load_balancer_type: {unexpected} ('deprecation' was unexpected)",
    }


@pytest.mark.parametrize(
    ("method", "path", "body", "reason"),
    [
        ("GET", "/servers?label=a", None, "unknown parameter label"),
        ("GET", "/servers?status=running&status=asleep", None, "asleep"),
        ("GET", "/datacenters", None, "is not served"),
        ("POST", "/placement_groups", {"name": "a"}, "'type' is a required property"),
        ("POST", "/placement_groups", {"name": "a", "type": "spread", "label": {}}, "'label' was unexpected"),
        ("POST", "/primary_ips", {"name": "a", "type": "ipv4", "datacenter": "fsn1-dc14"}, "'datacenter'"),
        ("POST", "/servers/1/actions/poweron", {"force": True}, "it takes no body"),
    ],
)
def test_a_logged_request_that_breaks_the_document_is_found(hetzner, method, path, body, reason):
    with pytest.raises(APIException):
        hetzner.hcloud("acme").request(method, path, json=body)

    ((_, reasons),) = hcloud_schema.misfits_in(hetzner.requests())
    assert reason in "\n".join(reasons)
    hetzner.forget_requests()
