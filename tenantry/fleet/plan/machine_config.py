"""The patches that turn talosctl's generated config into one machine's."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from tenantry.fleet.document import value_in
from tenantry.fleet.plan.cluster import ClusterPlan, Machine
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.secrets import RegistryLogin
from tenantry.fleet.schema.tenant_file import ClusterSettings, Nodes, Patch

# A patch may not touch these paths, because Tenantry relies on them. Each maps to the field to use, if any.
RESERVED_PATHS = {
    "machine.type": None,
    "machine.token": None,
    "machine.ca": None,
    "machine.network.hostname": None,
    "machine.install.image": "talos and extensions",
    "machine.kubelet.extraArgs.cloud-provider": "ccm",
    "machine.kubelet.extraArgs.provider-id": None,
    "machine.kubelet.extraArgs.hostname-override": None,
    "cluster.id": None,
    "cluster.secret": None,
    "cluster.token": None,
    "cluster.ca": None,
    "cluster.aggregatorCA": None,
    "cluster.serviceAccount": None,
    "cluster.secretboxEncryptionSecret": None,
    "cluster.etcd.ca": None,
    "cluster.controlPlane": "endpointNames",
    "cluster.externalCloudProvider": "ccm",
    "cluster.network.cni": "cni",
    "cluster.network.podSubnets": "podSubnet",
    "cluster.network.serviceSubnets": "serviceSubnet",
}
RESERVED_KINDS = ("HostnameConfig",)
# The parts of `machine` that Talos changes without a reboot, as it does `cluster` and every other document.
_APPLIED_LIVE = {
    *("ca", "acceptedCAs", "time", "certSANs", "install", "network", "sysfs", "sysctls", "logging"),
    *("controlPlane", "kubelet", "kernel", "registries", "pods", "seccompProfiles"),
    *("nodeAnnotations", "nodeLabels", "nodeTaints"),
}
_FEATURES_APPLIED_LIVE = {
    "kubernetesTalosAPIAccess",
    "kubePrism",
    "hostDNS",
    "imageCache",
    "nodeAddressSortAlgorithm",
}
# A cloud's private network carries 1450 bytes, of which WireGuard takes 80.
_KUBESPAN_MTU = 1370
# Clouds' images boot with net.ifnames=0.
_FIRST_LINK = "eth0"
_DIALLED_AS = {"docker.io": "registry-1.docker.io"}
_MANIFEST_PATHS = (
    *("cluster.inlineManifests", "cluster.extraManifests", "cluster.extraManifestHeaders"),
    *("cluster.proxy", "cluster.coreDNS", "cluster.network.dnsDomain", "machine.features.kubePrism"),
)


def patches(cluster: ClusterPlan, machine: Machine) -> list[str]:
    """Returns a machine's patches in the order in which they are applied.

    Each is one JSON document, which is YAML that needs no guessing of types.
    """
    settings, pool = cluster.tenant.settings, cluster.tenant.pools[machine.pool]
    documents = [
        _identity(cluster, machine),
        _document("HostnameConfig", auto="off", hostname=machine.name),
        *_network(cluster, machine),
        *_mesh(cluster),
        *_external_services(cluster, settings),
        *_user_volumes(machine),
        _node_metadata(cluster, pool, machine),
        *(_control_plane(cluster, pool, machine) if machine.is_control_plane else _worker(pool)),
        *settings.patches,
        *pool.patches,
    ]
    return [json.dumps(document, sort_keys=True, ensure_ascii=False) for document in documents]


def endpoint_names(cluster: ClusterPlan) -> list[str]:
    """Returns the names and addresses that the API certificates must cover."""
    return list(dict.fromkeys([str(cluster.api_address), *cluster.tenant.endpoint_names]))


def _certificate_names(cluster: ClusterPlan, machine: Machine) -> list[str]:
    """Talos adds only the addresses that the machine has, and behind NAT it is dialled at others."""
    translated = [machine.address, cluster.private_vip] if machine.is_behind_nat else []
    # No machine ever answers at a hosted endpoint.
    shared = [] if cluster.tenant.is_hosted else endpoint_names(cluster)
    return list(dict.fromkeys([*shared, *(str(each) for each in translated if each)]))


def schematic_of(cluster: ClusterPlan, machine: Machine) -> Schematic:
    return Schematic.of_pool(cluster.tenant, machine.pool)


def schematics_by_name(cluster: ClusterPlan) -> dict[str, Schematic]:
    """Returns the schematics that the machines use, by the names that their resources have in the state."""
    whole = Schematic.for_extensions(cluster.tenant.settings.extensions)

    def name(machine: Machine) -> str:
        pool = cluster.tenant.pools[machine.pool]
        if pool.extensions or pool.kernel_args:
            return f"pool-{machine.pool}"
        return "extensions" if schematic_of(cluster, machine) == whole else "static-extensions"

    return {name(machine): schematic_of(cluster, machine) for machine in cluster.machines}


def installer(cluster: ClusterPlan, machine: Machine) -> str:
    """Returns the Talos installer image of a machine."""
    talos = cluster.tenant.settings.talos
    return schematic_of(cluster, machine).installer(cluster.image_factory, machine.platform, talos)


def needs_a_reboot(before: Sequence[str], after: Sequence[str]) -> bool:
    """Predicts from two lists of patches whether the change needs a reboot.

    Talos makes the final decision when it is given the config.
    """

    def parts_needing_reboot(texts: Sequence[str]) -> object:
        machines = (json.loads(text).get("machine") for text in texts)
        return list(filter(None, (_read_at_boot(each) for each in machines if isinstance(each, dict))))

    return parts_needing_reboot(before) != parts_needing_reboot(after)


def _read_at_boot(machine: Patch) -> Patch:
    parts = {key: machine[key] for key in machine.keys() - _APPLIED_LIVE}
    if isinstance(parts.get("features"), dict):
        features = parts.pop("features")
        parts |= {f"features.{key}": features[key] for key in features.keys() - _FEATURES_APPLIED_LIVE}
    return parts


def manifest_settings(texts: Sequence[str]) -> list[object]:
    """Returns the parts of these patches from which Talos renders its bootstrap manifests."""
    parts = ((path, value_at(patch, path)) for patch in map(json.loads, texts) for path in _MANIFEST_PATHS)
    return [(path, value) for path, value in parts if value is not None]


def value_at(patch: object, path: str) -> object:
    """Returns what a patch has at a dotted path, or None. A patch may be of any shape."""
    return value_in(patch, tuple(path.split(".")))


def _document(kind: str, **fields: Any) -> Patch:
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


def _identity(cluster: ClusterPlan, machine: Machine) -> Patch:
    settings = cluster.tenant.settings
    own = str(cluster.subnet) if machine.has_changing_address else f"{machine.inner_address}/32"
    kubelet: Patch = {"nodeIP": {"validSubnets": [own]}}
    if machine.static:
        # Any providerID of another form keeps a cloud controller from deleting the Node.
        kubelet["extraArgs"] = {"provider-id": f"static://{cluster.tenant.name}/{machine.address}"}
    network: Patch = {
        "podSubnets": [str(settings.pod_subnet)],
        "serviceSubnets": [str(settings.service_subnet)],
    }
    if settings.cni != "flannel":
        network["cni"] = {"name": "none"}
    elif machine.is_control_plane and machine.has_a_public_link:
        # Flannel would take the link of the default route, which is the public one.
        arguments = [f"--iface-can-reach={cluster.subnet[1]}"]
        network["cni"] = {"name": "flannel", "flannel": {"extraArgs": arguments}}
    external = {"externalCloudProvider": {"enabled": True}} if machine.under_ccm else {}
    return {
        "machine": {
            "certSANs": _certificate_names(cluster, machine),
            "install": {"image": installer(cluster, machine)},
            "kubelet": kubelet,
        },
        "cluster": {"network": network, **external},
    }


def _network(cluster: ClusterPlan, machine: Machine) -> Iterator[Patch]:
    if machine.private_address and machine.private_link:
        # Talos's default DHCP would end as soon as a patch had any link document.
        yield _document("DHCPv4Config", name=machine.private_link, ignoreHostname=True)
    if machine.has_a_public_link and machine.is_control_plane:
        # In nftables mode, kube-proxy would serve NodePorts only on the Node's IP, which is the private one.
        yield {"cluster": {"proxy": {"extraArgs": {"nodeport-addresses": "0.0.0.0/0"}}}}
    if cluster.private_vip and machine.is_control_plane:
        link_name = machine.private_link or _FIRST_LINK
        yield _document("Layer2VIPConfig", name=str(cluster.private_vip), link=link_name)
    if machine.link is None:
        return
    if machine.link.gateway:
        yield _document(
            "LinkConfig",
            name=machine.link.name,
            addresses=[{"address": f"{machine.address}/{cluster.subnet.prefixlen}"}],
            routes=[{"gateway": str(machine.link.gateway)}],
            **_mtu(machine.link.mtu),
        )
    for link in machine.extra_links:
        yield _document(
            "LinkConfig", name=link.name, addresses=[{"address": str(link.address)}], **_mtu(link.mtu)
        )
    if machine.is_control_plane:
        yield _document("Layer2VIPConfig", name=str(cluster.api_address), link=machine.link.name)


def _mesh(cluster: ClusterPlan) -> Iterator[Patch]:
    if cluster.discovery:
        yield {"cluster": {"discovery": {"registries": {"service": {"endpoint": cluster.discovery}}}}}
    if cluster.uses_kubespan:
        yield {"machine": {"network": {"kubespan": {"enabled": True, "mtu": _KUBESPAN_MTU}}}}


def _mtu(mtu: int | None) -> Patch:
    return {"mtu": mtu} if mtu else {}


def _user_volumes(machine: Machine) -> Iterator[Patch]:
    for disk in machine.data_disks:
        # Talos wants some size. The volume fills the disk, and follows it when it grows.
        provisioning = {"diskSelector": {"match": disk.selector}, "minSize": "512MiB", "grow": True}
        yield _document("UserVolumeConfig", name=disk.name, provisioning=provisioning)


def _external_services(cluster: ClusterPlan, settings: ClusterSettings) -> Iterator[Patch]:
    # Talos takes its first resolver's word that a name does not exist, so one more resolver would not do.
    for address in sorted({*cluster.static_hosts.values()}):
        names = sorted(name for name, each in cluster.static_hosts.items() if each == address)
        yield _document("StaticHostConfig", name=str(address), hostnames=names)
    if settings.dns:
        yield _document("ResolverConfig", nameservers=[{"address": str(each)} for each in settings.dns])
    if settings.ntp:
        yield _document("TimeSyncConfig", ntp={"servers": settings.ntp})
    for registry, urls in sorted(_mirrors(cluster.image_factory, settings).items()):
        yield _document("RegistryMirrorConfig", name=registry, endpoints=list(map(_mirror_endpoint, urls)))
    for host, login in sorted(logins_by_host(settings).items()):
        yield _document("RegistryAuthConfig", name=host, username=login.username, password=login.password)
    if proxy := settings.proxy:
        inside = [cluster.subnet, cluster.api_address, settings.pod_subnet, settings.service_subnet]
        direct = ["localhost", "127.0.0.1", *map(str, inside), ".svc", ".cluster.local"]
        direct += [*sorted(cluster.static_hosts), *cluster.unproxied_hosts, *proxy.no_proxy]
        variables = {"http_proxy": proxy.http, "https_proxy": proxy.https, "no_proxy": ",".join(direct)}
        yield {"machine": {"env": {name: value for name, value in variables.items() if value}}}


def logins_by_host(settings: ClusterSettings) -> dict[str, RegistryLogin]:
    """Returns the registries' logins by the host that is dialled, which is how Talos looks one up."""
    return {_DIALLED_AS.get(registry, registry): login for registry, login in settings.registries.items()}


