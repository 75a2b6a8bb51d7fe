"""The values of a hosted control plane's two charts, apart from its keys and the state of its etcd."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

from tenantry.fleet.errors import InputError
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.plan.hosted.flags import extra_flags
from tenantry.fleet.plan.machine_config import endpoint_names
from tenantry.fleet.schema.access import OIDC_PREFIX
from tenantry.fleet.schema.hosting import GrantedIssuer, Hosting
from tenantry.fleet.schema.values import Release
from tenantry.fleet.tenant import Tenant

Values = dict[str, Any]

_CHARTS = Path(__file__).parents[3] / "charts"
ENDPOINT_CHART = _CHARTS / "hosted-endpoint"
CONTROL_PLANE_CHART = _CHARTS / "control-plane"

_SERVERS = {
    "apiServer": "kube-apiserver",
    "controllerManager": "kube-controller-manager",
    "scheduler": "kube-scheduler",
}
# From this version on, Talos gives --cloud-provider to the kubelets alone.
_WITHOUT_CLOUD_PROVIDER = Release(1, 33, 0)
_MIB = 2**20


def endpoint_values(tenant: Tenant[Any]) -> Values:
    hosting = tenant.hosting
    # Encoded, because Pulumi takes certain texts for unknown values.
    annotations = {
        name: base64.b64encode(text.encode()).decode() for name, text in hosting.service.annotations.items()
    }
    return {
        "address": str(hosting.addresses.get(tenant.name, "")),
        "annotations": annotations,
        "loadBalancerClass": hosting.service.load_balancer_class or "",
        "sourceRanges": list(map(str, hosting.service.source_ranges)),
    }


def control_plane_values(plan: ClusterPlan) -> Values:
    tenant = plan.tenant
    hosting, settings = tenant.hosting, tenant.settings
    return {
        "replicas": tenant.spec.control_plane.count,
        "minorVersion": f"{settings.kubernetes.major}.{settings.kubernetes.minor}",
        "formerMinorVersion": f"{settings.kubernetes.major}.{settings.kubernetes.minor - 1}",
        "address": str(plan.api_address),
        "endpoint": plan.endpoint,
        "podSubnet": str(settings.pod_subnet),
        "serviceSubnet": str(settings.service_subnet),
        "flags": _flags(tenant),
        "authentication": _authentication(tenant),
        "issuer": _issuer_rule(tenant),
        "dnsNetworks": list(map(str, hosting.dns_networks)),
        "images": _images(tenant),
        "resources": _resources(tenant),
        "volume": {"size": str(hosting.volume_size), "storageClass": hosting.storage_class or ""},
        "nodeSelector": dict(hosting.node_selector),
        "tolerations": tolerations(hosting),
    }


def etcd_pod_digest(values: Values) -> str:
    """Changes with the values from which the chart makes a member's pod."""
    images = [values["images"][each] for each in ("etcd", "tenantry")]
    pod = [images, values["resources"]["etcd"], values["volume"]["size"]]
    # Helm's record lacks an empty list.
    placement = [values.get(each) or None for each in ("nodeSelector", "tolerations")]
    text = json.dumps([*pod, *placement], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def tolerations(hosting: Hosting) -> list[Values]:
    return [{"key": each.key, "operator": "Exists", "effect": each.effect} for each in hosting.tolerations]


def certificate_names(plan: ClusterPlan) -> list[str]:
    """Returns the names and addresses at which the tenant's people, nodes and pods dial its control plane."""
    return [*endpoint_names(plan), str(plan.tenant.settings.service_subnet[1])]


def _flags(tenant: Tenant[Any]) -> dict[str, list[str]]:
    """Returns what follows the chart's own flags. A repeated flag replaces a value, and adds to a list."""
    flags = extra_flags(tenant)
    if tenant.has_ccm and tenant.settings.kubernetes < _WITHOUT_CLOUD_PROVIDER:
        for server in ("apiServer", "controllerManager"):
            flags[server]["cloud-provider"] = "external"
    return {
        server: [f"--{name}={value}" for name, value in sorted(own.items())] for server, own in flags.items()
    }


def _granted_issuer(tenant: Tenant[Any]) -> GrantedIssuer | None:
    oidc = tenant.settings.access.oidc
    if oidc is None:
        return None
    if granted := tenant.hosting.issuer_for(tenant.name, oidc.issuer):
        return granted
    raise InputError(
        f"The hosted API server of {tenant.name} may not dial {oidc.issuer}. "
        "Grant it under `management.hosting.oidcIssuers` in fleet.yaml."
    )


def _issuer_rule(tenant: Tenant[Any]) -> Values:
    granted = _granted_issuer(tenant)
    if granted is None:
        return {}
    return {"port": granted.port, "networks": list(map(str, granted.networks))}


def _authentication(tenant: Tenant[Any]) -> str:
    """Only this file can open the probes' paths and no others, and it rules out the --oidc flags."""
    config: Values = {
        "apiVersion": "apiserver.config.k8s.io/v1beta1",
        "kind": "AuthenticationConfiguration",
        "anonymous": {"enabled": True, "conditions": [{"path": "/livez"}, {"path": "/readyz"}]},
    }
    if (oidc := tenant.settings.access.oidc) and (granted := _granted_issuer(tenant)):
        issuer = {
            "url": oidc.issuer,
            "audiences": [oidc.client_id],
            "certificateAuthority": granted.certificate_authority or "",
        }
        claims = {"username": oidc.username_claim, "groups": oidc.groups_claim}
        mappings = {name: {"claim": claim, "prefix": OIDC_PREFIX} for name, claim in claims.items()}
        config["jwt"] = [{"issuer": issuer, "claimMappings": mappings}]
    return json.dumps(config)


def _images(tenant: Tenant[Any]) -> dict[str, str]:
    images, version = tenant.hosting.images, tenant.settings.kubernetes
    repository = images.kubernetes_repository.rstrip("/")
    return {
        **{server: f"{repository}/{program}:v{version}" for server, program in _SERVERS.items()},
        "etcd": images.etcd,
        "konnectivity": images.konnectivity_server,
        "tenantry": tenant.hosting.image,
    }


def _resources(tenant: Tenant[Any]) -> Values:
    """A tenant's objects and traffic decide what each server uses, so all follow the API server's size."""
    cpu, memory = tenant.spec.control_plane.cpu, tenant.spec.control_plane.memory // _MIB

    def sized(millicores: int, most_cores: int, most_mebibytes: int) -> Values:
        return {
            "requests": {"cpu": f"{millicores}m", "memory": f"{most_mebibytes // 4}Mi"},
            "limits": {"cpu": str(most_cores), "memory": f"{most_mebibytes}Mi"},
        }

    return {
        "apiServer": sized(200, cpu, memory),
        "etcd": sized(100, cpu, memory // 2),
        "controllerManager": sized(50, 1, memory // 4),
        "scheduler": sized(10, 1, memory // 8),
        "konnectivity": sized(10, 1, memory // 8),
        "small": sized(10, 1, 192),
    }
