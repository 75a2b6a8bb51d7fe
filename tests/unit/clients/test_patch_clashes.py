"""The real talosctl refuses each patch that is said to clash, and accepts the remedy."""

import json
import re
from functools import cache

import pytest
import yaml

from tenantry.clients.talos.config import Generator, new_secrets
from tenantry.clients.talos.patch_validation import validate_patches
from tenantry.fleet.checks.json_patches import json_patch_problem
from tenantry.fleet.checks.node_warnings import node_warnings
from tenantry.fleet.errors import FileError
from tenantry.fleet.plan.machine_config import value_at
from tests.support import fleets

SERVERS = {"dns": ["192.0.2.53"], "ntp": ["ntp.example.com"]}


@cache
def generator():
    return Generator(new_secrets("v1.12"), "acme", "https://127.64.1.5:6443", "v1.12", "1.34.3")


def config_with(patches):
    config = generator().machine_config("acme-cp-1", patches, control_plane=True, platform="nocloud")
    return next(yaml.safe_load_all(config))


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

    (found,) = node_warnings(fleets.tenant(tmp_path, patches=[patch(empty)]))
    assert "{$patch: delete}" in found.message
    assert value_at(config_with([json.dumps(patch(empty))]), path)
    assert not value_at(config_with([json.dumps(patch({"$patch": "delete"}))]), path)


@pytest.mark.parametrize("plugins", [[], [{"name": "Own", "configuration": {"a": "b"}}]])
def test_the_remedy_for_replacing_a_list_replaces_it(programs, plugins):
    operation = {"op": "replace", "path": "/cluster/apiServer/admissionControl", "value": plugins}
    remedies = re.findall(r"\{cluster: .*?\}\}+", json_patch_problem(operation))
    patches = [each.replace("VALUE", json.dumps(plugins)) for each in remedies]
    assert (value_at(config_with(patches), "cluster.apiServer.admissionControl") or []) == plugins
