"""Declares a provider for one Kubernetes cluster."""

import pulumi
import pulumi_kubernetes

from tenantry.components.checks import DependsOn
from tenantry.components.component import Component


def kubernetes_provider(
    name: str, kubeconfig: pulumi.Input[str], parent: Component, after: DependsOn = ()
) -> pulumi_kubernetes.Provider:
    return pulumi_kubernetes.Provider(
        parent.child_name(name),
        kubeconfig=pulumi.Output.secret(kubeconfig),
        # Without it, a new server address or CA would replace every object.
        cluster_identifier=parent.child_name(name),
        # A revoked credential counts as unreachable, and must not make a refresh forget anything.
        delete_unreachable=False,
        opts=parent.child_options(after),
    )
