"""A management cluster of real programs alone, in the network of one real Node.

Its servers, kubelet and kube-proxy are upstream's. Three add-ons are stand-ins: DNS, the load balancer's
addresses, and the translation of NetworkPolicies into rules that the kernel enforces. The Node has no
cgroups, so it enforces no limit, and being alone it shows nothing of spreading or of a node's loss.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2

from tenantry.sandbox import certificates
from tenantry.sandbox.kubernetes.client import Login
from tenantry.toolchain import conda, pins
from tenantry.toolchain.hosting import hosting_programs
from tests.support.containers import node, policies, resolver
from tests.support.site import Cluster, eventually, manifest

# Like the Node's, these exist only in its network.
_EVERYTHING, _SERVICES, LOAD_BALANCER = "10.200.0.0/16", "10.200.3.0/24", "10.200.2.1"
_SERVER = f"https://{node.ADDRESS}:6443"
_KUBE_PROXY = {"kubernetes-server": (pins.SANDBOX_PACKAGES["kubernetes-server"][0], ("kube-proxy",))}
# Twice three, since a restore takes new ones.
_VOLUMES = [f"/var/lib/volumes/{number}" for number in range(6)]

_PREPARE = f"""
echo 1 > /proc/sys/net/ipv4/ip_forward
ip route add {_EVERYTHING} dev lo src {node.ADDRESS}
mkdir -p {" ".join(_VOLUMES)}
"""
_KUBECONFIG = "--kubeconfig=/mnt/work/admin.kubeconfig"
_DAEMONS = f"""
/mnt/hosting/etcd --data-dir=/var/lib/etcd

/mnt/servers/bin/kube-apiserver --etcd-servers=http://127.0.0.1:2379
--bind-address={node.ADDRESS} --advertise-address={node.ADDRESS} --service-cluster-ip-range={_SERVICES}
--tls-cert-file=/mnt/work/admin.crt --tls-private-key-file=/mnt/work/admin.key
--kubelet-client-certificate=/mnt/work/admin.crt --kubelet-client-key=/mnt/work/admin.key
--service-account-key-file=/mnt/work/ca.crt --service-account-signing-key-file=/mnt/work/ca.key
--service-account-issuer={_SERVER} --client-ca-file=/mnt/work/ca.crt --authorization-mode=RBAC
"""
_CLIENTS = f"""
/mnt/servers/bin/kube-controller-manager {_KUBECONFIG} --leader-elect=false --secure-port=0
--flex-volume-plugin-dir=/var/lib/flex

/mnt/servers/bin/kube-scheduler {_KUBECONFIG} --leader-elect=false --secure-port=0
"""
_PROXY = f"""
/mnt/proxy/bin/kube-proxy {_KUBECONFIG} --proxy-mode=nftables --cluster-cidr={node.POD_NETWORK}
--oom-score-adj=0 --conntrack-max-per-core=0
--conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
"""


def programs():
    """Returns the folders that the Node's namespaces must share for this cluster."""
    return {
        "servers": conda.programs("sandbox", pins.SANDBOX_PACKAGES, print).parent,
        "proxy": conda.programs("kube-proxy", _KUBE_PROXY, print).parent,
        "hosting": hosting_programs(print),
    }


class Management(Cluster):
    def __init__(self, site, real_node):
        super().__init__(site, real_node.inside.work / "admin.kubeconfig")
        self.node, self.enforces_policies = real_node, True
        self._records, self._rules = {}, ""
        work = real_node.inside.work
        authority = certificates.KeyPair.new_authority("management")
        admin = authority.issue("admin", ["system:masters"], [node.ADDRESS])
        authority.write(work, "ca")
        admin.write(work, "admin")
        self.kubeconfig.write_text(Login(_SERVER, authority.certificate, admin).as_kubeconfig("management"))
        tls = certificates.client_context(authority.certificate, admin)
        self._api = httpx2.Client(base_url=_SERVER, verify=tls, trust_env=False, timeout=60)

    @contextmanager
    def running(self):
        self._start()
        stop = threading.Event()

        def keep_up():
            while not stop.wait(0.5):
                self._reconcile()

        with (
            self._api,
            resolver.serving(node.ADDRESS, lambda: self._records),
            ThreadPoolExecutor() as threads,
        ):
            add_ons = threads.submit(keep_up)
            try:
                yield self
            finally:
                stop.set()
                add_ons.result()

    def _start(self):
        inside = self.node.inside
        inside.shell(_PREPARE)
        for command in _DAEMONS.split("\n\n"):
            inside.start(*command.split())
        eventually(lambda: self.kubectl("get", "--raw=/readyz", expect=None).stdout == "ok")
        for command in _CLIENTS.split("\n\n"):
            inside.start(*command.split())
        self.apply(_storage_class(), *map(_volume, _VOLUMES))
        self.node.start(
            self,
            _EVERYTHING,
            clusterDNS=[node.ADDRESS],
            clusterDomain=resolver.DOMAIN,
            authentication={"x509": {"clientCAFile": "/mnt/work/ca.crt"}},
        )
        inside.start(*_PROXY.split())

    def _reconcile(self):
        services = self._all("/api/v1/services")
        self._records = resolver.records(services, self._all("/apis/discovery.k8s.io/v1/endpointslices"))
        for service in services:
            if service["spec"]["type"] == "LoadBalancer" and not service["status"]["loadBalancer"]:
                self._give_address(service["metadata"])
        enforced = self._all("/apis/networking.k8s.io/v1/networkpolicies") if self.enforces_policies else []
        rules = policies.ruleset(node.POD_NETWORK, enforced, self._all("/api/v1/pods"))
        if rules != self._rules:
            (self.node.inside.work / "policies.nft").write_text(rules)
            self.node.inside.shell("nft --file /mnt/work/policies.nft")
            self._rules = rules

    def _all(self, path):
        return self._api.get(path).raise_for_status().json()["items"]

    def _give_address(self, service):
        self._api.patch(
            f"/api/v1/namespaces/{service['namespace']}/services/{service['name']}/status",
            content=json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": LOAD_BALANCER}]}}}),
            headers={"Content-Type": "application/merge-patch+json"},
        ).raise_for_status()


def _storage_class():
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": "kubernetes.io/no-provisioner",
    }


def _volume(path):
    """Is a local volume, to which the kubelet applies a pod's fsGroup. It would not to a hostPath."""
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node.NAME]}
    spec = {
        "storageClassName": "local",
        "capacity": {"storage": "8Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    return manifest("PersistentVolume", path.strip("/").replace("/", "-"), spec)
