"""What the charts of a hosted control plane give each pod, and what they keep from it."""

import json
import re
from urllib.parse import urlsplit

import pytest
import yaml
from cryptography import x509

from tenantry.fleet.errors import InputError
from tenantry.fleet.health.hosted_workloads import workloads
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.hosted import flags, names, values
from tests.support import charts, fleets, hosted_charts
from tests.support.hosted_charts import control_plane, files_of, mounted_files, plan_of, pods_in, rendered

pytestmark = pytest.mark.usefixtures("programs")

THREE = {"hosted": True, "count": 3}
ISSUER = "https://login.example.com:8443/realm/"
DNS = [(53, "kube-dns")]


@pytest.fixture
def plan(tmp_path):
    return lambda **fields: plan_of(fleets.hosted_tenant(tmp_path, **fields))


@pytest.fixture(scope="module")
def usual_plan(tmp_path_factory, programs):
    return plan_of(fleets.hosted_tenant(tmp_path_factory.mktemp("fleet"), controlPlane=THREE))


@pytest.fixture(scope="module")
def usual(usual_plan):
    return control_plane(usual_plan)


def containers(pod):
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def command(objects, name):
    return pods_in(objects)[name]["spec"]["containers"][0]["command"]


def allowed(objects, name, direction):
    """Returns a policy's rules as pairs of a port and a workload, a network or "anyone"."""

    def named(peer):
        if "ipBlock" in peer:
            return peer["ipBlock"]["cidr"]
        (label,) = peer["podSelector"]["matchLabels"].values()
        return label

    return [
        (port, peer)
        for rule in objects["NetworkPolicy"][name]["spec"].get(direction, ())
        for port in dict.fromkeys(each["port"] for each in rule["ports"])
        for peer in [*map(named, rule.get("to", rule.get("from", ())))] or ["anyone"]
    ]


def selected(objects, selector):
    return {
        name: pod
        for name, pod in pods_in(objects).items()
        if selector.items() <= pod["metadata"]["labels"].items()
    }


def test_every_pod_is_confined_and_limited(usual):
    for pod in pods_in(usual).values():
        spec = pod["spec"]
        assert spec["automountServiceAccountToken"] is spec["enableServiceLinks"] is False
        assert spec["securityContext"]["runAsNonRoot"]
        for container in containers(pod):
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["securityContext"]["capabilities"]["drop"] == ["ALL"]
            assert [set(each) for each in container["resources"].values()] == [{"cpu", "memory"}] * 2


@pytest.mark.parametrize(
    ("key", "holders"),
    [
        ("signing-ca.key", {"controller-manager"}),
        ("talos-ca.key", {"signer"}),
        ("talos-token", {"signer"}),
        ("service-account.key", {"api-server", "controller-manager"}),
        ("encryption.yaml", {"api-server"}),
        ("etcd-client.key", {"api-server"}),
    ],
)
def test_a_key_is_mounted_only_where_it_is_used(usual, key, holders):
    pods = pods_in(usual).items()
    assert {name for name, pod in pods if f"/pki/{key}" in mounted_files(usual, pod)} == holders


def test_each_file_that_a_command_names_is_mounted(usual):
    for name in usual["Deployment"]:
        named = set(re.findall(r"=(/\w+/\S+)", " ".join(command(usual, name))))
        assert named
        assert named <= mounted_files(usual, pods_in(usual)[name]).keys()


def test_the_controller_manager_has_nothing_that_a_tenants_volume_could_make_it_delete(usual):
    (container,) = pods_in(usual)["controller-manager"]["spec"]["containers"]
    assert [each["readOnly"] for each in container["volumeMounts"]] == [True]


