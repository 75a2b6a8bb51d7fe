"""The sandbox's real containers, and the network, load balancer and volumes that they get."""

import base64
import re
from pathlib import Path

import psutil
import pytest
import requests

from tenantry.clients.kubernetes.port_forwarding import PortForwarder
from tenantry.sandbox.record import is_alive
from tests.support.real_pods import ETCD, Namespace, is_ready, network_policy, pod, script, service
from tests.support.site import eventually, listens, manifest, started

SLEEP = "import time; time.sleep(3600)"
WEB = "import http.server as h; h.test(h.SimpleHTTPRequestHandler, h.ThreadingHTTPServer, bind='0.0.0.0')"
CLAIM = manifest(
    "PersistentVolumeClaim",
    "data",
    {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
)
DATA = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
AT_DATA = {"name": "data", "mountPath": "/data"}


@pytest.fixture
def pods(site):
    return Namespace(site.management, "hosted-trial")


def direct():
    session = requests.Session()
    session.trust_env = False
    return session


def address_of(pods, name):
    return eventually(lambda: pods.get("service", name)["status"]["loadBalancer"].get("ingress"))[0]["ip"]


def etcd_pod():
    urls = "--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://$(POD_IP):2379"
    container = {
        "name": "etcd",
        "image": ETCD,
        "command": ["etcd", "--data-dir=/data/etcd", *urls],
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": [{"name": "client", "containerPort": 2379}],
        "volumeMounts": [AT_DATA],
        "startupProbe": {"grpc": {"port": 2379}, "periodSeconds": 1, "failureThreshold": 120},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "client"}, "periodSeconds": 1},
        "securityContext": {"readOnlyRootFilesystem": True},
    }
    return pod("etcd", container, volumes=[DATA], securityContext={"runAsUser": 60, "fsGroup": 60})


@pytest.mark.long
def test_etcd_serves_behind_the_load_balancer_and_keeps_its_data_on_a_volume(site, pods):
    pods.apply(CLAIM, etcd_pod(), service("etcd", "etcd", 8443, "client", type="LoadBalancer"))
    first_ip, address = pods.when_ready("etcd")["podIP"], address_of(pods, "etcd")
    eventually(lambda: listens(address, 8443))
    direct().post(
        f"http://{address}:8443/v3/kv/put", json={"key": "aw==", "value": "dg=="}
    ).raise_for_status()
    assert f"http://{first_ip}:2379" in pods.kubectl("logs", "etcd").stdout
    assert "etcdutl version: 3.6" in pods.kubectl("exec", "etcd", "--", "etcdutl", "version").stdout
    assert "not found in $PATH" in pods.kubectl("exec", "etcd", "--", "sh", expect=1).stderr

    pods.kubectl("delete", "pod", "etcd")
    eventually(lambda: not listens(address, 8443))
    pods.apply(etcd_pod())
    assert pods.when_ready("etcd")["podIP"] != first_ip

    with pods.running(site, "port-forward", "--address=127.0.0.1", "etcd", ":2379") as output:
        local = re.search(r"127\.0\.0\.1:\d+", output.readline())[0]
        found = direct().post(f"http://{local}/v3/kv/range", json={"key": "aw=="}).json()
    assert found["kvs"][0]["value"] == "dg=="

    folder = site.sandbox.folder.run / "disks/volumes" / pods.get("pvc", "data")["spec"]["volumeName"]
    assert (folder / "etcd/member").is_dir()
    pods.kubectl("delete", "pod/etcd", "pvc/data")
    eventually(lambda: not folder.exists())


