"""A live tenant gains a name on a real Knot, and keeps it through drift and a lost state."""

import json

import pytest

from tests.support import knot
from tests.support.site import failed

pytestmark = pytest.mark.long

NAME = "api.acme.k8s.example.com"


@pytest.mark.minutes(4)
def test_a_live_tenant_gains_a_name_and_takes_it_along_when_it_goes(site, tmp_path):
    site.write_tenant("acme", id=1, ccm=False)
    site.tenantry("up")
    (tmp_path / "tsig").write_text(f"{knot.SECRET}\n")
    with knot.serving() as server:
        with site.editing() as fleet:
            zone = server.settings() | {"secret": {"file": str(tmp_path / "tsig")}}
            fleet["dnsZones"] = {"k8s.example.com": zone}
        a_strangers_record_is_named_and_left(site, server)
        the_name_comes_with_no_reboot(site, server)
        a_record_that_is_deleted_by_hand_comes_back(site, server)
        a_rebuilt_state_holds_the_record(site)
        assert knot.SECRET not in site.exported_state("acme", "--show-secrets")
        site.tenantry("destroy", "acme", "--yes")
        assert server.lookup(NAME) == server.lookup(NAME, "TXT") == []
    assert knot.SECRET not in "".join(site.transcript)


def a_strangers_record_is_named_and_left(site, server):
    server.add_by_hand(NAME, "A", "127.9.0.7")
    assert "(A 127.9.0.7)" in failed(site.findings("doctor"))["dns-name-taken"]
    assert server.lookup(NAME) == ["127.9.0.7"]
    server.delete_by_hand(NAME)


def the_name_comes_with_no_reboot(site, server):
    def boots():
        return [each["status"]["nodeInfo"]["bootID"] for each in acme.nodes().values()]

    acme = site.cluster("acme")
    before, changes = boots(), site.changes("up")
    assert [each for each in changes if not each.startswith("update")] == [f"create DnsRecord {NAME}"]
    assert (server.lookup(NAME), boots()) == ([site.address(1, 2)], before)
    acme.kubectl("get", "nodes", f"--tls-server-name={NAME}")


def a_record_that_is_deleted_by_hand_comes_back(site, server):
    server.delete_by_hand(NAME)
    assert "leads to nothing" in failed(site.findings("doctor"))["dns-record"]
    assert site.changes("up", "--refresh") == [f"update DnsRecord {NAME}"]
    assert server.lookup(NAME) == [site.address(1, 2)]


def a_rebuilt_state_holds_the_record(site):
    site.tenantry("backup", "acme")
    for path in (site.root / "run/state/.pulumi/stacks/tenantry").glob("acme.json*"):
        path.unlink()
    (result,) = json.loads(site.tenantry("recover", "acme", "--json").stdout)["tenants"]
    assert result["warnings"] == []
    assert site.changes("preview", "--refresh") == []
