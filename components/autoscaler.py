"""A tenant's cluster-autoscaler. It runs in the management cluster, and asks the controller for nodes."""

import json
from typing import Any

import pulumi

from tenantry.components.component import ChildComponent, Component
from tenantry.components.management import ManagementNamespace
from tenantry.components.own_resource import OwnResource
from tenantry.components.releases import PACKAGE, release
from tenantry.components.talos_cluster import TalosCluster
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.plan import autoscaler
from tenantry.fleet.plan.installations import SYSTEM_NAMESPACE
from tenantry.fleet.schema.autoscaler import CONTROLLER_PORT, Autoscaler
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.tenant import Tenant
from tenantry.provider import talos
from tenantry.sites.controller_pods import api_destination, tolerations_for

_CHARTS = PACKAGE / "charts"


def install(
    settings: Autoscaler, cluster: TalosCluster, namespace: ManagementNamespace, parent: Component
) -> pulumi.CustomResource:
    """Declares the autoscaler, and returns what the readiness gate must wait for."""
    tenant = cluster.addressed.observed.tenant
    group = ChildComponent("tenantry:index:Autoscaler", "autoscaler", parent)
    access = release(
        autoscaler.ACCESS_RELEASE,
        _CHARTS / "autoscaler-access",
        SYSTEM_NAMESPACE,
        {"user": autoscaler.USER},
        group,
        cluster.inside(group),
    )
    certificates = OwnResource(
        talos.AutoscalerCertificates, "autoscaler", group, secrets=cluster.secrets_bundle, cluster=tenant.name
    )
    files = certificates.output("content").apply(json.loads)
    values = {
        **chart_values(tenant, settings),
        "api": cluster.addressed.apply(lambda each: api_destination(tenant, str(each.api_address))),
        "credentials": {
            **{name: pulumi.Output.secret(files[name]) for name in autoscaler.TLS_FILES},
            autoscaler.KUBECONFIG: cluster.kubeconfig_for(autoscaler.USER, group),
        },
    }
    options = namespace.inside(group).merge(pulumi.ResourceOptions(depends_on=[access]))
    installed = release(autoscaler.RELEASE, _CHARTS / "autoscaler", namespace.name, values, group, options)
    group.register_outputs({})
    return installed


def chart_values(tenant: Tenant[Any], settings: Autoscaler) -> dict[str, Any]:
    """Returns the values of the release in the management cluster, apart from `api` and `credentials`."""
    namespace, address = management_namespace(tenant.name), settings.address
    selector = {"nodeSelector": dict(settings.node_selector)} if settings.node_selector else {}
    return {
        "image": settings.image_for(tenant.settings.kubernetes),
        "args": autoscaler.flags(settings),
        "folder": autoscaler.FOLDER,
        "config": autoscaler.config(settings, namespace),
        "memory": format_size(settings.memory),
        "pod": {**selector, "tolerations": tolerations_for(settings.tolerations)},
        "controller": {
            "alias": autoscaler.server_name(namespace),
            "ip" if address.ip else "name": address.host,
            "port": address.port,
            "podPort": CONTROLLER_PORT,
        },
    }
