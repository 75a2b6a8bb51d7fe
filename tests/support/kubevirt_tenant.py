"""Puts a tenant on the sandbox's KubeVirt without Pulumi. Its VMs run, but have no config and no cluster."""

import base64
from dataclasses import replace
from pathlib import Path

import yaml

from tenantry.clients.talos.image_factory import register_empty
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites.cloud.plan import marks
from tenantry.sites.kubevirt.api import snapshots, waits
from tenantry.sites.kubevirt.api.client import connect
from tenantry.sites.kubevirt.plan import objects
from tenantry.sites.kubevirt.resources.namespace import Namespace
from tenantry.sites.kubevirt.settings import KUBECONFIG_VARIABLE
from tenantry.sites.plans import PlanContext
from tests.support import kubevirt_fleets
from tests.support.kubevirt_fleets import KIND
from tests.support.site import Cluster, eventually


def use_kubeconfigs(site, patch):
    for name in ("KUBEVIRT_KUBECONFIG", "MANAGEMENT_KUBECONFIG"):
        patch.setenv(name, site.env[name])
    patch.setenv(KUBECONFIG_VARIABLE, site.env["KUBEVIRT_KUBECONFIG"])


def account_in(site, namespace, secret):
    """Returns the host cluster as the holder of a token's Secret has it."""
    data = eventually(lambda: site.management.get("secret", secret, "-n", namespace).get("data"))
    config = yaml.safe_load(Path(site.env["KUBEVIRT_KUBECONFIG"]).read_text())
    config["users"][0]["user"] = {"token": base64.b64decode(data["token"]).decode()}
    (path := site.root / f"{namespace}-{secret}.kubeconfig").write_text(yaml.safe_dump(config))
    return Cluster(site, path)


class KubeVirtTenant:
    """It has one worker."""

    def __init__(self, site, patch, name="acme", number=1):
        self.site, self.name, self.node = site, name, f"{name}-general-1"
        self.namespace = objects.namespace_of(name)
        use_kubeconfigs(site, patch)
        site.write_tenant(name, id=number, pools={"general": {"count": 1}})

    @property
    def tenant(self):
        return load_fleet(self.site.fleet).tenant(self.name)

    @property
    def machines(self):
        return KIND.machines(self.tenant)

    def plan(self):
        return KIND.plan(self.tenant, KIND.observe(self.tenant, to_write=True), PlanContext())

    def contents(self):
        with connect(self.tenant.site) as api:
            return snapshots.read_contents(api, self.name)

    def namespace_resource(self, ca=kubevirt_fleets.CA):
        made = self.plan()
        record = made.record
        labels = replace(record, mark=replace(record.mark, ca=ca)).steady_labels()
        return Namespace(
            tenant=self.name, labels=labels, serial=record.mark.serial + 1, host_identity=made.host_identity
        )

    def make_held(self):
        """Makes what a run makes before its rollout, and returns the namespace's resource."""
        made = self.plan()
        register_empty(made.cluster.image_factory, print)
        namespace = self.namespace_resource().create(print)
        quota, *others = kubevirt_fleets.before_the_vms(made)
        with connect(made.tenant.site) as api:
            api.create(quota)
            waits.await_quota(api, self.name, print)
            for each in others:
                api.create(each)
            addresses = waits.await_addresses(api, self.name, {self.node: None}, 240, print)
            api.create(kubevirt_fleets.new_vm(made, made.vms[0], addresses[self.node]))
        return namespace

    def make_live(self):
        namespace = self.make_held()
        self.machines.mark_bootstrapped()
        self.machines.release(self.node)
        self.await_running()
        assert self.contents().vms[self.node].stage is marks.Stage.STARTED
        return namespace

    def await_running(self):
        eventually(lambda: self.contents().vms[self.node].is_running)
        return self.contents().vms[self.node]
