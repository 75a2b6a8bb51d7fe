"""The charts of a KubeVirt tenant's controllers, rendered by the real Helm."""

import json

import pytest
import yaml

from tenantry.sites.cloud.plan import workloads
from tenantry.sites.kubevirt.plan.workloads import drivers_of
from tests.support import kubevirt_fleets as kubevirt
from tests.support.site import REPOSITORY, run


@pytest.fixture
def acme(tmp_path):
    return kubevirt.tenant(tmp_path, {"volumeClasses": ["fast", "slow"]})


@pytest.fixture
def render(programs):
    def render(chart, values):
        path = REPOSITORY / "tenantry/sites/cloud/charts" / chart
        text = run("helm", "template", "it", path, "--values", "-", given=json.dumps(values)).stdout
        return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}

    return render


def first_container(render, acme, role):
    values = workloads.controller_values(acme, drivers_of(acme), role)
    rendered = render("controller", values | {"credentials": {"kubeconfig": "k", "host-kubeconfig": "h"}})
    return rendered["Deployment", "it"]["spec"]["template"]["spec"]["containers"][0]


def test_the_ccm_serves_services_and_never_deletes_the_node_of_a_stopped_vm(render, acme):
    arguments = first_container(render, acme, "ccm")["args"]
    rules = render("ccm-access", workloads.access_values(drivers_of(acme)))["ClusterRole", "tenantry:ccm"][
        "rules"
    ]

    assert [each for each in arguments if each.startswith("--controllers")] == [
        "--controllers=cloud-node-controller,service-lb-controller"
    ]
    assert {"services", "services/status"} <= {each for rule in rules for each in rule["resources"]}


def test_the_csi_controller_itself_refuses_every_class_but_the_granted_ones(render, acme):
    plugin = first_container(render, acme, "csi")
    (variable,) = plugin["env"]

    assert json.loads(variable["value"]) == {
        "allowAll": False,
        "allowDefault": False,
        "allowList": ["fast", "slow"],
    }
    assert {"/etc/cloud", "/etc/tenant"} <= {each["mountPath"] for each in plugin["volumeMounts"]}


def test_the_tenant_gets_a_class_for_each_granted_one_and_no_credential(render, acme):
    rendered = render("csi-node", workloads.node_plugin_values(acme, drivers_of(acme)))
    classes = {name: each for (kind, name), each in rendered.items() if kind == "StorageClass"}

    assert {name: each["parameters"]["infraStorageClassName"] for name, each in classes.items()} == {
        "fast": "fast",
        "slow": "slow",
    }
    assert [name for name, each in classes.items() if each["metadata"].get("annotations")] == ["fast"]
    assert "Secret" not in {kind for kind, _ in rendered}
    assert rendered["ClusterRole", "it"]["rules"] == [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}
    ]


def test_the_node_plugin_has_udevs_database_in_which_it_finds_a_disk(render, acme):
    rendered = render("csi-node", workloads.node_plugin_values(acme, drivers_of(acme)))
    pod = rendered["DaemonSet", "it"]["spec"]["template"]["spec"]
    on_host = {each["name"]: each["hostPath"]["path"] for each in pod["volumes"]}
    mounts = {each["mountPath"]: on_host[each["name"]] for each in pod["containers"][0]["volumeMounts"]}

    assert (mounts["/dev"], mounts["/run/udev"]) == ("/dev", "/run/udev")