def has_api_path(url: str) -> bool:
    """Says whether a mirror's URL has the registry API's /v2 inside its path, as a Harbor project's does."""
    return re.search(r"//[^/]*(/.*)?/v2/[^/]", url) is not None


def _mirror_endpoint(url: str) -> Patch:
    # Talos would add /v2 at the end, which is right only for a path that lacks it.
    return {"url": url, "overridePath": True} if has_api_path(url) else {"url": url}


def _mirrors(image_factory: str, settings: ClusterSettings) -> dict[str, list[str]]:
    """Returns the tenant's mirrors, and one for an Image Factory that is not at `https://HOST`.

    The installer's name holds only the host, so that is where a node would look for it.
    """
    own, host = settings.registry_mirrors, urlsplit(image_factory).netloc
    if image_factory == f"https://{host}":
        return own
    # A registry's own list replaces that of `*`.
    return {host: [*own.get("*", ()), image_factory], **own}


def _node_metadata(cluster: ClusterPlan, pool: Nodes, machine: Machine) -> Patch:
    # The rollout gives a worker its roles.
    withheld = {} if machine.is_control_plane else pool.roles
    labels = {key: value for key, value in pool.labels.items() if key not in withheld}
    annotations = {**cluster.node_annotations, **pool.annotations}
    return {"machine": {"nodeLabels": {**cluster.node_labels, **labels}, "nodeAnnotations": annotations}}


