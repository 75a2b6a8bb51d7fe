"""The autoscaler's chart, rendered by the real Helm, and its certificates."""

import base64
import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tenantry.automation.engine.rebuild.adopter import _certificates_in_use
from tenantry.clients.scaling import certificates
from tenantry.components.autoscaler import chart_values
from tenantry.provider.talos import AutoscalerCertificates
from tenantry.sites.controller_pods import api_destination
from tests.support import fleets
from tests.support.site import REPOSITORY, run

ALIAS = "controller.tenantry-acme.svc"


@pytest.fixture
def render(programs, tmp_path):
    def render(address, **fields):
        acme = fleets.autoscaled_tenant(tmp_path, autoscaler={"address": address}, **fields)
        values = {
            **chart_values(acme, acme.autoscaler),
            "api": api_destination(acme, "127.64.1.1"),
            "credentials": {**certificates.issue("acme", datetime.now(UTC)), "kubeconfig": "{{ text }}"},
        }
        chart = REPOSITORY / "tenantry/charts/autoscaler"
        text = run("helm", "template", "autoscaler", chart, "--values", "-", given=json.dumps(values)).stdout
        return {each["kind"]: each for each in yaml.safe_load_all(text)}

    return render


def pod(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def egress(objects):
    return [(rule["ports"][0]["port"], rule.get("to")) for rule in objects["NetworkPolicy"]["spec"]["egress"]]


def test_the_pod_has_each_file_that_it_is_told_of_but_not_the_servers_key(render):
    objects = render("127.0.0.9:9000")
    config = json.loads(base64.b64decode(objects["Secret"]["data"]["config.json"]))
    assert config.pop("address") == f"{ALIAS}:9000"
    (container,), (volume,) = pod(objects)["containers"], pod(objects)["volumes"]
    named = {*config.values(), *(each.partition("=")[2] for each in container["args"] if "=/" in each)}
    folder = container["volumeMounts"][0]["mountPath"]
    assert named == {f"{folder}/{each['path']}" for each in volume["secret"]["items"]}
    assert "server.key" in objects["Secret"]["data"]
    assert f"{folder}/server.key" not in named


def test_at_an_address_it_reaches_only_the_controller_and_the_tenants_api(render):
    objects = render("127.0.0.9:9000")
    assert pod(objects)["hostAliases"] == [{"ip": "127.0.0.9", "hostnames": [ALIAS]}]
    assert "Service" not in objects
    controller = {
        "namespaceSelector": {},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "tenantry"}},
    }
    assert egress(objects) == [
        (6443, [{"ipBlock": {"cidr": "127.64.1.1/32"}}]),
        (8471, [controller]),
        (9000, [{"ipBlock": {"cidr": "127.0.0.9/32"}}]),
    ]


def test_a_name_is_reached_through_a_service_of_the_tenants_own(render):
    objects = render("tenantry.example.com:9000")
    assert "hostAliases" not in pod(objects)
    assert f"{objects['Service']['metadata']['name']}.tenantry-acme.svc" == ALIAS
    assert objects["Service"]["spec"] == {"type": "ExternalName", "externalName": "tenantry.example.com"}
    assert egress(objects)[2:] == [(9000, None), (53, None)]


def test_it_reaches_the_pods_of_a_hosted_api(render):
    _, pods = egress(render("127.0.0.9:9000", controlPlane={"hosted": True}))[0][1]
    assert pods["namespaceSelector"]["matchLabels"] == {"kubernetes.io/metadata.name": "hosted-acme"}


def test_a_pair_is_kept_until_the_last_third_of_its_year():
    declared = AutoscalerCertificates(secrets="", cluster="acme")
    assert declared.create(print).outdated({}) == []
    old = certificates.issue("acme", datetime.now(UTC) + timedelta(days=100))
    recovered = _certificates_in_use(declared, {**old, "kubeconfig": "other"})
    assert json.loads(recovered.content.get_secret_value()) == old
    assert recovered.outdated({}) == ["expires"]
    assert recovered.update(recovered, print).content != recovered.content


def test_recover_issues_a_pair_if_the_secret_has_none():
    recovered = _certificates_in_use(AutoscalerCertificates(secrets="", cluster="acme"), {})
    assert "client.key" in json.loads(recovered.content.get_secret_value())