def test_network_policies_are_enforced_after_a_service_has_chosen_its_pod(site, pods):
    web = script("web", WEB, ports=[{"containerPort": 8000}])
    web["readinessProbe"] = {"tcpSocket": {"port": 8000}, "periodSeconds": 1}
    wanted = str(site.sandbox.record.subnet[200])
    pods.apply(
        pod("web", web, hostname="first", subdomain="all"),
        pod("client", script("client", SLEEP)),
        service("all", "web", 8000, 8000, clusterIP="None"),
        service("web", "web", 8443, 8000, type="LoadBalancer", loadBalancerIP=wanted),
    )
    ip, _ = (pods.when_ready(name)["podIP"] for name in ("web", "client"))
    assert address_of(pods, "web") == wanted
    eventually(lambda: listens(wanted, 8443))
    ways = (ip, 8000), ("web", 8443), ("first.all.hosted-trial.svc", 8000), (wanted, 8443)
    assert pods.dial("client", *ways, ("kubernetes.default", 443)) == ["open"] * 5
    nowhere = (ip, 8001), ("127.0.0.1", 8000), ("second.all", 8000)
    assert pods.dial("client", *nowhere) == ["refused", "refused", "unknown"]

    dns = {"to": [{"namespaceSelector": {}}], "ports": [{"protocol": "UDP", "port": 53}]}
    pods.apply(network_policy("out", "client", egress=[dns, {"to": [{"ipBlock": {"cidr": f"{wanted}/32"}}]}]))
    eventually(lambda: pods.dial("client", ways[0]) == ["dropped"])
    assert pods.dial("client", ways[1], ways[3]) == ["dropped"] * 2
    with site.fault(network_policy="ignored"):
        assert pods.dial("client", *ways) == ["open"] * 4

    assert direct().get(f"http://{wanted}:8443/").ok
    with site.fault(container="web", effect="cut-off"), pytest.raises(requests.ConnectionError):
        direct().get(f"http://{wanted}:8443/")
    with site.fault(container="web", message="no such file"):
        status = pods.status_when("web", lambda status: "no such file" in str(status))
        assert not is_ready(status)
        eventually(lambda: not listens(wanted, 8443))


def test_a_pod_gets_its_files_runs_its_init_containers_and_reports_how_it_ended(pods):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}}
    secret["data"] = {"a": base64.b64encode(b"\xff\x00").decode(), "b": ""}
    token = {"serviceAccountToken": {"path": "token", "audience": "someone"}}
    volumes = [
        {"name": "data", "emptyDir": {}},
        {"name": "keys", "secret": {"secretName": "keys", "items": [{"key": "a", "path": "in/a"}]}},
        {"name": "closed", "secret": {"secretName": "keys", "defaultMode": 0o400}},
        {"name": "token", "projected": {"sources": [token]}},
    ]
    look = """
import base64, json, os, sys
claims = json.loads(base64.urlsafe_b64decode(open("/token/token").read().split(".")[1] + "=="))
print(os.getuid(), os.getpid(), open("/data/note").read(), open("/keys/in/a", "rb").read(), claims["aud"])
print(os.listdir("/keys"), os.access("/closed/a", os.R_OK), os.access("/keys", os.W_OK))
print(os.path.exists("/etc/passwd"))
sys.exit(3)
"""
    mounts = [{"name": each["name"], "mountPath": f"/{each['name']}"} for each in volumes]
    main = script("look", look, volumeMounts=mounts, terminationMessagePolicy="FallbackToLogsOnError")
    init = script("init", "open('/data/note', 'w').write('prepared')", volumeMounts=[AT_DATA])
    as_root = {"name": "etcd", "image": ETCD, "command": ["etcd"], "securityContext": {"runAsNonRoot": True}}
    once = {"restartPolicy": "Never", "securityContext": {"runAsUser": 1234}}
    pods.apply(
        secret,
        pod("look", main, initContainers=[init], volumes=volumes, **once),
        pod("stuck", script("never", SLEEP), initContainers=[script("init", "exit(1)")], **once),
        pod("done", script("done", "pass"), **once),
        pod("root", as_root),
    )

    (status,) = pods.status_when("look", lambda status: status["phase"] == "Failed")["containerStatuses"]
    assert status["state"]["terminated"]["exitCode"] == 3
    assert status["state"]["terminated"]["message"].splitlines() == [
        r"1234 1 prepared b'\xff\x00' ['someone']",
        "['in'] False False",
        "False",
    ]
    (status,) = pods.status_when("stuck", lambda status: status["phase"] == "Failed")["containerStatuses"]
    assert status["state"]["waiting"]["reason"] == "PodInitializing"
    pods.status_when("done", lambda status: status["phase"] == "Succeeded")
    pods.status_when("root", lambda status: "image will run as root" in str(status))


