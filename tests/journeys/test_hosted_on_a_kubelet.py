"""A hosted control plane as real pods, under the real kubelet, containerd, runc and kube-proxy."""

import base64
import shutil
import ssl
from contextlib import contextmanager
from http import HTTPStatus
from urllib.parse import urlsplit

import pytest
from cryptography import x509

from tenantry.fleet.plan.hosted import names
from tenantry.sandbox import certificates
from tests.support.containers import images, management, node
from tests.support.hosted import (
    WITHOUT_CONTROLLERS,
    HostedTenant,
    keep_note,
    kept_note,
    polling,
    serving_version,
)
from tests.support.json_server import serving
from tests.support.site import eventually, manifest, started

NET_BIND_SERVICE = 1 << 10
# What a container runtime makes writable in every container.
OF_THE_RUNTIME = ("/dev", "/proc", "/sys/fs/cgroup", "/etc/hosts")


@pytest.fixture
def image_archives(tmp_path):
    try:
        images.build_for_hosting(folder := tmp_path / "images")
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def site(tmp_path, image_archives):
    """Is a sandbox in a network of its own, with a real management cluster in place of the simulated one."""
    with (
        node.in_its_network(tmp_path / "node", image_archives, **management.programs()) as real_node,
        started(tmp_path / "sandbox", "--no-management") as site,
        management.Management(site, real_node).running() as site.management,
    ):
        hosting = {
            "image": images.HOSTED_IMAGE,
            "images": {
                "kubernetesRepository": "localhost",
                "etcd": images.ETCD_IMAGE,
                "konnectivityServer": images.KONNECTIVITY_IMAGE,
            },
            "dnsNetworks": [f"{node.ADDRESS}/32"],
        }
        with site.editing() as fleet:
            fleet["management"] = {
                "kubeconfig": {"file": str(site.management.kubeconfig)},
                "hosting": hosting,
            }
        site.node = real_node
        yield site


@pytest.mark.long
@pytest.mark.minutes(5)
def test_three_replicas_run_confined_upgrade_with_no_gap_and_outlive_their_pods(site):
    acme = HostedTenant(site)
    with showing_the_pods(acme):
        up(acme, images.OLDER)
        keep_note(cluster := acme.cluster(), "from before")
        every_container_started_once_and_is_confined(site, acme)
        the_signer_answers_at_the_endpoint(acme)
        the_api_server_dials_a_node_only_through_an_agent(site, acme, cluster)

        keep_anonymous_users_out(cluster)
        with polling(cluster) as outcomes:
            up(acme, images.NEWER)
        assert set(outcomes) == {"ok"}
        assert serving_version(cluster) == f"v{images.NEWER}"

        before = acme.pods()
        acme.in_management("delete", "pods", "--all", "--grace-period=1")
        assert kept_note(cluster) == "from before"
        assert not acme.pods().keys() & before.keys()

        # The upgrade took a backup, and the image's etcdutl restores it.
        keep_note(cluster, "from after")
        acme.tenantry("restore", "--yes", "--force", "--timeout=10m")
        assert kept_note(cluster) == "from before"


def up(acme, version):
    acme.host(replicas=3, workers=0, kubernetes=version, **WITHOUT_CONTROLLERS)
    acme.tenantry("up", "--timeout=10m")


def every_container_started_once_and_is_confined(site, acme):
    labels = site.management.get("namespace", acme.namespace)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    pods, processes = acme.pods().values(), site.node.containers(acme.namespace)
    workloads = sorted(pod["metadata"]["labels"]["app.kubernetes.io/name"] for pod in pods)
    assert workloads == sorted([*names.DEPLOYMENTS, "etcd"] * 3)
    for pod in pods:
        (container,) = pod["status"]["containerStatuses"]
        for each in (*pod["status"].get("initContainerStatuses", ()), container):
            assert (each["ready"], each["restartCount"]) == (True, 0), each
        assert container["resources"]["limits"].keys() == {"cpu", "memory"}
        status, mounts = processes[pod["metadata"]["name"], container["name"]]
        assert [status[each] for each in ("Uid", "Gid", "NoNewPrivs", "Seccomp")] == [
            "65532",
            "65532",
            "1",
            "2",
        ]
        assert int(status["CapBnd"], 16) == (NET_BIND_SERVICE if container["name"] == "kube-apiserver" else 0)
        writable = [
            path for path, mode in mounts.items() if mode == "rw" and not path.startswith(OF_THE_RUNTIME)
        ]
        assert writable == (["/var/lib/etcd"] if container["name"] == "etcd" else [])
        assert not [path for path in mounts if "serviceaccount" in path]


