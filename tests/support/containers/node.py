"""A Node of a management cluster with a real kubelet, containerd and runc."""

import json
import re
import shutil
from contextlib import contextmanager
from typing import NamedTuple

from tenantry.toolchain import conda
from tests.support.containers.images import PAUSE_IMAGE
from tests.support.containers.namespaces import namespaces
from tests.support.site import eventually

NAME, TAINT = "real", "real-pods-only"
# These exist only in the node's own network. Kubernetes takes no loopback address for a Node or a pod.
ADDRESS, POD_NETWORK = "10.200.0.1", "10.200.1.0/24"
_RUNC_STATE = "/run/containerd/runc/k8s.io"
_PACKAGES = {"kubernetes-server": ("1.34.3", ("kubelet",))}

_PREPARE = f"""
for folder in /run /var/lib; do mount -n -t tmpfs none $folder; done
mkdir /mnt/work/logs && mount -n --bind /mnt/work/logs /var/log
hostname {NAME}
echo '127.0.0.1 localhost\n{ADDRESS} {NAME}' > /run/hosts && mount -n --bind /run/hosts /etc/hosts
mount -n --make-rshared /
ip link set lo up && ip address add {ADDRESS}/32 dev lo
echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet
"""
_CONTAINERD = f"""
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/mnt/work/cni"}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/flex",
}


class Process(NamedTuple):
    # The first word of each field of /proc/PID/status.
    status: dict
    # "ro" or "rw", by path.
    mounts: dict


class Node:
    def __init__(self, inside):
        self.inside = inside

    def join(self, site):
        """Joins the sandbox's management cluster, tainted, beside its simulated Node."""
        _keep_daemon_sets_away(site.management)
        taints = [{"key": TAINT, "effect": "NoSchedule"}]
        self.start(site.management, site.sandbox.record.subnet, registerWithTaints=taints)

    def start(self, cluster, routed, **kubelet):
        """Starts the daemons, loads the images, and waits until the Node is Ready.

        Pods get a route to the network `routed`.
        """
        inside, work = self.inside, self.inside.work
        (work / "cni").mkdir()
        (work / "cni/pods.conflist").write_text(json.dumps(_pod_network(routed)))
        (work / "containerd.toml").write_text(_CONTAINERD)
        (work / "kubelet.json").write_text(json.dumps(_KUBELET | kubelet))
        shutil.copyfile(cluster.kubeconfig, work / "kubeconfig")
        inside.start("containerd", "--config=/mnt/work/containerd.toml")
        eventually(lambda: b"successfully booted" in (work / "containerd.log").read_bytes())
        inside.shell('for each in /mnt/images/*.tar; do ctr --namespace=k8s.io images import "$each"; done')
        inside.start(
            "/mnt/kubernetes/bin/kubelet",
            "--config=/mnt/work/kubelet.json",
            "--kubeconfig=/mnt/work/kubeconfig",
            f"--node-ip={ADDRESS}",
        )
        for condition in ("create", "condition=Ready"):
            cluster.kubectl("wait", f"node/{NAME}", f"--for={condition}", "--timeout=240s")

    def containers(self, namespace):
        """Returns what the kernel says of each running container's process, by pod and container."""
        found = {}
        for each in json.loads(self.inside.shell(f"runc --root={_RUNC_STATE} list --format=json")):
            told = {
                name.removeprefix("io.kubernetes.cri."): text for name, text in each["annotations"].items()
            }
            if (told["sandbox-namespace"], told["container-type"]) == (namespace, "container"):
                status, mounts = (
                    self.inside.shell(f"cat /proc/{each['pid']}/{name}") for name in ("status", "mounts")
                )
                found[told["sandbox-name"], told["container-name"]] = Process(
                    dict(re.findall(r"(?m)^(\w+):\t(\S+)", status)),
                    {words[1]: words[3][:2] for words in map(str.split, mounts.splitlines())},
                )
        return found

    def pod_logs(self):
        """Returns what all containers have printed. The sandbox's API server dials no real kubelet."""
        files = sorted(self.inside.work.glob("logs/pods/*/*/*.log"))
        return [line.split(" ", 3)[3] for file in files for line in file.read_text().split("\n")[:-1]]


@contextmanager
def in_its_network(folder, images, **shared):
    """Yields a Node that has yet to join. Until the end, the test too has only the Node's network."""
    kubernetes = conda.programs("kubelet", _PACKAGES, print).parent
    with namespaces(folder, own_network=True, images=images, kubernetes=kubernetes, **shared) as inside:
        inside.shell(_PREPARE)
        with inside.network():
            yield Node(inside)
    # It is not all text: containerd logs what was sent to a forwarded port that refused.
    log = (folder / "containerd.log").read_bytes()
    assert b"PullImage" not in log, "a pod needed an image from a registry"


def _keep_daemon_sets_away(cluster):
    """Their images would have to be pulled."""
    (simulated,) = cluster.nodes()
    patch = json.dumps(
        {"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": simulated}}}}}
    )
    for each in cluster.get("daemonsets", "--namespace=kube-system"):
        cluster.kubectl(
            "patch", "daemonset", each["metadata"]["name"], "--namespace=kube-system", "-p", patch
        )


def _pod_network(routed):
    """Gives each pod a network of its own, from which it can reach the Node's loopback."""
    addresses = {"type": "host-local", "subnet": POD_NETWORK, "routes": [{"dst": str(routed)}]}
    return {
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [
            {"type": "ptp", "ipam": addresses},
            {"type": "tuning", "sysctl": {"net.ipv4.conf.all.route_localnet": "1"}},
        ],
    }