@pytest.mark.long
def test_readiness_falls_and_a_deleted_pod_gets_its_hook_and_then_sigterm(site, pods):
    code = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(f"SIGTERM after {sorted(os.listdir('/data'))}"))
open("/data/ready", "w")
time.sleep(3600)
"""
    probe = {
        "exec": {"command": ["python", "-c", "open('/data/ready')"]},
        "periodSeconds": 1,
        "failureThreshold": 1,
    }
    hook = {"preStop": {"exec": {"command": ["python", "-c", "open('/data/hook', 'w')"]}}}
    app = script("app", code, volumeMounts=[AT_DATA], readinessProbe=probe, lifecycle=hook)
    pods.apply(pod("app", app, volumes=[{"name": "data", "emptyDir": {}}], terminationGracePeriodSeconds=600))
    pods.when_ready("app")

    pods.python("app", "import os; os.remove('/data/ready')")
    pods.status_when("app", lambda status: not is_ready(status))

    pods.kubectl("delete", "pod", "app", "--timeout=240s")
    log = site.sandbox.folder.run / "logs/management/pods_hosted-trial_app_app.log"
    assert "SIGTERM after ['hook']" in log.read_text()


@pytest.mark.long
def test_a_failed_liveness_probe_restarts_a_container_with_its_volumes(pods):
    code = f"import os; print('found', os.listdir('/data')); open('/data/alive', 'w'); {SLEEP}"
    probe = {"exec": {"command": ["python", "-c", "exit(open('/data/alive').read() == 'no')"]}}
    probe |= {"periodSeconds": 1, "failureThreshold": 1}
    app = script("app", code, volumeMounts=[AT_DATA], livenessProbe=probe)
    app["startupProbe"] = {**probe, "failureThreshold": 240}
    simulated = {"name": "other", "image": "example.com/app"}
    pods.apply(pod("app", app, simulated, volumes=[{"name": "data", "emptyDir": {}}]))
    pods.when_ready("app")

    pods.python("app", "open('/data/alive', 'w').write('no')")
    status = pods.status_when("app", lambda status: is_ready(status) and "terminated" in str(status))

    assert [each["restartCount"] for each in status["containerStatuses"]] == [1, 0]
    logs = [pods.kubectl("logs", "app", *option).stdout for option in (["--previous"], [])]
    assert logs == ["found []\n", "found ['alive']\n"]
    assert pods.kubectl("exec", "app", "--container=other", "--", "hostname").stdout == "app\n"


@pytest.mark.long
def test_a_port_of_an_init_container_is_forwarded_and_its_log_is_followed(site, pods):
    code = """
import http.server as h
server = h.HTTPServer(("127.0.0.1", 8000), h.SimpleHTTPRequestHandler)
print("listening")
server.handle_request()
"""
    pods.apply(pod("app", script("app", SLEEP), initContainers=[script("init", code)]))
    eventually(lambda: "listening" in pods.kubectl("logs", "app", "--container=init", expect=None).stdout)

    with pods.running(site, "logs", "app", "--container=init", "--follow") as log:
        assert log.readline() == "listening\n"
        with (
            PortForwarder(Path(site.management.kubeconfig).read_text()) as api,
            api.http_connection(pods.name, "app", 8000, 60) as connection,
        ):
            connection.request("GET", "/etc/hosts")
            assert b"\tapp\n" in connection.getresponse().read()
        assert "GET /etc/hosts" in log.read()
    pods.when_ready("app")


@pytest.mark.long
def test_containers_end_with_their_machine_and_with_a_sandbox_that_is_killed(tmp_path):
    def sleeper():
        found = [
            each for each in site.sandbox.record.process.children(True) if SLEEP in " ".join(command_of(each))
        ]
        return found[0] if found else None

    def command_of(process):
        try:
            return process.cmdline()
        except psutil.Error:
            return []

    with started(tmp_path) as site:
        Namespace(site.management, "trial").apply(pod("app", script("app", SLEEP)))
        first = eventually(sleeper)
        with site.fault(machine=site.address(0, 10)):
            eventually(lambda: not is_alive(first))
        eventually(sleeper)
        family = site.sandbox.record.process.children(recursive=True)
        site.sandbox.record.process.kill()
        eventually(lambda: not any(map(is_alive, family)))
