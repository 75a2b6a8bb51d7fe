"""The real talosctl refuses each patch that is said to clash, and accepts the remedy."""

import json

import pytest
import yaml

from tenantry.clients.talos.config import Generator, new_secrets
from tenantry.clients.talos.patch_validation import validate_patches
from tenantry.fleet.checks.node_warnings import node_warnings
from tenantry.fleet.errors import FileError
from tenantry.fleet.plan.machine_config import value_at
from tests.support import fleets

SERVERS = {"dns": ["192.0.2.53"], "ntp": ["ntp.example.com"]}


@pytest.mark.parametrize(
    ("machine", "kind"),
    [
        ({"network": {"disableSearchDomain": True}}, "ResolverConfig"),
        ({"network": {"searchDomains": ["example.com"]}}, "ResolverConfig"),
        ({"time": {"disabled": True}}, "TimeSyncConfig"),
        ({"time": {"bootTimeout": "1m"}}, "TimeSyncConfig"),
    ],
)
def test_a_clash_names_tenantrys_document_and_a_patch_that_works(programs, tmp_path, machine, kind):
    assert node_warnings(fleets.tenant(tmp_path, patches=[{"machine": machine}])) == []
    clashing = fleets.tenant(tmp_path, patches=[{"machine": machine}], **SERVERS)
    (found,) = node_warnings(clashing)
    with pytest.raises(FileError, match=f"beside the {kind} that Tenantry writes"):
        validate_patches(fleets.plan(clashing).cluster)

    remedy = found.message.partition("this patch: ")[2].replace("DOMAIN", "example.com").replace("TIME", "1m")
    mended = fleets.tenant(tmp_path, patches=[yaml.safe_load(remedy)], **SERVERS)
    validate_patches(fleets.plan(mended).cluster)
    assert node_warnings(mended) == []


def test_a_stable_host_name_clashes_with_the_name_that_every_node_gets(programs, tmp_path):
    def plan(is_stable):
        patch = {"machine": {"features": {"stableHostname": is_stable}}}
        return fleets.plan(fleets.tenant(tmp_path, patches=[patch])).cluster

    validate_patches(plan(False))
    with pytest.raises(FileError, match=r"features\.stableHostname: .* beside the HostnameConfig"):
        validate_patches(plan(True))


@pytest.mark.parametrize(
    ("path", "empty"),
    [
        ("cluster.apiServer.admissionControl", []),
        ("cluster.apiServer.auditPolicy", None),
        ("cluster.discovery", {}),
        ("machine.features.hostDNS", None),
        ("machine.features.kubePrism", {}),
    ],
)
def test_an_empty_value_leaves_talos_own_and_the_remedy_removes_it(programs, tmp_path, path, empty):
    def patch(value):
        for key in reversed(path.split(".")):
            value = {key: value}
        return value

    def result(*patches):
        texts = list(map(json.dumps, patches))
        config = generator.machine_config("acme-cp-1", texts, control_plane=True, platform="nocloud")
        return value_at(next(yaml.safe_load_all(config)), path)

    generator = Generator(new_secrets("v1.12"), "acme", "https://127.64.1.5:6443", "v1.12", "1.34.3")
    (found,) = node_warnings(fleets.tenant(tmp_path, patches=[patch(empty)]))
    assert "{$patch: delete}" in found.message
    assert result(patch(empty))
    assert not result(patch({"$patch": "delete"}))
