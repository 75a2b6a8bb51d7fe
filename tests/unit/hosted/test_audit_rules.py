"""What `audit` makes of the real charts' objects, as they are and once they have been tampered with."""

import copy

import pytest

from tenantry.fleet.findings import failures
from tenantry.fleet.health.hosted import isolation
from tenantry.fleet.plan.hosted import values
from tenantry.fleet.plan.hosted.isolation_check import IsolationCheck
from tests.support import fleets, hosted_charts

ISSUER = "https://login.example.com:8443"
HOSTING = {"oidcIssuers": [{"url": ISSUER, "networks": ["203.0.113.0/28"]}], "dnsNetworks": ["192.0.2.53/32"]}


@pytest.fixture(scope="module")
def installed(tmp_path_factory, programs):
    tenant = fleets.hosted_tenant(
        tmp_path_factory.mktemp("fleet"),
        hosting=HOSTING,
        access={"oidc": {"issuer": ISSUER, "clientId": "kubectl"}},
        patches=[{"cluster": {"apiServer": {"extraArgs": {"event-ttl": "2h"}}}}],
    )
    plan = hosted_charts.plan_of(tenant)
    objects = hosted_charts.control_plane(plan)
    endpoint = hosted_charts.rendered(values.ENDPOINT_CHART, values.endpoint_values(tenant))
    objects["NetworkPolicy"] |= endpoint["NetworkPolicy"]
    return tenant, objects, values.control_plane_values(plan)["flags"]


@pytest.fixture
def audit(installed):
    tenant, objects, flags = installed

    def after(tamper):
        live = copy.deepcopy({**objects, "flags": flags})
        live["labels"] = {"pod-security.kubernetes.io/enforce": "restricted"}
        owners = [{"kind": "ReplicaSet"}]
        live["Pod"] = {
            name: {"kind": "Pod", "metadata": {"name": name, "ownerReferences": owners}, "spec": pod["spec"]}
            for name, pod in copy.deepcopy(hosted_charts.pods_in(objects)).items()
        }
        tamper(live)
        namespace = {"metadata": {"name": "hosted-acme", "labels": live.pop("labels")}}
        given = live.pop("flags")
        found = isolation.LiveNamespace(
            namespace,
            [each for of_a_kind in live.values() for each in of_a_kind.values()],
            lambda each: objects.get(each["kind"], {}).get(each["metadata"]["name"]),
            given,
        )
        return failures(isolation.findings(tenant, found))

    return after


def policy(live, name="api-server"):
    return live["NetworkPolicy"][name]["spec"]


def server(live):
    return live["Deployment"]["api-server"]["spec"]["template"]["spec"]


def edit_config(live, old, new):
    data = live["ConfigMap"]["api-server"]["data"]
    data["egress.yaml"] = data["egress.yaml"].replace(old, new)


def test_the_charts_pass_also_while_another_audit_runs_its_pods(audit, installed):
    check = IsolationCheck("hosted-acme", installed[0].hosting, "1")

    def add_its_objects(live):
        for each in (*check.policies(), check.target(), *check.diallers("127.0.0.9")):
            live[each["kind"]][each["metadata"]["name"]] = each

    assert audit(add_its_objects) == []


TO_THE_ISSUER = [{"ipBlock": {"cidr": "203.0.113.0/28"}}]
NETWORK = {
    "denies all traffic by default": lambda live: live["NetworkPolicy"].pop("default-deny"),
    "default-deny lets pods dial any address": lambda live: policy(live, "default-deny").update(egress=[{}]),
    "dial 203.0.113.0/28": lambda live: policy(live)["egress"].append({"to": TO_THE_ISSUER}),
    "api-server lets pods dial 203.0.113.0/28": lambda live: policy(live)["egress"].append(
        {"to": TO_THE_ISSUER, "ports": [{"port": 8443, "endPort": 9000}]}
    ),
    "dial pods of other namespaces": lambda live: policy(live)["egress"].append(
        {"to": [{"namespaceSelector": {}}], "ports": [{"port": 53}]}
    ),
    "konnectivity admits any address": lambda live: policy(live, "konnectivity")["ingress"][1].pop("from"),
    "`controlplane` traffic": lambda live: edit_config(live, "controlplane", "etcd"),
    "send `controlplane`": lambda live: edit_config(live, "name: controlplane", "nmae: controlplane"),
    "send `cluster`": lambda live: server(live).pop("volumes"),
    "`cluster` traffic": lambda live: server(live)["containers"][0]["command"].append(
        "--egress-selector-config-file="
    ),
}
PODS = {
    "`image` of kube-apiserver": lambda live: server(live)["containers"][0].update(image="example.com/a:1"),
    "`args` of kube-apiserver": lambda live: server(live)["containers"][0].update(args=["--v=9"]),
    "container check-isolation": lambda live: server(live).pop("initContainers"),
    "its volumes": lambda live: server(live)["volumes"][0]["secret"]["items"].append({"key": "talos-ca.key"}),
    "its hostAliases": lambda live: server(live).pop("hostAliases"),
    "its labels": lambda live: live["Deployment"]["signer"]["spec"]["template"]["metadata"]["labels"].update(
        a="b"
    ),
    "`securityContext` of kube-apiserver": lambda live: server(live)["containers"][0][
        "securityContext"
    ].update(readOnlyRootFilesystem=False),
    "Pod controller-manager has a writable root": lambda live: live["Pod"]["controller-manager"]["spec"][
        "containers"
    ][0].pop("securityContext"),
    "ConfigMap api-server was edited": lambda live: edit_config(live, "8131", "8132"),
    "Deployment api-server gets a service-account token": lambda live: server(live).pop(
        "automountServiceAccountToken"
    ),
    "Pod signer mounts token (projected)": lambda live: live["Pod"]["signer"]["spec"]["volumes"].append(
        {"name": "token", "projected": {}}
    ),
    "Pod signer has hostNetwork": lambda live: live["Pod"]["signer"]["spec"].update(hostNetwork=True),
    "Pod signer runs example.com/mesh:1": lambda live: live["Pod"]["signer"]["spec"]["containers"].append(
        {"name": "mesh", "image": "example.com/mesh:1"}
    ),
    "Pod signer is no part": lambda live: live["Pod"]["signer"]["metadata"].pop("ownerReferences"),
    "Deployment other is no part": lambda live: live["Deployment"]["signer"]["metadata"].update(name="other"),
    "--profiling that no tenant may set": lambda live: live["flags"]["scheduler"].append("--profiling=true"),
    "lost its label": lambda live: live["labels"].clear(),
}


@pytest.mark.parametrize(
    ("code", "words", "tamper"),
    [
        pytest.param(code, words, tamper, id=words)
        for code, cases in (("hosted-network", NETWORK), ("hosted-pods", PODS))
        for words, tamper in cases.items()
    ],
)
def test_tampering_is_found(audit, code, words, tamper):
    found = audit(tamper)

    assert [each.code for each in found if words in each.message] == [code], found
    assert all(each.commands for each in found)


def test_an_edited_workload_is_made_anew_while_its_pods_serve_and_a_stranger_is_only_deleted(audit):
    (edited,) = audit(PODS["`image` of kube-apiserver"])
    (stranger,) = audit(PODS["Deployment other is no part"])

    delete = "kubectl --namespace hosted-acme delete deployment/"
    assert edited.commands == (f"{delete}api-server --cascade=orphan", "tenantry up acme --refresh")
    assert stranger.commands == (f"{delete}other",)