def test_the_probes_paths_and_no_others_are_open_whatever_the_tenants_bindings(usual):
    config = usual["ConfigMap"]["api-server"]["data"]
    (server,) = pods_in(usual)["api-server"]["spec"]["containers"]
    probed = {urlsplit(each["httpGet"]["path"]).path for key, each in server.items() if key.endswith("Probe")}

    anonymous = json.loads(config["authentication.yaml"])["anonymous"]["conditions"]
    rules = [json.loads(line)["spec"] for line in config["probes.jsonl"].splitlines()]

    assert {each["path"] for each in anonymous} == probed
    assert rules == [
        {"user": "system:anonymous", "nonResourcePath": path, "readonly": True} for path in sorted(probed)
    ]


def test_each_pod_dials_only_what_it_needs(usual):
    assert {name: allowed(usual, name, "egress") for name in usual["Deployment"]} == {
        "api-server": [*DNS, (2379, "etcd"), (8131, "konnectivity")],
        "controller-manager": [*DNS, (6443, "api-server")],
        "scheduler": [*DNS, (6443, "api-server")],
        "konnectivity": [*DNS, (6443, "api-server")],
        "signer": [],
    }


def test_the_name_of_the_operators_api_server_leads_nowhere_from_a_tenants(usual):
    (alias,) = pods_in(usual)["api-server"]["spec"]["hostAliases"]
    assert alias == {"ip": "127.0.0.1", "hostnames": ["kubernetes.default.svc"]}


def test_only_the_endpoints_ports_are_open_to_all(usual):
    assert {name: allowed(usual, name, "ingress") for name in usual["Deployment"]} == {
        "api-server": [(6443, "anyone")],
        "controller-manager": [],
        "scheduler": [],
        "konnectivity": [(8132, "anyone"), (8131, "api-server")],
        "signer": [(50001, "anyone")],
    }


def test_each_port_of_the_endpoint_leads_to_one_workload(usual, usual_plan):
    objects = rendered(values.ENDPOINT_CHART, values.endpoint_values(usual_plan.tenant))
    service = objects["Service"][names.SERVICE]["spec"]
    backends = [
        (port["port"], name)
        for port in service["ports"]
        for name, pod in selected(usual, service["selector"]).items()
        if {"name": port["targetPort"], "containerPort": port["port"]}
        in pod["spec"]["containers"][0]["ports"]
    ]
    assert backends == [
        (API_PORT, "api-server"),
        (names.SIGNER_PORT, "signer"),
        (names.KONNECTIVITY_PORT, "konnectivity"),
    ]
    assert objects["NetworkPolicy"]["default-deny"]["spec"] == {
        "podSelector": {},
        "policyTypes": ["Ingress", "Egress"],
    }


def test_other_code_knows_the_charts_names(usual, usual_plan):
    assert list(selected(usual, names.API_SERVER_LABELS)) == ["api-server"]
    waited_for = {each.name for each in workloads(usual_plan.tenant) if each.kind == "Deployment"}
    assert waited_for == usual["Deployment"].keys()
    assert {
        f"--agent-service-account={names.KONNECTIVITY_AGENT}",
        f"--authentication-audience={names.KONNECTIVITY_SERVER}",
    } <= set(command(usual, "konnectivity"))


def test_the_operators_settings_of_the_service_arrive_as_written(tmp_path):
    texts = [*charts.SCALARS, "a\n---\nb: \t", "$(HOME)", "é😀"]
    annotations = {f"example.com/n{number}": text for number, text in enumerate(texts)}
    service = {"annotations": annotations, "loadBalancerClass": "no", "sourceRanges": ["192.0.2.0/24"]}
    tenant = fleets.hosted_tenant(tmp_path, hosting={"service": service, "addresses": {"acme": "192.0.2.9"}})

    made = rendered(values.ENDPOINT_CHART, values.endpoint_values(tenant))["Service"][names.SERVICE]

    assert made["metadata"]["annotations"] == annotations
    chosen = [made["spec"][f"loadBalancer{each}"] for each in ("Class", "SourceRanges", "IP")]
    assert chosen == ["no", ["192.0.2.0/24"], "192.0.2.9"]


