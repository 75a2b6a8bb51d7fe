"""Add-ons as people write them, beside what the real Helm makes of the same values, and viewers."""

import json
from random import Random

import pytest
import yaml

from tests.support import charts
from tests.support.site import Cluster, failed, manifest, run

pytestmark = pytest.mark.long

HELLO = {"repository": "sandbox", "chart": "hello", "version": "1.0.0"}
LONG_NAME = "1.nfs-subdir-external-provisioner"
ENFORCE = "pod-security.kubernetes.io/enforce"
TEXT = "{{ .Release }} <no value> 😀\n---"
DEFAULTS, VALUES = (
    "{" + ", ".join(f"case{n}: {charts.random_yaml(random, scalars=scalars)}" for n in range(20)) + "}"
    for random, scalars in ((Random(1), charts.SCALARS[2:]), (Random(2), charts.SCALARS))
)
CHART = charts.printing_chart("printer", DEFAULTS) | {
    "templates/namespace.yaml": "apiVersion: v1\nkind: Namespace\nmetadata: {name: {{ .Release.Namespace }}}"
}
DEFINITION = manifest(
    "CustomResourceDefinition",
    "widgets.example.com",
    {
        "group": "example.com",
        "names": {"kind": "Widget", "plural": "widgets"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
    "apiextensions.k8s.io/v1",
)


def plain(kind, name, metadata=None, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def workload(kind, name, **container):
    labels = {"app": name}
    pod = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": name, "image": name, **container}]},
    }
    return manifest(kind, name, {"selector": {"matchLabels": labels}, "template": pod}, "apps/v1")


@pytest.mark.minutes(8)
def test_add_ons_arrive_whole_are_explained_and_leave(site):
    with charts.repository({"printer": CHART}) as url:
        write_the_fleet(site, url)
        site.tenantry("up")
        acme = site.cluster("acme")
        a_chart_sees_what_helm_would_show_it(site, acme)
        manifests_are_as_written(acme)
        assert site.changes("preview", "--refresh") == []
        bob = a_viewer_reads_but_no_secret(site)
        one_that_does_not_start_is_explained_and_its_remedy_works(site, acme)
        edits_take_effect(site, acme, bob)
        a_rebuilt_state_knows_which_nulls_are_installed(site)
        removal_needs_no_refresh_and_leaves_the_namespaces(site, acme)
    assert "first-password" not in "".join([site.exported_state("acme"), *site.transcript])


def write_the_fleet(site, url):
    site.env["DB_PASSWORD"] = "first-password"
    with site.editing() as fleet:
        fleet["chartRepositories"]["own"] = url
        fleet["secrets"] = {"db": {"env": "DB_PASSWORD", "tenants": ["acme"]}}
    (files := site.fleet / "files/acme").mkdir(parents=True)
    (files / "values.yaml").write_text(VALUES)
    objects = [
        manifest("Widget", "one", {"big": 2**62 + 1}, "example.com/v1"),
        DEFINITION,
        plain("Namespace", "storage", {"labels": {"team": "a"}}),
        plain("Namespace", "default", {"labels": {"team": "a"}}),
        plain("ServiceAccount", "default", {"namespace": "default"}, imagePullSecrets=[{"name": "a"}]),
        plain("ConfigMap", "hooked", {"annotations": {"helm.sh/hook": "test"}}, data={"text": TEXT}),
        plain("Secret", "db", stringData={"password": {"$secret": "db"}}),
        workload("Deployment", "web", envFrom=[{"secretRef": {"name": "db"}}]),
    ]
    add_ons = {
        LONG_NAME: HELLO | {"values": {"greeting": []}},
        "printer": {
            "repository": "own",
            "chart": "printer",
            "version": "1.0.0",
            "values": "@files/acme/values.yaml",
        },
        "storage": {"manifests": objects},
        "widgets": {"manifests": [manifest("Widget", "two", {}, "example.com/v1")]},
    }
    site.write_tenant("acme", id=1, ccm=False, addOns=add_ons, access={"viewers": ["bob"]})


def greeting(acme):
    return acme.get("configmap", LONG_NAME, f"-n={LONG_NAME.replace('.', '-')}")["data"]["greeting"]


def a_chart_sees_what_helm_would_show_it(site, acme):
    (chart := site.root / "printer.tgz").write_bytes(charts.archive_of(CHART))
    rendered = run("helm", "template", chart, "-f=-", "-s=templates/values.yaml", env=site.env, given=VALUES)
    live = acme.get("configmap", "printer", "-n=printer")
    expected = charts.printed_values(yaml.safe_load(rendered.stdout))
    assert json.dumps(charts.printed_values(live)) == json.dumps(expected)
    assert greeting(acme) == "[]"


def manifests_are_as_written(acme):
    assert acme.get("widget", "one", "-n=storage")["spec"] == {"big": 2**62 + 1}
    assert acme.get("configmap", "hooked", "-n=storage")["data"] == {"text": TEXT}
    for name in ("storage", "default"):
        assert acme.get("namespace", name)["metadata"]["labels"]["team"] == "a"
    assert acme.get("deployment", "web", "-n=storage")["metadata"]["generation"] == 1


def a_viewer_reads_but_no_secret(site):
    site.tenantry("kubeconfig", "--user=bob", f"--out={site.root / 'bob'}")
    bob = Cluster(site, site.root / "bob")
    assert bob.nodes() and bob.get("pods", "-n=storage")
    for refused in (("get", "secrets", "-n=storage"), ("delete", "configmap/hooked", "-n=storage")):
        assert "Forbidden" in bob.kubectl(*refused, expect=1).stderr
    return bob


def one_that_does_not_start_is_explained_and_its_remedy_works(site, acme):
    manager = workload("DaemonSet", "manager", securityContext={"privileged": True})
    with site.editing() as fleet:
        fleet["readyTimeout"] = "20s"
    with site.editing("tenants/acme.yaml") as file:
        file["addOns"]["longhorn"] = {"namespace": "longhorn-system", "manifests": [manager]}
    said = site.tenantry("up", expect=1).stderr
    assert "context deadline exceeded" not in said
    for text in (said.rpartition("did not start")[2], failed(site.findings("doctor"))["add-on-not-ready"]):
        assert "DaemonSet longhorn-system/manager" in text
        assert "violates PodSecurity" in text and "`podSecurity: privileged`" in text

    with site.editing() as fleet:
        fleet["readyTimeout"] = "1m"
    with site.editing("tenants/acme.yaml") as file:
        file["addOns"]["longhorn"]["podSecurity"] = "privileged"
    assert "create NamespacePatch longhorn-system" in site.changes("up")
    assert failed(site.findings("doctor")) == {}
    acme.kubectl("label", "namespace", "longhorn-system", f"{ENFORCE}-")
    assert site.changes("preview", "--refresh") == ["update NamespacePatch longhorn-system"]


def edits_take_effect(site, acme, bob):
    site.env["DB_PASSWORD"] = "second-password"
    with site.editing("tenants/acme.yaml") as file:
        del file["access"], file["addOns"][LONG_NAME]["values"]
    site.tenantry("up", "--refresh")
    assert greeting(acme) == "hello"
    web = acme.get("deployment", "web", "-n=storage")
    assert "tenantry/restarted-for" in web["spec"]["template"]["metadata"]["annotations"]
    assert web["status"]["updatedReplicas"] == 1
    assert "Forbidden" in bob.kubectl("get", "nodes", expect=1).stderr
    assert acme.get("namespace", "longhorn-system")["metadata"]["labels"][ENFORCE] == "privileged"


def a_rebuilt_state_knows_which_nulls_are_installed(site):
    site.tenantry("backup")
    with site.editing("tenants/acme.yaml") as file:
        file["addOns"][LONG_NAME]["values"] = {"greeting": None}
    for path in site.root.glob("run/state/.pulumi/stacks/tenantry/acme.json*"):
        path.unlink()
    site.tenantry("recover", "acme")
    assert site.changes("preview") == [f"update Release {LONG_NAME}"]


def removal_needs_no_refresh_and_leaves_the_namespaces(site, acme):
    with site.editing("tenants/acme.yaml") as file:
        del file["addOns"]["storage"], file["addOns"]["printer"], file["addOns"]["longhorn"]["podSecurity"]
    site.tenantry("up")
    assert greeting(acme) == "<nil>"
    assert acme.get("deployments,configmaps,secrets", "-n=storage", "-l=app.kubernetes.io/managed-by") == []
    for name in ("storage", "printer"):
        assert acme.get("namespace", name)["status"]["phase"] == "Active"
    assert acme.get("serviceaccount", "default")["imagePullSecrets"] == [{"name": "a"}]
    assert ENFORCE not in acme.get("namespace", "longhorn-system")["metadata"]["labels"]

    # One is uninstalled by hand, and the kind of the objects of `widgets` has gone with `storage`.
    run(
        "helm", "uninstall", "longhorn", "-n=longhorn-system", f"--kubeconfig={acme.kubeconfig}", env=site.env
    )
    with site.editing("tenants/acme.yaml") as file:
        del file["addOns"]
    site.tenantry("up")
    assert acme.get("secrets", "-A", "-l=owner=helm") == []
    assert site.changes("preview") == []
