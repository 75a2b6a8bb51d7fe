"""The real talosctl refuses each patch that is said to clash, and accepts the remedy."""

import pytest
import yaml

from tenantry.clients.talos.patch_validation import validate_patches
from tenantry.fleet.checks.node_warnings import node_warnings
from tenantry.fleet.errors import FileError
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