def test_an_issuer_is_opened_only_for_its_networks_and_port(plan):
    grants = [
        {"url": ISSUER, "networks": ["203.0.113.0/28"]},
        {"url": "https://other.example.com", "networks": ["198.51.100.0/24"]},
    ]
    client = "{{.Values.files}}\"'$(HOME)\\"
    oidc = {"issuer": ISSUER, "clientId": client}

    objects = control_plane(plan(hosting={"oidcIssuers": grants}, access={"oidc": oidc}))

    assert allowed(objects, "api-server", "egress")[3:] == [(8443, "203.0.113.0/28")]
    (login,) = yaml.safe_load(objects["ConfigMap"]["api-server"]["data"]["authentication.yaml"])["jwt"]
    assert (login["issuer"]["url"], login["issuer"]["audiences"]) == (ISSUER, [client])
    assert login["claimMappings"]["groups"] == {"claim": "groups", "prefix": "oidc:"}


def test_an_issuer_without_a_grant_is_refused(plan):
    with pytest.raises(InputError, match="oidcIssuers"):
        values.control_plane_values(plan(access={"oidc": {"issuer": ISSUER, "clientId": "kubernetes"}}))


def test_the_operator_chooses_images_nodes_and_resolvers(plan):
    hosting = {
        "images": {
            "kubernetesRepository": "mirror.example.com/k8s/",
            "konnectivityServer": "example.com/k:1",
        },
        "nodeSelector": {"example.com/hosting": "true"},
        "tolerations": [{"key": "example.com/hosting", "effect": "NoSchedule"}],
        "dnsNetworks": ["192.0.2.53/32"],
    }

    objects = control_plane(plan(hosting=hosting, kubernetes="1.33.4"))

    pods = pods_in(objects)
    assert {name: pods[name]["spec"]["containers"][0]["image"] for name in objects["Deployment"]} == {
        "api-server": "mirror.example.com/k8s/kube-apiserver:v1.33.4",
        "controller-manager": "mirror.example.com/k8s/kube-controller-manager:v1.33.4",
        "scheduler": "mirror.example.com/k8s/kube-scheduler:v1.33.4",
        "konnectivity": "example.com/k:1",
        "signer": fleets.HOSTING["image"],
    }
    for pod in pods.values():
        assert pod["spec"]["nodeSelector"] == {"example.com/hosting": "true"}
        assert [each["key"] for each in pod["spec"]["tolerations"]] == ["example.com/hosting"]
    assert (53, "192.0.2.53/32") in allowed(objects, "api-server", "egress")


def test_the_tenants_size_limits_its_api_server(plan):
    objects = control_plane(plan(controlPlane={"hosted": True, "cpu": 3, "memory": "5Gi"}))

    (server,) = pods_in(objects)["api-server"]["spec"]["containers"]
    assert server["resources"]["limits"] == {"cpu": "3", "memory": "5120Mi"}
    assert server["env"] == [{"name": "GOMEMLIMIT", "value": "4608MiB"}]


@pytest.mark.parametrize(
    ("fields", "is_given"),
    [({"kubernetes": "1.32.3"}, True), ({"kubernetes": "1.32.3", "ccm": False}, False), ({}, False)],
)
def test_the_servers_hear_of_a_cloud_provider_where_talos_would_tell_them(plan, fields, is_given):
    objects = control_plane(plan(**fields))

    for name in ("api-server", "controller-manager"):
        assert ("--cloud-provider=external" in command(objects, name)) == is_given


def test_a_tenants_flags_follow_the_charts_and_replace_none(plan, usual):
    patch = {"cluster": {"apiServer": {"extraArgs": {"event-ttl": "2h"}}}}

    objects = control_plane(plan(patches=[patch]))

    assert command(objects, "api-server") == [*command(usual, "api-server"), "--event-ttl=2h"]
    for server, name in zip(flags.ALLOWED, ("api-server", "controller-manager", "scheduler"), strict=True):
        own = {each[2:].partition("=")[0] for each in command(usual, name)}
        # That one is a list, to which a second flag adds.
        assert own & flags.ALLOWED[server].keys() <= {"enable-admission-plugins"}


