"""The simulated CCM and CSI driver, with tokens that the real API server checks."""

import asyncio
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml

from tenantry.sandbox.certificates import KeyPair
from tenantry.sandbox.kubernetes.client import KubernetesError, Login
from tenantry.sandbox.kubernetes.containers import ExitError
from tenantry.sandbox.kubernetes.volumes import Volume, set_up
from tenantry.sandbox.sites.kubevirt.controllers import ccm, csi
from tenantry.sandbox.sites.kubevirt.objects import SUBRESOURCES
from tenantry.sandbox.workloads.process import SiteError
from tests.support import lone_container
from tests.support.site import Cluster, eventually, manifest, run, taint_keys
from tests.support.talos_machines import running

GIB = 2**30
KUBECONFIG = "/etc/cloud/host"
CSI_RULES = (
    ("cdi.kubevirt.io", "datavolumes", "get create delete"),
    ("kubevirt.io", "virtualmachines virtualmachineinstances", "get list"),
    ("", "persistentvolumeclaims", "get patch"),
)
HOTPLUG = SUBRESOURCES, "virtualmachines/addvolume virtualmachines/removevolume", "update"


def csi_controller(vms, login, folder):
    """Returns a function that makes one call on the socket of a controller with this login."""
    arguments = [
        f"--endpoint={lone_container.SOCKET}",
        f"--infra-cluster-namespace={vms.name}",
        f"--infra-cluster-kubeconfig={KUBECONFIG}",
        f"--tenant-cluster-kubeconfig={KUBECONFIG}",
        "--infra-cluster-labels=owner=acme",
        "--run-node-service=false",
    ]
    variables = {"INFRA_STORAGE_CLASS_ENFORCEMENT": "allowList: [fast]"}
    container = lone_container.container(folder, arguments, variables, {"host": login.as_kubeconfig("host")})

    def call(method, *given):
        return asyncio.run(lone_container.run(csi.main, container, lambda c: getattr(c, method)(*given)))

    return call


@pytest.mark.engine
def test_the_csi_controller_plugs_a_volume_in_and_out_as_far_as_its_token_may(vms, tmp_path):
    vms.add_vm("one")
    call = csi_controller(vms, vms.login("csi", *CSI_RULES, HOTPLUG), tmp_path)
    call_without_hotplug = csi_controller(vms, vms.login("narrow", *CSI_RULES), tmp_path)
    vms.when_it_is("one", "Running")

    with pytest.raises(SiteError, match="not in the allowed list"):
        call("create", "pvc-a", GIB, {"infraStorageClassName": "disks"}, {})
    with pytest.raises(SiteError, match="invalid volume name"):
        call("delete", "one-disk")
    assert call("create", "pvc-a", GIB, {"infraStorageClassName": "fast"}, {}) == ("pvc-a", GIB, {})
    context = call("context_of", "pvc-a", {})
    with pytest.raises(SiteError, match="forbidden"):
        call_without_hotplug("publish_with", "pvc-a", "machines/one", context)

    with vms.site.fault(task="hotplug", times=1):
        call("publish_with", "pvc-a", "machines/one", context)
        assert vms.site.sandbox.faults() == []

    vm = vms.get("vm", "one")
    assert vm["spec"]["template"]["spec"]["domain"]["devices"]["disks"][-1]["serial"] == context["serial"]
    assert "RestartRequired" not in json.dumps(vm["status"])
    assert len(vms.get("pods", "--selector=kubevirt.io=hotplug-disk")) == 1
    with pytest.raises(SiteError, match="attached to another VM"):
        call("publish_with", "pvc-a", "machines/two", context)
    with pytest.raises(SiteError, match=r"persistentvolumes .* is forbidden"):
        call("expand", "pvc-a", 2 * GIB)

    call("unpublish", "pvc-a", "machines/one")
    call("delete", "pvc-a")
    eventually(lambda: [each["metadata"]["name"] for each in vms.get("pvc")] == ["one-disk"])


