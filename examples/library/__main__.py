"""Two Tenantry clusters in a program of your own. docs/library.md says how to run it."""

import os

import pulumi
from components.greeter import Greeter

from tenantry import TenantCluster, TenantClusterArgs

# `tenantry env` exports the folder that it read.
fleet = os.environ["TENANTRY_FLEET"]

for name, number in (("staging", 11), ("production", 12)):
    cluster = TenantCluster(name, TenantClusterArgs(fleet=fleet, spec={"id": number, "site": "dc1"}))
    Greeter(name, f"Hello from {name}", pulumi.ResourceOptions(providers=[cluster.provider]))

    pulumi.export(f"{name}Endpoint", cluster.endpoint)
    pulumi.export(f"{name}Kubeconfig", cluster.kubeconfig)