def test_three_replicas_are_spread_and_lose_at_most_one(usual):
    for name, deployment in usual["Deployment"].items():
        spec = deployment["spec"]
        assert (spec["replicas"], spec["strategy"]["rollingUpdate"]["maxUnavailable"]) == (3, 0)
        by_host, _ = spec["template"]["spec"]["topologySpreadConstraints"]
        budget = usual["PodDisruptionBudget"][name]["spec"]
        assert by_host["labelSelector"] == budget["selector"] == spec["selector"]
        assert (by_host["whenUnsatisfiable"], budget["maxUnavailable"]) == ("DoNotSchedule", 1)
    assert "--server-count=3" in command(usual, "konnectivity")


def restarted(before, after):
    return {name for name, pod in pods_in(after).items() if pod != pods_in(before)[name]}


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory, programs):
    """Is the chart's objects before and after an upgrade."""
    old, new = (
        plan_of(fleets.hosted_tenant(tmp_path_factory.mktemp("fleet"), kubernetes=each))
        for each in ("1.33.4", "1.34.3")
    )
    files = files_of(old)
    return control_plane(old, files), control_plane(new, files)


def api_server_of(objects, name):
    (flag,) = (each for each in command(objects, name) if each.startswith("--master="))
    return urlsplit(flag.removeprefix("--master="))


def test_an_upgrade_keeps_the_tunnels(upgrade):
    assert restarted(*upgrade) == {"api-server", "controller-manager", "scheduler"}


@pytest.mark.parametrize("name", ["controller-manager", "scheduler"])
def test_in_an_upgrade_old_controllers_reach_any_api_server_and_new_ones_only_new_ones(upgrade, name):
    before, after = upgrade

    def reached_by(objects):
        service = after["Service"][api_server_of(objects, name).hostname.partition(".")[0]]
        return [list(selected(each, service["spec"]["selector"])) for each in upgrade]

    assert reached_by(before) == [["api-server"], ["api-server"]]
    assert reached_by(after) == [[], ["api-server"]]


@pytest.mark.parametrize("name", ["controller-manager", "scheduler"])
def test_a_new_controller_replaces_none_until_it_reaches_its_api_server(usual, name):
    server = api_server_of(usual, name)

    (waiting,) = pods_in(usual)[name]["spec"]["initContainers"]

    assert waiting["command"][2:] == [f"--host={server.hostname}", f"--allowed-port={server.port}"]


def test_the_api_servers_certificate_covers_the_name_at_which_the_controllers_dial_it(usual):
    pem = mounted_files(usual, pods_in(usual)["api-server"])["/pki/api-server.crt"]
    extensions = x509.load_pem_x509_certificate(pem.encode()).extensions
    covered = extensions.get_extension_for_class(x509.SubjectAlternativeName).value

    _, _, domain = api_server_of(usual, "scheduler").hostname.partition(".")

    assert x509.DNSName(f"*.{domain}") in covered


def test_a_new_file_restarts_only_the_pods_that_read_it(usual_plan):
    files = files_of(usual_plan)

    after = control_plane(usual_plan, files | {"signer.crt": "renewed"})

    assert restarted(control_plane(usual_plan, files), after) == {"signer"}


def test_keys_appear_only_in_the_secret(usual):
    others = json.dumps({kind: each for kind, each in usual.items() if kind != "Secret"})
    assert "PRIVATE KEY" not in others
    assert hosted_charts.cluster_secrets().part("trustdinfo", "token") not in others


def test_an_api_server_starts_only_where_its_node_and_the_operators_api_are_closed_to_it(usual):
    (check,) = pods_in(usual)["api-server"]["spec"]["initContainers"]

    assert {"--forbidden-port=2380", "--node=$(NODE_IP)", "--api"} <= set(check["command"])
    assert (2380, "api-server") in allowed(usual, "etcd", "ingress")