def the_signer_answers_at_the_endpoint(acme):
    shown = ssl.get_server_certificate((acme.address(), names.SIGNER_PORT), timeout=60)
    assert x509.load_pem_x509_certificate(shown.encode()).subject.rfc4514_string() == "CN=trustd"


def the_api_server_dials_a_node_only_through_an_agent(site, acme, cluster):
    """Both servers are the test's own: one stands for a tenant's kubelet, the other for the operator's."""
    reached = []

    def as_the_operators(*_):
        reached.append(True)
        return HTTPStatus.OK, {}

    def as_a_kubelet(method, url, headers, body):
        return (HTTPStatus.OK, "a kubelet") if method == "GET" else (HTTPStatus.FOUND, operators)

    def ask_the_kubelet():
        return cluster.kubectl("get", "--raw=/api/v1/nodes/worker/proxy/pods", expect=None)

    def call_the_webhook():
        return cluster.kubectl("create", "configmap", "asked", "--dry-run=server", expect=None).stderr

    tls = certificates.server_context(certificates.KeyPair.new_authority("kubelet"))
    with (
        serving(as_the_operators, address=node.ADDRESS) as operators,
        serving(as_a_kubelet, tls, node.ADDRESS) as kubelet,
    ):
        cluster.apply(node_at(urlsplit(kubelet)))
        assert "500 Internal Server Error" in ask_the_kubelet().stderr
        start_an_agent(site, acme, cluster)
        eventually(lambda: "a kubelet" in ask_the_kubelet().stdout)

        # Upstream follows this webhook's redirect without konnectivity, so only the policy stops it.
        cluster.apply(webhook_through_the_api_server("/api/v1/nodes/worker/proxy/webhook"))
        eventually(lambda: operators in call_the_webhook())
        assert not reached
        site.management.enforces_policies = False
        eventually(lambda: call_the_webhook() and reached)
        site.management.enforces_policies = True
    cluster.kubectl("delete", "node/worker", "validatingwebhookconfiguration/redirected")


def keep_anonymous_users_out(cluster):
    """Is a common hardening, which the kubelet's probes must outlast."""
    binding = "clusterrolebinding/system:public-info-viewer"
    cluster.kubectl("annotate", binding, "--overwrite", "rbac.authorization.kubernetes.io/autoupdate=false")
    cluster.kubectl("patch", binding, '--patch={"subjects": []}')


def start_an_agent(site, acme, cluster):
    account, audience = names.KONNECTIVITY_AGENT, f"--audience={names.KONNECTIVITY_SERVER}"
    token = cluster.kubectl("create", "token", account, audience, "--namespace=kube-system").stdout
    authority = base64.b64decode(
        site.management.get("secret", "control-plane", "-n", acme.namespace)["data"]["ca.crt"]
    )
    (site.node.inside.work / "agent.token").write_text(token)
    (site.node.inside.work / "agent-ca.crt").write_bytes(authority)
    site.node.inside.start(
        "/mnt/hosting/proxy-agent",
        f"--proxy-server-host={acme.address()}",
        f"--proxy-server-port={names.KONNECTIVITY_PORT}",
        "--ca-cert=/mnt/work/agent-ca.crt",
        "--service-account-token-path=/mnt/work/agent.token",
        "--sync-interval=200ms",
    )


def node_at(url):
    status = {
        "addresses": [{"type": "InternalIP", "address": url.hostname}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": url.port}},
    }
    return {**manifest("Node", "worker", {}), "status": status}


def webhook_through_the_api_server(path):
    webhook = {
        "name": "redirected.example.com",
        "clientConfig": {"service": {"namespace": "default", "name": "kubernetes", "path": path}},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
        ],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 3,
    }
    kind, version = "ValidatingWebhookConfiguration", "admissionregistration.k8s.io/v1"
    return {**manifest(kind, "redirected", None, version), "webhooks": [webhook]}


@contextmanager
def showing_the_pods(acme):
    try:
        yield
    except AssertionError as error:
        error.add_note(acme.in_management("get", "pods").stdout)
        error.add_note(acme.in_management("get", "events", "--field-selector=type=Warning").stdout)
        raise
