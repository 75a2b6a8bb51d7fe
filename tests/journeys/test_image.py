"""docs/deploying.md, followed with the real buildah, Helm, kubelet, containerd and runc."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tenantry.toolchain import conda, pins
from tests.support import s3
from tests.support.containers import images, node
from tests.support.controller import API_TOKEN, Api, Remote
from tests.support.site import REPOSITORY, eventually, listens, run, started

NAMESPACE = "--namespace=tenantry"


@pytest.fixture
def image_archives(tmp_path):
    try:
        images.build(folder := tmp_path / "images")
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def site(tmp_path, image_archives):
    """Is a sandbox in a network of its own, whose management cluster has a real Node."""
    # Nothing can be downloaded from inside.
    conda.programs("tests", pins.TEST_PACKAGES, print)
    with (
        node.in_its_network(tmp_path / "node", image_archives) as real_node,
        started(tmp_path / "sandbox") as site,
        s3.serving(site.root / "s3", site.address(0, 200), "state") as backend,
    ):
        real_node.join(site)
        site.node, site.backend = real_node, backend
        yield site


@pytest.mark.long
@pytest.mark.minutes(5)
def test_the_charts_controller_runs_from_the_image_and_applies_a_commit(site):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["token"] = {"file": "/etc/tenantry/proxmox-token"}
        fleet["runner"] = {"namespace": "tenantry", "intervals": {"git": "2s"}}
        fleet["state"] = {
            "backend": site.backend.pop("PULUMI_BACKEND_URL"),
            "passphrase": {"env": "PULUMI_CONFIG_PASSPHRASE"},
        }
        del fleet["backups"]
    remote = Remote(site)
    with serving_git(remote, site.address(0, 201)) as url:
        api = the_chart_is_installed_and_its_pod_becomes_ready(site, url)
        a_commit_makes_a_tenant_ready(site, remote, api)
        an_uninstall_stops_the_controller_and_frees_its_lease(site)


def the_chart_is_installed_and_its_pod_becomes_ready(site, repository):
    kubectl = site.management.kubectl
    kubectl("create", "namespace", "tenantry")
    kubectl("label", "namespace", "tenantry", "pod-security.kubernetes.io/enforce=restricted")
    variables = site.backend | {
        "PULUMI_CONFIG_PASSPHRASE": site.env["PULUMI_CONFIG_PASSPHRASE"],
        "MANAGEMENT_KUBECONFIG": Path(site.management.kubeconfig).read_text(),
        "TENANTRY_API_TOKEN": API_TOKEN,
    }
    create_secret(site, "tenantry", variables)
    create_secret(site, "files", {"proxmox-token": site.env["PROXMOX_VE_API_TOKEN"]})
    values = {
        "image": images.TENANTRY_IMAGE,
        "repository": repository,
        "filesSecret": "files",
        "replicas": 1,
        "nodeSelector": {"kubernetes.io/hostname": node.NAME},
        "tolerations": [{"key": node.TAINT, "operator": "Exists"}],
    }
    with showing_the_pod(site):
        helm(site, "install", "tenantry", REPOSITORY / "deploy/chart", "--values=-", given=json.dumps(values))
    (pod,) = site.management.get("pods", NAMESPACE)
    api = Api(f"http://{pod['status']['podIP']}:8470", API_TOKEN)
    assert api.ask("/api/v1/fleet").json()["errors"] == []
    addresses = "--output=jsonpath={.items[*].endpoints[*].addresses[*]}"
    eventually(
        lambda: kubectl("get", "endpointslices", NAMESPACE, addresses).stdout == pod["status"]["podIP"]
    )
    return api


def a_commit_makes_a_tenant_ready(site, remote, api):
    site.write_tenant("acme", id=1, csi=False)
    commit = remote.push()
    with showing_the_pod(site):
        ended, *_ = eventually(lambda: events(site, "run-ended"), 420)
        assert (ended["outcome"], ended["commit"]) == ("succeeded", commit)
    tenant = api.ask("/api/v1/tenants/acme").json()
    assert (tenant["state"], tenant["nodes"]) == ("Ready", list(site.vms("acme")))
    assert "acme-cp-1" in api.ask("/tenants/acme").text


def an_uninstall_stops_the_controller_and_frees_its_lease(site):
    def holder():
        return site.management.get("lease", "tenantry-site-dc1", NAMESPACE)["spec"].get("holderIdentity")

    (pod,) = site.management.get("pods", NAMESPACE)
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    assert holder().startswith(pod["metadata"]["name"])
    helm(site, "uninstall", "tenantry")
    eventually(lambda: not site.management.get("pods", NAMESPACE))
    assert not holder()


def helm(site, *arguments, **options):
    places = f"--kubeconfig={site.management.kubeconfig}", NAMESPACE
    run("helm", *arguments, *places, "--wait", "--timeout=4m", env=site.env, **options)


def create_secret(site, name, files):
    (folder := site.root / "secrets" / name).mkdir(parents=True)
    for key, value in files.items():
        (folder / key).write_text(value)
    site.management.kubectl("create", "secret", "generic", name, f"--from-file={folder}", NAMESPACE)


def events(site, event):
    return [each for each in map(json.loads, site.node.pod_logs()) if each["event"] == event]


@contextmanager
def serving_git(remote, address):
    command = [
        "git",
        "daemon",
        "--export-all",
        f"--listen={address}",
        f"--base-path={Path(remote.url).parent}",
    ]
    with subprocess.Popen(command) as daemon:
        try:
            eventually(lambda: listens(address, 9418))
            yield f"git://{address}/{Path(remote.url).name}"
        finally:
            daemon.terminate()


@contextmanager
def showing_the_pod(site):
    try:
        yield
    except AssertionError as error:
        described = site.management.kubectl("describe", "pods", NAMESPACE).stdout
        raise AssertionError("\n".join([str(error), described, *site.node.pod_logs()[-40:]])) from None
