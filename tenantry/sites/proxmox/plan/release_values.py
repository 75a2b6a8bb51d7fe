"""The values of the Helm releases, without the credentials."""

from typing import Any

from tenantry.sites.controller_pods import api_destination, tolerations_for
from tenantry.sites.proxmox.controller_settings import ControllerSettings
from tenantry.sites.proxmox.plan import access, endpoint_proxy, workloads
from tenantry.sites.proxmox.plan.planning import ProxmoxPlan

Values = dict[str, Any]


def controller_values(plan: ProxmoxPlan, role: str) -> Values:
    tenant, site = plan.tenant, plan.tenant.site
    settings = site.controllers_for(tenant.name)
    cluster = {
        "url": f"{endpoint_proxy.URL if site.has_failover else site.endpoint}/api2/json",
        "region": tenant.spec.site,
        "insecure": site.insecure,
        "token_id_file": "/etc/proxmox/token_id",
        "token_secret_file": "/etc/proxmox/token_secret",
    }
    # Spelt as the driver's source has it. Its docs say controllerVMID, which is silently ignored.
    owner = {"controllerVmID": plan.layout.volume_owner} if role == "csi" else {}
    proxmox = dict.fromkeys((port, _proxmox_networks(settings, host)) for host, port in site.hosts_and_ports)
    return {
        "role": role,
        "config": {"clusters": [cluster], "features": {"provider": settings.provider_id, **owner}},
        "images": settings.images.model_dump(by_alias=True, exclude={"proxy"}),
        "resources": settings.resources.with_defaults(),
        "tenantNamespace": workloads.TENANT_NAMESPACE,
        "pod": settings.pod_spec(),
        "destinations": [
            *({"port": port, "networks": list(networks)} for port, networks in proxmox),
            api_destination(tenant, str(plan.cluster.api_address)),
        ],
        **({"draining": sorted(site.draining)} if role == "ccm" and site.draining else {}),
        **({"proxy": endpoint_proxy.values(site, settings)} if site.has_failover else {}),
    }


def node_plugin_values(plan: ProxmoxPlan) -> Values:
    tenant = plan.tenant
    images = tenant.site.controllers_for(tenant.name).images
    classes = {name: access.storage_id(tenant.name, name) for name in plan.ledger.volume_classes}
    return {
        "user": workloads.kubernetes_user("csi"),
        **({"storage": access.storage_id(tenant.name)} if plan.ledger.volumes else {}),
        **({"classes": classes} if classes else {}),
        "images": images.model_dump(by_alias=True, include={"csi_node", "registrar"}),
        "tolerations": tolerations_for(
            taint for pool in tenant.virtual_pools.values() for taint in pool.taints
        ),
    }


def _proxmox_networks(settings: ControllerSettings, host: str) -> tuple[str, ...]:
    # A NetworkPolicy cannot name a host, so then only the port is confined.
    return tuple(map(str, settings.networks_of(host) or ())) or ("0.0.0.0/0", "::/0")
