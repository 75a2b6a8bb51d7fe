"""The charts, rendered by the real Helm."""

import base64
import json
import re
from dataclasses import replace

import pytest
import yaml

from tenantry.fleet.plan.hosted.names import API_SERVER_LABELS
from tenantry.sites.proxmox.plan.release_values import controller_values
from tests.support import fleets
from tests.support.site import REPOSITORY, run

CREDENTIALS = {"token": "u@pve!g0=s=cret", "kubeconfig": "{{ not a template }}", "ca": "PEM"}


@pytest.fixture
def render(programs, tmp_path):
    def render(role, controllers=None, site=None, **credentials):
        acme = fleets.tenant(tmp_path, {"controllers": controllers, **(site or {})})
        first = acme.site.vmid_base + 1000
        made = fleets.plan(acme, replace(fleets.EMPTY, free_vmids=frozenset(range(first, first + 1000))))
        values = {**controller_values(made, role), "credentials": {**CREDENTIALS, **credentials}}
        chart = REPOSITORY / "tenantry/sites/proxmox/charts/controller"
        text = run("helm", "template", role, chart, "--values", "-", given=json.dumps(values)).stdout
        return {each["kind"]: each for each in yaml.safe_load_all(text)}

    return render


def pod(objects):
    return objects["Deployment"]["spec"]["template"]


def egress(objects):
    return [
        (rule["ports"][0]["port"], [to["ipBlock"]["cidr"] for to in rule.get("to", ())])
        for rule in objects["NetworkPolicy"]["spec"]["egress"]
    ]


def files(objects):
    return {name: base64.b64decode(text).decode() for name, text in objects["Secret"]["data"].items()}


@pytest.mark.parametrize("role", ["ccm", "csi"])
def test_the_operator_sets_dns_resources_images_and_tolerations(render, role):
    settings = {
        "dnsPolicy": "None",
        "nameservers": ["192.0.2.53"],
        "resources": {"limits": {"memory": "1Gi"}},
        "images": {"ccm": "example.com/mine:1", "csiController": "example.com/mine:1"},
        "tolerations": [{"key": "example.com/infra", "effect": "NoSchedule"}],
    }
    spec = pod(render(role, settings))["spec"]
    assert (spec["dnsPolicy"], spec["dnsConfig"]) == ("None", {"nameservers": ["192.0.2.53"]})
    assert spec["containers"][0]["image"] == "example.com/mine:1"
    assert all(each["resources"]["limits"] == {"memory": "1Gi"} for each in spec["containers"])
    assert [each["key"] for each in spec["tolerations"]] == [
        "node-role.kubernetes.io/control-plane",
        "example.com/infra",
    ]
    assert spec["automountServiceAccountToken"] is False


@pytest.mark.parametrize(
    ("given", "memory"),
    [
        ({"requests": {"cpu": "1"}}, ("32Mi", "256Mi")),
        ({"requests": {"memory": "1G"}}, ("1G", "1G")),
        ({"limits": {"memory": "16Mi"}}, ("16Mi", "16Mi")),
    ],
)
def test_memory_stays_capped_whatever_else_is_set(render, given, memory):
    resources = pod(render("ccm", {"resources": given}))["spec"]["containers"][0]["resources"]
    assert (resources["requests"]["memory"], resources["limits"]["memory"]) == memory


@pytest.mark.parametrize("credential", CREDENTIALS)
def test_a_new_credential_restarts_the_pod(render, credential):
    changed = render("ccm", **{credential: CREDENTIALS[credential] + "2"})
    assert pod(changed)["metadata"]["annotations"] != pod(render("ccm"))["metadata"]["annotations"]


def test_only_the_csi_plugin_mounts_the_token(render):
    containers = pod(render("csi"))["spec"]["containers"]
    assert [c["name"] for c in containers if any(m["name"] == "proxmox" for m in c["volumeMounts"])] == [
        "plugin"
    ]


def test_the_files_are_as_upstream_reads_them(render):
    found = files(render("csi"))
    assert (found["token_id"], found["token_secret"], found["kubeconfig"]) == (
        "u@pve!g0",
        "s=cret",
        "{{ not a template }}",
    )
    config = yaml.safe_load(found["config.yaml"])
    assert config["features"] == {"provider": "default", "controllerVmID": 101999}
    assert config["clusters"][0]["url"] == "https://127.0.0.1:1/api2/json"


def test_a_large_owner_id_stays_an_integer(render):
    config = files(render("csi", site={"vmidBase": 800_000_000}))["config.yaml"]
    assert "controllerVmID: 800001999\n" in config


def test_egress_is_to_dns_proxmox_and_this_tenants_api_alone(render):
    objects = render("ccm")
    policy = objects["NetworkPolicy"]["spec"]
    assert (policy["policyTypes"], policy.get("ingress")) == (["Ingress", "Egress"], None)
    assert egress(objects) == [(53, []), (1, ["127.0.0.1/32"]), (6443, ["127.64.1.2/32"])]


def test_with_several_endpoints_a_proxy_in_the_pod_reaches_each(render):
    endpoints = ["https://pve1.example.com:8006", "https://pve2.example.com:8006", "https://192.0.2.3:8443"]
    objects = render("csi", {"hostAliases": {"pve2.example.com": "192.0.2.2"}}, {"endpoint": endpoints})
    found = files(objects)
    assert yaml.safe_load(found["config.yaml"])["clusters"][0]["url"] == "http://127.0.0.1:8006/api2/json"
    assert [each["name"] for each in pod(objects)["spec"]["containers"]][-1] == "proxy"
    assert re.findall(r"server endpoint-\d (\S+) verifyhost (\S+)", found["haproxy.cfg"]) == [
        ("192.0.2.3:8443", "192.0.2.3"),
        ("pve1.example.com:8006", "pve1.example.com"),
        ("192.0.2.2:8006", "pve2.example.com"),
    ]
    assert "verify required ca-file /etc/proxy/ca.crt" in found["haproxy.cfg"]
    assert egress(objects)[1:-1] == [
        (8443, ["192.0.2.3/32"]),
        (8006, ["0.0.0.0/0", "::/0"]),
        (8006, ["192.0.2.2/32"]),
    ]


def test_the_ccm_keeps_zone_labels_current_and_each_drain_restarts_it(render):
    usual = render("ccm")
    assert yaml.safe_load(files(usual)["config.yaml"])["features"]["force_update_labels"] is True
    drains = [render("ccm", site={"draining": [host]}) for host in ("pve2", "pve3")]
    assert len({str(pod(each)) for each in (usual, *drains)}) == 3


def test_a_hosted_tenants_controllers_reach_its_api_servers_pods_and_no_other_pods(programs, tmp_path):
    values = {
        **controller_values(fleets.plan(fleets.hosted_tenant(tmp_path)), "ccm"),
        "credentials": CREDENTIALS,
    }
    chart = REPOSITORY / "tenantry/sites/proxmox/charts/controller"
    text = run("helm", "template", "ccm", chart, "--values", "-", given=json.dumps(values)).stdout
    (policy,) = (each for each in yaml.safe_load_all(text) if each["kind"] == "NetworkPolicy")

    peers = [(rule["ports"], to) for rule in policy["spec"]["egress"] for to in rule.get("to", ())]
    selectors = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "hosted-acme"}},
        "podSelector": {"matchLabels": API_SERVER_LABELS},
    }
    assert [each for each in peers if "ipBlock" not in each[1]] == [
        ([{"protocol": "TCP", "port": 6443}], selectors)
    ]
