"""Declares the controllers' accounts in the host cluster, and hands each its token."""

import base64
import json
from collections.abc import Mapping
from functools import partial

import pulumi

from tenantry.clients.kubernetes.kubeconfig import current_context
from tenantry.fleet.plan.cluster import API_PORT
from tenantry.fleet.plan.external_services import server_at
from tenantry.sites.cloud.components.controllers import CloudControllers, Files
from tenantry.sites.kubevirt.components.objects import HostObjects
from tenantry.sites.kubevirt.plan.model import KubeVirtPlan
from tenantry.sites.kubevirt.plan.workloads import CONFIG_FILE, KUBECONFIG_FILE, cloud_config, drivers_of


def controllers_of(
    plan: KubeVirtPlan,
    group: HostObjects,
    after: pulumi.Resource,
    site_kubeconfig: str,
    api_address: pulumi.Input[str],
) -> CloudControllers:
    tenant = plan.tenant
    credentials: dict[str, Files] = {}
    for role, manifests in plan.access.items():
        last = after
        for manifest in manifests:
            last = group.declare(manifest, [last])
        secret: pulumi.Output[Mapping[str, str] | None] = vars(last)["data"]
        login: pulumi.Output[str] = secret.apply(partial(controller_kubeconfig, plan, site_kubeconfig))
        config = {CONFIG_FILE: pulumi.Output.secret(cloud_config(tenant.name))} if role == "ccm" else {}
        credentials[role] = {KUBECONFIG_FILE: pulumi.Output.secret(login), **config}
    server = server_at("endpoint", plan.server)
    # A cluster translates its own API's Service or load balancer to a node's address before a policy applies.
    behind_it = {"port": API_PORT, "networks": list(map(str, tenant.site.host_cluster.networks))}
    return CloudControllers(
        tenant=tenant,
        drivers=drivers_of(tenant),
        servers=[server],
        further_destinations=[behind_it],
        api_address=api_address,
        credentials=credentials,
    )


def controller_kubeconfig(plan: KubeVirtPlan, site_kubeconfig: str, secret: Mapping[str, str] | None) -> str:
    """Takes the data of a token's Secret, which a preview and `recover` may not have."""
    own, data = current_context(site_kubeconfig).cluster, secret or {}
    # The Secret has the CA of the API's own address, and the site's kubeconfig that of a proxy in front.
    authorities = dict.fromkeys([own.authorities().strip(), base64.b64decode(data.get("ca.crt", "")).strip()])
    trusted = b"\n".join(filter(None, authorities)) if plan.tenant.site.endpoint else own.authorities()
    cluster = {
        "server": plan.server,
        "certificate-authority-data": base64.b64encode(trusted).decode(),
        "tls-server-name": "" if plan.tenant.site.endpoint else own.tls_server_name,
        "insecure-skip-tls-verify": own.insecure_skip_tls_verify and not trusted,
    }
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "host", "cluster": {key: each for key, each in cluster.items() if each}}],
            "users": [{"name": "host", "user": {"token": base64.b64decode(data.get("token", "")).decode()}}],
            "contexts": [{"name": "host", "context": {"cluster": "host", "user": "host"}}],
            "current-context": "host",
        }
    )
