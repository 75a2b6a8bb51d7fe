"""What the program declares for a hosted tenant, and in which order, under Pulumi's mocks."""

from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from tenantry.clients.hosted.observation import Observation
from tenantry.clients.talos.config import new_secrets
from tenantry.components import planned_cluster
from tenantry.fleet.schema.values import parse_release
from tests.support import fleets
from tests.support.mocked_stack import Stack, previewed
from tests.unit.clients.test_plain_objects import kubeconfig
from tests.unit.components.test_given_addresses import ZONE

ADDRESS = "127.63.0.7"
SERVERS, ROLLOUT = "Release control-plane", "Rollout nodes"


@pytest.fixture
def preview(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANAGEMENT_KUBECONFIG", kubeconfig("https://127.0.0.1:1"))
    monkeypatch.setenv("DC1_TOKEN", "provisioner@pve!tenantry=secret")

    def preview(address=None, serving=(), bundle=None, **fields):
        """Returns the outputs that the preview knows, and the stack."""
        observed = Observation(servers=frozenset(map(parse_release, serving)))
        monkeypatch.setattr(planned_cluster, "observe", lambda *_: observed)
        fields = {"ccm": False, "csi": False, "pools": {"web": {"count": 1}}, **fields}
        plan = fleets.plan(fleets.hosted_tenant(tmp_path / "fleet", **fields))
        if address:
            plan = replace(plan, cluster=plan.cluster.with_addresses(IPv4Address(address), {}))
        stack = Stack(Secrets={"bundle": bundle} if bundle else {})
        return previewed(plan, stack)[0], stack

    return preview


def test_the_site_waits_for_the_endpoint_and_the_servers_do_not_wait_for_the_site(preview):
    _, stack = preview()

    (vm,) = (each for each in stack.dependencies if each.startswith("Vm"))
    assert vm.endswith(" acme-web-1")
    assert {"Endpoint endpoint", "Release endpoint"} <= stack.awaited_by(vm)
    assert SERVERS not in stack.awaited_by(vm)
    assert stack.awaited_by("Servers servers") & stack.awaited_by(vm) == {
        "Endpoint endpoint",
        *stack.awaited_by("Endpoint endpoint"),
    }


@pytest.mark.parametrize(
    ("serving", "first", "second"),
    [
        pytest.param([], SERVERS, ROLLOUT, id="new"),
        pytest.param(["1.32.9"], SERVERS, ROLLOUT, id="upgrade"),
        pytest.param(["1.33.4", "1.34.3"], SERVERS, ROLLOUT, id="revert before any kubelet has changed"),
        pytest.param(["1.34.3"], ROLLOUT, SERVERS, id="revert once all servers are new"),
    ],
)
def test_no_kubelet_is_ever_newer_than_an_api_server(preview, serving, first, second):
    _, stack = preview(ADDRESS, serving, kubernetes="1.33.4")

    assert first in stack.awaited_by(second)


def test_the_endpoint_and_its_name_are_unknown_until_the_service_has_an_address(preview):
    zones = {"dnsZones": {"k8s.example.com": ZONE}}
    known, stack = preview(top=zones)
    assert "endpoint" not in known
    assert "0.0.0.0" not in str([stack.inputs["DnsRecord"], stack.inputs["Software"]])

    known, stack = preview(ADDRESS, top=zones)
    assert known["endpoint"] == f"https://{ADDRESS}:6443"
    record = stack.inputs["DnsRecord"]
    assert (record["name"], record["address"]) == ("api.acme.k8s.example.com", ADDRESS)
    assert {record["name"], ADDRESS} <= {*stack.inputs["Certificates"]["names"]}


def test_the_talosconfig_names_one_worker_since_none_passes_a_call_on(preview):
    known, stack = preview(ADDRESS, pools={"web": {"count": 2}})

    assert known["nodes"].keys() == {"acme-web-1", "acme-web-2"}
    assert stack.inputs["Talosconfig"]["endpoints"] == [known["nodes"]["acme-web-1"]["address"]]


@pytest.mark.usefixtures("programs")
def test_the_serial_follows_the_control_plane_but_not_its_address(preview):
    bundle = new_secrets("v1.12").text

    def digest(address=None, count=1, kubernetes="1.33.4"):
        fields = {"controlPlane": {"hosted": True, "count": count}, "kubernetes": kubernetes, "pools": {}}
        return preview(address, bundle=bundle, **fields)[1].inputs["Serial"]["digest"]

    assert digest(ADDRESS) == digest()
    assert len({digest(), digest(count=3), digest(kubernetes="1.34.3")}) == 3
