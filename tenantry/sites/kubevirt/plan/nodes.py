"""The three objects of a node: its Service, its Secret and its VirtualMachine. Each has the node's name."""

import base64
import uuid
from ipaddress import IPv4Address

from tenantry.fleet.plan.cluster import TALOS_PORT, Machine, Size
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.values import MIB
from tenantry.sites.cloud.plan import marks
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import Json

PLATFORM = "nocloud"
# KubeVirt starts no VM without user data, and Talos takes this for none. A node has its config on its disk.
NO_CONFIG = "#cloud-config\n"
# After this, KubeVirt switches off a VM that has not shut down.
SHUTDOWN_SECONDS = 120

_UUIDS = uuid.UUID("8d0c1f6e-5b7a-4f43-9a55-3c2f0e7b6d14")


def system_uuid(node: str, generation: int) -> str:
    """Returns what tells a VM's Node from its predecessors', which had the same providerID."""
    return str(uuid.uuid5(_UUIDS, f"{node}/{generation}"))


def service(tenant: KubeVirtTenant, node: str, needed_address: IPv4Address | None) -> Json:
    """Gives the runner an address that outlasts the VM's restarts."""
    settings = tenant.site.talos_service
    is_balanced = settings.type == "LoadBalancer"
    optional = {
        "loadBalancerIP" if is_balanced else "clusterIP": needed_address and str(needed_address),
        "loadBalancerClass": settings.load_balancer_class,
        "loadBalancerSourceRanges": list(map(str, settings.source_ranges)),
    }
    spec = {
        "type": settings.type,
        "selector": {objects.NODE: node},
        "ports": [{"name": "talos", "protocol": "TCP", "port": TALOS_PORT, "targetPort": TALOS_PORT}],
        **{key: value for key, value in optional.items() if value},
    }
    made = objects.SERVICE.of_tenant(tenant.name, node, spec=spec)
    made["metadata"]["annotations"] = dict(settings.annotations)
    return made


def user_data(config: str) -> dict[str, str]:
    return {"userdata": base64.b64encode(config.encode()).decode()}


def compute(size: Size) -> Json:
    """Returns the part of a VM's domain that a resize changes."""
    return {"cpu": {"cores": size.cpu}, "memory": {"guest": f"{size.memory // MIB}Mi"}}


def virtual_machine(
    tenant: KubeVirtTenant, machine: Machine, generation: int, ca: object, address: object
) -> Json:
    """Returns a VM that is held. `ca` and `address` may be Outputs."""
    # A predecessor's disk may still be there.
    disk = f"{machine.name}-{generation}"
    of_pool = {**marks.owned_by(tenant.name), marks.POOL: machine.pool}
    # The CCM's Services select the last two.
    of_pod = {
        objects.NODE: machine.name,
        objects.CLUSTER_NAME: tenant.name,
        "cluster.x-k8s.io/role": "worker",
    }
    spec = {
        "runStrategy": "Halted",
        "dataVolumeTemplates": [{"metadata": {"name": disk}, "spec": _disk(tenant, machine)}],
        "template": {
            "metadata": {"labels": {**of_pool, **of_pod}},
            "spec": _instance(tenant, machine, disk, of_pool),
        },
    }
    made = objects.VM.of_tenant(tenant.name, machine.name, spec=spec)
    life = {marks.IDENTITY: str(generation), marks.STAGE: marks.Stage.HELD.value, marks.CA: ca}
    made["metadata"] |= {
        "labels": {**of_pool, **life},
        "annotations": {objects.ADDRESS: address, objects.DISK: str(machine.size.disk)},
    }
    return made


def as_it_is(live: Json) -> Json:
    """Returns a VM that stays. A state that lacks it applies this, and so must change nothing."""
    metadata = live["metadata"]
    annotations = {k: v for k, v in metadata.get("annotations", {}).items() if k.startswith("tenantry/")}
    kept = objects.VM.named(
        metadata["name"], metadata["namespace"], labels=metadata["labels"], annotations=annotations
    )
    return {**kept, "spec": live["spec"]}


def _disk(tenant: KubeVirtTenant, machine: Machine) -> Json:
    site, schematic = tenant.site, Schematic.of_pool(tenant, machine.pool)
    storage = {
        "resources": {"requests": {"storage": f"{machine.size.disk // MIB}Mi"}},
        **({"storageClassName": site.disk_class} if site.disk_class else {}),
    }
    url = schematic.disk_image(site.image_factory, PLATFORM, tenant.settings.talos)
    return {"source": {"http": {"url": url}}, "storage": storage}


def _instance(tenant: KubeVirtTenant, machine: Machine, disk: str, of_pool: dict[str, str]) -> Json:
    devices = {
        "disks": [{"name": name, "disk": {"bus": "virtio"}} for name in ("system", "config")],
        # The CCM takes a Node's address only from the interface of this name.
        "interfaces": [{"name": "default", "bridge": {}}],
        "rng": {},
    }
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": of_pool},
    }
    return {
        "domain": {**compute(machine.size), "firmware": {"uuid": machine.identity}, "devices": devices},
        "networks": [{"name": "default", "pod": {}}],
        "volumes": [
            {"name": "system", "dataVolume": {"name": disk}},
            {"name": "config", "cloudInitNoCloud": {"secretRef": {"name": machine.name}}},
        ],
        # A VM with a bridge cannot migrate, and would block its host's drain if it were asked to.
        "evictionStrategy": "None",
        "terminationGracePeriodSeconds": SHUTDOWN_SECONDS,
        "topologySpreadConstraints": [spread],
        **({"nodeSelector": dict(tenant.site.node_selector)} if tenant.site.node_selector else {}),
    }
