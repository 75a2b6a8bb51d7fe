"""The runner's records hold `own_fingerprint`. If an upgrade changed it, no tenant would wait for a wave."""

import pytest

from tenantry.fleet.loading.digests import fingerprint, own_fingerprint
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets

EVERY_RELEASED_MODEL = b"""\
id: 1
site: dc1
kubernetes: v1.34.3
proxy: {http: "http://203.0.113.3:3128"}
registryMirrors: {docker.io: ["https://mirror.example.com"]}
cni: cilium
cilium: {values: &values {replicas: 2, ratio: 0.5, whole: 1.0, mode: 0644, list: [a, ~, true, "no"]}}
addOns:
  web: {repository: cilium, chart: web, version: 1.2.3, values: {<<: *values, more: 0x10}}
  plain: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}]}
access:
  admins: [ada, {group: ops}]
  oidc: {issuer: "https://id.example.com", clientId: k}
patches: [{machine: {sysctls: {a: "1"}}}]
controlPlane: {count: 3}
pools:
  a: {labels: {gpu: yes}, taints: ["a=b:NoSchedule"]}
  c: {addresses: [127.64.1.200]}
quota: {cpu: 100}
firewall: {ingress: [{cidr: 0.0.0.0/0, ports: [443]}]}
"""


@pytest.mark.parametrize(
    ("raw", "stored"),
    [
        (b"id: 1\nsite: dc1\n", "91cd19063ec978112710b6def19c8b6f"),
        (EVERY_RELEASED_MODEL, "1cb51e38c7796ee484ad91e1ca7f5d6a"),
    ],
    ids=["smallest", "every model"],
)
def test_a_file_of_the_first_release_has_the_digest_that_it_stored(tmp_path, raw, stored):
    assert own_fingerprint(load_fleet(fleets.write(tmp_path, {"acme": raw})).tenant("acme")) == stored


@pytest.mark.parametrize("fields", [{"tags": {"owner": "a"}}, {"controlPlane": {"kernelArgs": ["a=b"]}}])
def test_a_later_field_counts_once_it_is_used(tmp_path, fields):
    before, after = fleets.tenant(tmp_path), fleets.tenant(tmp_path, **fields)
    assert own_fingerprint(before) != own_fingerprint(after)
    assert fingerprint(before) != fingerprint(after)