def cluster_in_a_vm(vms, name):
    """Returns a cluster of one node, from a config that talosctl wrote."""
    address, folder = vms.expose(name, 6443, 50000), vms.site.root / name
    patch = {
        "machine": {"certSANs": [address]},
        "cluster": {"externalCloudProvider": {"enabled": True}, "allowSchedulingOnControlPlanes": True},
    }
    options = "--kubernetes-version=1.34.3", f"--output={folder}", f"--config-patch={json.dumps(patch)}"
    run("talosctl", "gen", "config", name, f"https://{address}:6443", *options, env=vms.site.env)
    config = (folder / "controlplane.yaml").read_text()
    vms.add_vm(name, user_data=config)
    route = f"--talosconfig={folder / 'talosconfig'}", "-e", address, "-n", vms.address_of(name)
    eventually(lambda: run("talosctl", *route, "bootstrap", env=vms.site.env, expect=None).returncode == 0)
    own = next(yaml.safe_load_all(config))["cluster"]["ca"]
    authority = KeyPair.from_talos(own)
    login = Login(
        f"https://{address}:6443", authority.certificate, authority.issue("admin", ["system:masters"])
    )
    (folder / "kubeconfig").write_text(login.as_kubeconfig(name))
    cluster = Cluster(vms.site, folder / "kubeconfig")
    eventually(lambda: cluster.kubectl("get", "nodes", "--output=name", expect=None).stdout)
    return cluster


@pytest.mark.engine
@pytest.mark.long
def test_the_ccm_identifies_a_node_follows_its_address_and_makes_load_balancers(vms, server_thread, tmp_path):
    def node_address():
        done = tenant.kubectl(
            "get", "nodes", "-o=jsonpath={.items[0].status.addresses[0].address}", expect=None
        )
        return done.stdout

    tenant = cluster_in_a_vm(vms, "one")
    (node,) = tenant.get("nodes")
    assert "node.cloudprovider.kubernetes.io/uninitialized" in taint_keys(node)
    assert (
        node["status"]["nodeInfo"]["systemUUID"]
        == vms.get("vmi", "one")["spec"]["domain"]["firmware"]["uuid"]
    )
    rules = ("kubevirt.io", "virtualmachineinstances", "get"), ("", "services", "get create update delete")
    config = {"kubeconfig": KUBECONFIG, "namespace": vms.name, "instancesV2": {"zoneAndRegionEnabled": False}}
    files = {
        "host": vms.login("ccm", *rules).as_kubeconfig("host"),
        "tenant": tenant.kubeconfig.read_text(),
        "config": json.dumps(config),
    }
    arguments = [
        *("--cloud-provider=kubevirt", "--cloud-config=/etc/cloud/config", "--kubeconfig=/etc/cloud/tenant"),
        *("--controllers=cloud-node-controller,service-lb-controller", "--leader-elect=false"),
        "--node-status-update-frequency=1s",
    ]

    with running(server_thread, ccm.main(lone_container.container(tmp_path, arguments, files=files))):
        eventually(
            lambda: (
                tenant.get("nodes")[0]["spec"].get("providerID") == f"kubevirt://{node['metadata']['name']}"
            )
        )

        tenant.apply(manifest("Service", "web", {"type": "LoadBalancer", "ports": [{"port": 8443}]}))
        web = eventually(lambda: (found := tenant.get("service", "web"))["status"]["loadBalancer"] and found)
        (made,) = vms.get("services", "--selector=cluster.x-k8s.io/tenant-service-name=web")
        assert made["status"]["loadBalancer"] == web["status"]["loadBalancer"]
        assert made["spec"]["ports"][0]["targetPort"] == web["spec"]["ports"][0]["nodePort"]
        tenant.kubectl("delete", "service/web")
        assert [each["metadata"]["name"] for each in vms.get("services")] == ["one"]

        first = vms.address_of("one")
        assert node_address() == first
        vms.kubectl("delete", "vmi/one")
        second = vms.address_of("one")
        assert second != first
        eventually(lambda: node_address() == second)


