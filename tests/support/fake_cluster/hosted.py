"""A fake stack whose control plane is hosted, in the order of components/hosted/control_plane.py."""

import json
from functools import partial
from types import SimpleNamespace

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.fleet.schema.values import parse_release
from tenantry.provider.talos import Rollout
from tests.support.fake_cluster.environment import ENDPOINT
from tests.support.fake_cluster.machine import Machine, parse_config, version_in
from tests.support.fake_cluster.stack import Stack

_START_SECONDS = 30


class HostedStack(Stack):
    def back_up(self):
        etcd = SimpleNamespace(snapshot=partial(self.cluster.save_snapshot, self.cluster.etcd))
        return self.environment.backups.take(etcd, ClusterSecrets(self.secrets), "manual")

    @property
    def servers(self):
        return [version_in(each.config["cluster"]["apiServer"]) for each in self.cluster.api_servers]

    def _apply(self, kind, inputs, *environment):
        if kind is not Rollout:
            return super()._apply(kind, inputs, *environment)
        goes_back = any(parse_release(each) > parse_release(self.tenant.kubernetes) for each in self.servers)
        if not goes_back:
            self._run_servers()
        if backup := inputs["restore_from"]:
            with self.environment.backups.open(backup) as contents:
                self.cluster.start_etcd(self.cluster.hosted[0], contents.snapshot)
        super()._apply(kind, {**inputs, "is_hosted": True, "wiped_for": backup}, *environment)
        return self._run_servers()

    def _software_inputs(self, tenant, specs):
        inputs = super()._software_inputs(tenant, specs)
        observed = {"addresses": inputs["addresses"], "endpoint": ENDPOINT, "servers": self.servers}
        return inputs | {"is_hosted": True, "addresses": [], "endpoint": "", "observed": observed}

    def _run_servers(self):
        cluster, version = self.cluster, self.tenant.kubernetes
        generator = self.environment.generator(ClusterSecrets(self.secrets), "acme", ENDPOINT, "", version)
        names = [json.dumps({"machine": {"hostname": "hosted"}})]
        config = parse_config(generator.machine_config("hosted", names, control_plane=True, platform=""))
        if not cluster.hosted:
            cluster.hosted.append(Machine(cluster.clock, "hosted", "pods", identity="pods"))
            cluster.hosted[0].config = config
            cluster.start_etcd(cluster.hosted[0])
            cluster.pass_time(_START_SECONDS)
        elif config != cluster.hosted[0].config:
            cluster.hosted[0].config = config
            cluster.record("upgrade servers", "hosted")
