"""What a cluster keeps in etcd, the controllers that act on it, and a stand-in for NodeAdmin."""

import base64
import itertools
import math
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import yaml

from tenantry.clients.kubernetes.manifests import NotApplied, name_of
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.health.readiness import UNINITIALIZED, NodeState
from tenantry.sandbox.talos.manifests import objects_of
from tests.support.fake_cluster.machine import version_in

# A Node stays Ready for this long after its kubelet last reported.
NODE_GRACE_SECONDS = 40
POD_STOP_SECONDS = 4
DETACH_SECONDS = 6
# The data of a ConfigMap that the API refuses, and the name of one that a URL leads to.
INVALID = "invalid"

# Kubernetes goes on through the range, so a Node that registers again gets another.
_pod_subnets = itertools.cycle(f"10.{high}.{low}.0/24" for high in range(256) for low in range(256))

_objects_of = cache(objects_of)


def manifests_in(settings):
    """Returns the manifests that Talos can read of those in a config. A URL holds one invalid object."""
    invalid = {"kind": "ConfigMap", "metadata": {"name": INVALID}, "data": INVALID}
    found = {f"99-{url}": [invalid] for url in settings.get("extraManifests", ())}
    for each in settings.get("inlineManifests", ()):
        with suppress(ValueError, yaml.YAMLError):
            found[f"99-{each['name']}"] = _objects_of(each["contents"])
    return found


@dataclass
class Node:
    taints: dict
    pod_subnet: str = field(default_factory=lambda: next(_pod_subnets))
    provider_id: str = ""
    reported_at: float = 0
    is_ready: bool = True
    machine: str = ""
    boot_id: str = ""
    talos: str = ""
    kubelet: str = ""
    roles: dict = field(default_factory=dict)
    is_cordoned: bool = False
    # The annotation with which a drain marks its own cordon.
    is_drained: bool = False


@dataclass
class Pod:
    node: str
    volume: str = ""
    # Whether a PodDisruptionBudget forbids its eviction.
    is_protected: bool = False
    # If so, its controller puts its successor on the same node.
    tolerates_cordon: bool = False
    stops_at: float = math.inf
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))


@dataclass
class Attachment:
    node: str
    detaches_at: float = math.inf


@dataclass
class Objects:
    nodes: dict = field(default_factory=dict)
    pods: dict = field(default_factory=dict)
    attachments: dict = field(default_factory=dict)
    helm_releases: set = field(default_factory=set)
    config_maps: set = field(default_factory=set)
    kube_proxy: str = ""
    core_dns: str = ""
    # The data of the manifests' ConfigMaps, by name.
    inline: dict = field(default_factory=dict)
    # The names under which admission lets no Node be made.
    fenced: set = field(default_factory=set)
    # The CA that a pod is given when it starts, and the one that the pods in kube-system were given.
    published_ca: str = ""
    system_pods_ca: str = ""

    def run_pod(self, name, node, volume="", **options):
        self.pods[name] = Pod(node, volume, **options)
        if volume:
            self.attachments[volume] = Attachment(node)

    def tick(self, now, machines, api_servers):
        self.published_ca = api_servers[0].trust("cluster").issuer
        self.system_pods_ca = self.system_pods_ca or self.published_ca
        for machine in machines:
            if machine.runs_kubelet and machine.reaches_the_api and _logs_in(machine, api_servers):
                self._report(now, machine)
            # Talos creates what is missing, and changes nothing.
            if machine.runs_static_pods:
                for each in itertools.chain(*manifests_in(machine.config["cluster"]).values()):
                    self.inline.setdefault(each["metadata"]["name"], each["data"])
        for node in self.nodes.values():
            node.is_ready = now - node.reported_at < NODE_GRACE_SECONDS
        for name, pod in list(self.pods.items()):
            if now >= pod.stops_at:
                del self.pods[name]
                if pod.tolerates_cordon:
                    self.run_pod(name, pod.node, pod.volume, tolerates_cordon=True)
                elif pod.volume:
                    self.attachments[pod.volume].detaches_at = now + DETACH_SECONDS
        self.attachments = {name: each for name, each in self.attachments.items() if now < each.detaches_at}

    def _report(self, now, machine):
        kubelet = machine.config["machine"]["kubelet"]
        if not machine.has_registered:
            if machine.hostname in self.fenced:
                return  # the kubelet tries again
            machine.has_registered = True
            taints = {each["key"]: each["effect"] for each in kubelet.get("registerWithTaints", ())}
            if kubelet.get("cloudProvider"):
                taints[UNINITIALIZED] = "NoSchedule"
            self.nodes.setdefault(machine.hostname, Node(taints))
        if node := self.nodes.get(machine.hostname):
            node.reported_at, node.machine, node.boot_id = now, machine.uuid, machine.boot_id
            node.talos, node.kubelet = machine.software[0], machine.kubelet_version
            machine.bridge = machine.bridge or node.pod_subnet
            # The cloud controller acts only on a Node that has this taint.
            if kubelet.get("cloudProvider") and node.taints.pop(UNINITIALIZED, None):
                node.provider_id = machine.provider_id