def _control_plane(cluster: ClusterPlan, pool: Nodes, machine: Machine) -> Iterator[Patch]:
    schedulable = cluster.tenant.control_plane_is_schedulable
    yield {
        "machine": {"nodeTaints": {taint.key: f"{taint.value}:{taint.effect}" for taint in pool.taints}},
        "cluster": {
            "apiServer": {"certSANs": _certificate_names(cluster, machine)},
            "etcd": {"advertisedSubnets": [str(cluster.subnet)]},
            "allowSchedulingOnControlPlanes": schedulable,
        },
    }
    if cluster.tenant.settings.cni == "cilium":
        yield {"cluster": {"proxy": {"disabled": True}}}
    if oidc := cluster.tenant.settings.access.oidc:
        yield {"cluster": {"apiServer": {"extraArgs": oidc.api_server_flags}}}
    if schedulable:
        label = "node.kubernetes.io/exclude-from-external-load-balancers"
        yield {"machine": {"nodeLabels": {label: {"$patch": "delete"}}}}


def _worker(pool: Nodes) -> Iterator[Patch]:
    # A worker may not change its own taints, only register with them.
    if pool.taints:
        taints = [taint.model_dump() for taint in pool.taints]
        yield {"machine": {"kubelet": {"extraConfig": {"registerWithTaints": taints}}}}