@pytest.mark.parametrize(
    ("program", "arguments", "message"),
    [
        (ccm.main, ["--cloud-provider=kubevirt", "--controllers=cloud-node"], "not in the list of known"),
        (ccm.main, ["--cloud-provider=other"], "unknown cloud provider"),
        (ccm.main, ["--cloud-provider=kubevirt"], "No kubevirt cloud provider config file given"),
        (csi.main, [], "without a node name"),
        (csi.main, ["--run-node-service=false"], "infra-cluster-labels must be set"),
        (csi.main, ["--run-node-service=false", "--infra-cluster-labels=acme"], "bad labels format"),
    ],
)
def test_a_program_exits_on_arguments_that_upstream_refuses(tmp_path, program, arguments, message):
    with pytest.raises(ExitError, match=message):
        asyncio.run(program(lone_container.container(tmp_path, arguments)))


def test_which_annotations_name_a_nodes_vm_depends_on_its_provider_id():
    own = {"csi.kubevirt.io/infra-vm-namespace": "vms", "csi.kubevirt.io/infra-vm-name": "one"}
    of_cluster_api = {"cluster.x-k8s.io/cluster-namespace": "vms"}
    identified = {"providerID": "kubevirt://one"}

    assert csi.node_id_of({"metadata": {"annotations": own}, "spec": {}}) == "vms/one"
    assert csi.node_id_of({"metadata": {"annotations": of_cluster_api}, "spec": identified}) == "vms/one"
    with pytest.raises(ExitError, match="failed to resolve infra VM"):
        csi.node_id_of({"metadata": {"annotations": own}, "spec": identified})


def node_plugin(tmp_path, paths):
    """Returns one that mounts these paths, on a node whose one disk has the serial number abc."""
    container = lone_container.container(tmp_path, [])
    pod, mounts = container.shared, [{"name": path, "mountPath": path} for path in paths]
    container.spec |= {"securityContext": {"privileged": True}, "volumeMounts": mounts}
    pod.volumes |= {path: Volume(path) for path in paths}
    pod.host.hardware = replace(pod.host.hardware, disks=lambda: {"abc"})
    return csi.SerialFinder(container, csi.DRIVER, "vms/one", {}, "serial")


@pytest.mark.parametrize(("paths", "is_found"), [(["/dev"], False), (["/dev", "/run/udev"], True)])
def test_the_node_plugin_finds_a_disk_only_with_udevs_database(tmp_path, paths, is_found):
    assert node_plugin(tmp_path, paths).finds({"serial": "abc"}) is is_found


def test_the_kubelet_tells_the_node_plugin_the_serial_number_that_a_volume_was_made_with(tmp_path):
    plugin = node_plugin(tmp_path, ["/dev", "/run/udev"])
    host = plugin.container.shared.host
    host.drivers[csi.DRIVER] = plugin

    def mount(serial):
        source = {"driver": csi.DRIVER, "volumeHandle": "pvc-a", "volumeAttributes": {"serial": serial}}
        rows = {
            "persistentvolumeclaims": {"spec": {"volumeName": "pvc-a"}},
            "persistentvolumes": {"metadata": {"name": "pvc-a"}, "spec": {"csi": source}},
            "volumeattachments": {"status": {"attached": True}},
        }

        async def get(path):
            return rows[path.split("/")[-2]]

        pod = {"metadata": {"namespace": "default", "uid": "1"}}
        claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
        return asyncio.run(set_up(SimpleNamespace(get=get), host, pod, claim))

    assert mount("abc").host_path.endswith("/volumes/data")
    with pytest.raises(KubernetesError, match="finds the device of volume pvc-a"):
        mount("another")