def _logs_in(machine, api_servers):
    """A kubelet asks for a new certificate only when its own node no longer accepts the CA of the old."""
    own = machine.trust("cluster")
    for server in (each.trust("cluster") for each in api_servers):
        if server.issuer in own.accepted:
            if machine.kubelet_ca not in own.accepted:
                machine.kubelet_ca = server.issuer
            if machine.kubelet_ca in server.accepted:
                return True
    return False


class FakeNodeAdmin:
    """Talks to the API server at one address, or with no address to whichever holds the VIP."""

    def __init__(self, cluster, address, secrets):
        self._cluster, self._address, self._secrets = cluster, address, secrets

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def require_serving(self):
        self._request()

    def nodes(self):
        return {name: _state_of(node) for name, node in self._request().nodes.items()}

    def node(self, name):
        node = self._request().nodes.get(name)
        return node and _state_of(node)

    def runs_static_pod(self, node, wanted):
        self._request()
        return any(each.hostname == node for each in self._cluster.api_servers)

    def volumes_attached_to(self, node):
        return [name for name, each in self._request().attachments.items() if each.node == node]

    def heartbeats(self):
        return {name: str(node.reported_at) for name, node in self._request().nodes.items()}

    def published_ca(self, namespace):
        return base64.b64decode(self._request().published_ca).decode()

    def restart_workloads(self, namespace, reason):
        objects = self._request()
        objects.system_pods_ca = objects.published_ca

    def delete_hosting_parts(self):
        self._request()

    def helm_releases(self):
        return set(self._request().helm_releases)

    def delete_release_records(self, namespace, name, *, all_revisions):
        self._request().helm_releases.discard((namespace, name))

    def apply(self, manifests):
        objects = self._request()
        for each in manifests:
            if each["kind"] == "DaemonSet":
                objects.kube_proxy = version_in(each)
            elif each["kind"] == "Deployment":
                objects.core_dns = each.get("image", "")
            elif each["data"] != INVALID:
                objects.inline[each["metadata"]["name"]] = each["data"]
        return [NotApplied(name_of(each), "it is invalid") for each in manifests if INVALID in each.values()]

    def put_in_service(self, name, add_taints, remove_keys):
        if node := self._request().nodes.get(name):
            kept = {key: effect for key, effect in node.taints.items() if key not in remove_keys}
            node.taints = kept | {each["key"]: each["effect"] for each in add_taints}
            if node.is_drained:
                node.is_cordoned = node.is_drained = False
                self._cluster.record("uncordon", name)

    def set_roles(self, name, roles):
        if node := self._request().nodes.get(name):
            node.roles = dict(roles)
        return node is not None

    def fenced(self):
        return set(self._request().fenced)

    def fence(self, name):
        if name not in (fenced := self._request().fenced):
            fenced.add(name)
            self._cluster.record("fence", name)

    def unfence(self, name):
        self._request().fenced.discard(name)
        self._cluster.record("unfence", name)

    def cordon(self, name):
        node = self._request().nodes.get(name)
        if node and not node.is_cordoned:
            node.is_cordoned = node.is_drained = True
            self._cluster.record("cordon", name)

    def forget_mounts(self, name):
        self._request()

    def delete_attachments(self, name):
        objects = self._request()
        objects.attachments = {key: each for key, each in objects.attachments.items() if each.node != name}

    def pods_to_evict(self, name):
        return {pod.uid for pod in self._request().pods.values() if pod.node == name}

    def drain(self, name, pods):
        self.cordon(name)
        objects = self._request()
        node = objects.nodes.get(name)
        if not (node and node.is_ready):
            return []
        return [self._evict(pod_name, pod) for pod_name, pod in objects.pods.items() if pod.uid in pods]

    def delete_node(self, name):
        objects = self._request()
        if objects.nodes.pop(name, None):
            self._cluster.record("delete Node", name)
        objects.pods = {key: pod for key, pod in objects.pods.items() if pod.node != name}

    def _evict(self, name, pod):
        if pod.is_protected:
            return f"Pod default/{name} cannot be evicted: it would violate the pod's disruption budget"
        pod.stops_at = min(pod.stops_at, self._cluster.clock.monotonic() + POD_STOP_SECONDS)
        return f"Pod default/{name} has not stopped yet"

    def _request(self):
        self._cluster.count_call()
        for machine in () if self._cluster.is_cut_off else self._cluster.api_servers:
            holds_vip = (
                not self._cluster.needs_vip_document or machine.config.get("kind") == "Layer2VIPConfig"
            )
            if self._address == machine.address or (self._address is None and holds_vip):
                if not machine.trust("cluster").admits(self._secrets, "k8s"):
                    raise TemporaryError(f"The Kubernetes API at {machine.address} refused: Unauthorized")
                return machine.etcd_member.etcd.data
        raise TemporaryError(f"The Kubernetes API at {self._address or 'the VIP'} does not answer")


def _state_of(node):
    return NodeState(
        ready=node.is_ready,
        reason="",
        provider_id=node.provider_id,
        labels=dict(node.roles),
        taint_keys=frozenset(node.taints),
        boot_id=node.boot_id,
        machine=node.machine,
        os_image=f"Talos (v{node.talos})",
        kubelet=f"v{node.kubelet}",
        pod_subnet=node.pod_subnet,
        is_drained=node.is_drained,
    )
