"""The product's clients against one simulated node, with real Kubernetes servers."""

from ipaddress import IPv4Network

import pytest
import yaml

from tenantry.clients.kubernetes.manifests import NotApplied
from tenantry.provider.rollout.inline_manifests import matches, parse
from tests.support.site import manifest
from tests.support.talos_machines import powered, when_it_answers

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def machine(programs, server_thread, tmp_path_factory):
    with powered(server_thread, tmp_path_factory.mktemp("node")) as machine:
        machine.configure_first()
        machine.bootstrap()
        with machine.api:
            yield machine


def test_a_scheduler_with_a_bad_flag_is_not_ready_until_the_flag_is_gone(machine):
    def runs():
        return machine.api.runs_static_pod("cp", machine.node.static_pods()["kube-scheduler"])

    def crashes():
        pod = machine.cluster.kubectl("get", "pods", "-n=kube-system", "-l=k8s-app=kube-scheduler", "-o=json")
        return "CrashLoopBackOff" in pod.stdout

    when_it_answers(runs)
    machine.node.configure(machine.config({"cluster": {"scheduler": {"extraArgs": {"no-such-flag": "1"}}}}))
    when_it_answers(crashes)
    assert not runs()
    log = machine.simulated.logs / "kube-scheduler.log"
    when_it_answers(lambda: "unknown flag: --no-such-flag" in log.read_text())
    machine.node.configure(machine.config())
    when_it_answers(runs)


def config_map(name, namespace="default", **data):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace},
        "data": data,
    }


def with_manifest(machine, *objects, **cluster):
    """Gives the node this inline manifest, and returns all the objects that Talos then has."""
    inline = [{"name": "own", "contents": yaml.safe_dump_all(objects)}]
    machine.node.configure(machine.config({"cluster": {"inlineManifests": inline, **cluster}}))
    return [item for each in machine.node.bootstrap_manifests().values() for item in each]


def exists(machine, name):
    return machine.cluster.kubectl("get", "configmap", name, expect=None).returncode == 0


def test_talos_only_creates_and_an_apply_changes_and_removes_fields(machine):
    def live():
        (proxy,) = machine.cluster.get("daemonset", "kube-proxy", "-n=kube-system")["spec"]["template"][
            "spec"
        ]["containers"]
        return machine.cluster.get("configmap", "notes")["data"], proxy["command"][1:]

    with_manifest(machine, config_map("notes", kept="1", dropped="1"))
    when_it_answers(lambda: exists(machine, "notes"))
    machine.cluster.kubectl("patch", "configmap", "notes", "--patch", '{"data": {"admins": "1"}}')
    edited = with_manifest(
        machine, config_map("notes", kept="2"), config_map("last"), proxy={"extraArgs": {"v": "2"}}
    )
    when_it_answers(lambda: exists(machine, "last"))
    assert live() == ({"kept": "1", "dropped": "1", "admins": "1"}, [])
    assert machine.api.apply(edited) == []
    assert live() == ({"kept": "2", "admins": "1"}, ["--v=2"])


def test_a_node_shows_a_manifest_as_it_is_parsed_and_keeps_it_if_the_next_is_rejected(machine):
    def shown_after(contents):
        inline = [{"name": "own", "contents": contents}]
        machine.node.configure(machine.config({"cluster": {"inlineManifests": inline}}))
        return machine.node.bootstrap_manifests()["99-own"]

    contents = "kind: Widget\na: [y, 'y', 0644, 1e3, '1e3', 1:30, 2024-01-01, ~, {}]\nb: |\n  one\n   two\n"
    assert matches(parse(contents), shown_after(contents))
    assert matches(parse(contents), shown_after("metadata: {name: kindless}"))


def test_an_object_whose_kind_or_namespace_is_yet_to_come_is_left_to_talos(machine):
    unknown = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
    objects = with_manifest(machine, unknown, config_map("early", "later"), config_map("fine"))
    assert machine.api.apply(objects) == [NotApplied("Widget w"), NotApplied("ConfigMap later/early")]
    assert exists(machine, "fine")


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (config_map("Bad_Name"), "RFC 1123"),
        ({**config_map("typo"), "date": {}}, "date: field not declared"),
        ({"apiVersion": "v1", "kind": "ConfigMap"}, "no name"),
    ],
)
def test_an_object_that_kubernetes_refuses_is_returned_with_the_reason(machine, item, words):
    (left_out,) = machine.api.apply([item])
    assert words in left_out.refusal


def test_a_drain_ends_although_a_pod_that_tolerates_the_cordon_comes_back(machine):
    api, labels = machine.api, {"app": "operator"}
    pod = {"tolerations": [{"operator": "Exists"}], "containers": [{"name": "a", "image": "example.com/a"}]}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    machine.cluster.apply(manifest("Deployment", "operator", spec, "apps/v1"))
    first = when_it_answers(lambda: api.pods_to_evict("cp"))
    when_it_answers(lambda: api.drain("cp", first) == [])
    assert when_it_answers(lambda: api.pods_to_evict("cp")).isdisjoint(first)
    machine.cluster.kubectl("delete", "deployment", "operator")
    api.put_in_service("cp", [], [])


def test_a_node_that_registers_again_starts_no_pod_until_it_reboots(machine):
    def run_pod(name):
        pod = {"nodeName": "cp", "containers": [{"name": "a", "image": "example.com/a"}]}
        machine.cluster.apply(manifest("Pod", name, pod))

    def runs(name):
        return (
            '"phase": "Running"' in machine.cluster.kubectl("get", "pod", name, "-o=json", expect=None).stdout
        )

    def has_own_subnet():
        (address,) = machine.node.flannel_addresses()
        return address in IPv4Network(machine.api.node("cp").pod_subnet)

    run_pod("before")
    when_it_answers(lambda: runs("before"))
    assert has_own_subnet()
    machine.api.delete_node("cp")
    # Left to Kubernetes, the subnet would be the same again if its controller manager had just started.
    machine.cluster.apply(manifest("Node", "cp", {"podCIDR": "10.244.200.0/24"}))
    machine.node.restart_kubelet()
    run_pod("after")
    log = machine.simulated.logs / "pods_default_after.log"
    when_it_answers(lambda: log.exists() and "already has an IP address" in log.read_text())
    assert not has_own_subnet()
    machine.node.reboot()
    when_it_answers(lambda: runs("after"))
    assert has_own_subnet()


@pytest.mark.parametrize(
    ("part", "server"), [("scheduler", "kube-scheduler"), ("apiServer", "kube-apiserver")]
)
def test_a_server_that_does_not_start_is_quoted(machine, part, server):
    machine.node.configure(machine.config({"cluster": {part: {"extraArgs": {"feature-gates": "Nope=true"}}}}))
    when_it_answers(lambda: "unrecognized feature gate: Nope" in machine.node.server_errors().get(server, ""))
    machine.node.configure(machine.config())
    when_it_answers(lambda: machine.api.node("cp") and machine.node.server_errors() == {})


def test_talos_accepts_a_denied_flag_and_keeps_the_old_static_pods(machine):
    before = machine.node.static_pods()
    machine.node.configure(machine.config({"cluster": {"apiServer": {"extraArgs": {"etcd-servers": "a"}}}}))
    assert machine.node.static_pods() == before
    machine.node.configure(machine.config())
