"""Records that the state never got, since their run was killed or lost a reply."""

import pytest

from tenantry.automation.engine import dns_records
from tenantry.automation.engine.state.stored import PendingOperation, StoredStack
from tenantry.dns.zone import DnsError
from tenantry.fleet.plan.dns_names import owner_mark
from tenantry.provider.dns_record import DnsRecord
from tenantry.sites.state import StoredResource
from tests.support import fleets

DOMAIN, CA = "k8s.example.com", "a" * 32
API, WWW = f"api.acme.{DOMAIN}", f"www.acme.{DOMAIN}"
SECRETS = StoredResource(
    "urn:pulumi:acme::tenantry::tenantry:talos:Secrets::secrets",
    "tenantry:talos:Secrets",
    is_custom=True,
    outputs={"fingerprint": CA},
)


def tenant_on(server, folder, **settings):
    return fleets.tenant(folder, top={"dnsZones": {DOMAIN: server.settings() | settings}})


def made(tenant, name, ca=CA):
    """Makes a record, and returns it as a state would hold it."""
    zone = tenant.fleet.dns_zones[DOMAIN].connection(DOMAIN)
    record = DnsRecord(name=name, address="127.9.0.1", ttl=300, owner=owner_mark("acme", ca), zone=zone)
    urn = f"urn:pulumi:acme::tenantry::{DnsRecord.type_token}::{name}"
    return StoredResource(urn, DnsRecord.type_token, is_custom=True, inputs=record.create(print).model_dump())


def killed_while(action, *records):
    return StoredStack([SECRETS], [PendingOperation(action, each) for each in records])


def test_a_killed_runs_record_goes_unless_it_is_still_wanted(server, tmp_path):
    acme = tenant_on(server, tmp_path)
    stored = killed_while("creating", made(acme, API), made(acme, WWW))
    for _ in range(2):
        dns_records.delete_unrecorded(acme, stored, keep={API})
    assert (server.lookup(API), server.lookup(WWW), server.lookup(WWW, "TXT")) == (["127.9.0.1"], [], [])


def test_it_goes_also_when_the_zone_no_longer_covers_the_tenant(on_cloudflare, tmp_path):
    acme = tenant_on(on_cloudflare, tmp_path, tenants=[])
    dns_records.delete_unrecorded(acme, killed_while("creating", made(acme, API)), keep=())
    assert on_cloudflare.lookup(API) == []


@pytest.mark.parametrize(("action", "ca"), [("updating", CA), ("creating", "b" * 32)])
def test_a_record_that_the_state_has_or_of_another_cluster_stays(on_cloudflare, tmp_path, action, ca):
    acme = tenant_on(on_cloudflare, tmp_path)
    dns_records.delete_unrecorded(acme, killed_while(action, made(acme, API, ca)), keep=())
    assert on_cloudflare.lookup(API) == ["127.9.0.1"]


def test_a_zone_that_fails_stops_the_run_before_the_operation_is_forgotten(on_cloudflare, tmp_path):
    acme = tenant_on(on_cloudflare, tmp_path)
    stored = killed_while("creating", made(acme, API))
    on_cloudflare.is_throttled = True
    with pytest.raises(DnsError):
        dns_records.delete_unrecorded(acme, stored, keep=())


def test_a_destroy_deletes_the_record_whose_reply_was_lost(on_cloudflare, tmp_path):
    acme, warnings = tenant_on(on_cloudflare, tmp_path), []
    on_cloudflare.loses_a_reply = True
    with pytest.raises(DnsError):
        made(acme, API)
    dns_records.delete_before_destroy(acme, StoredStack([SECRETS]), warnings.append)
    assert (on_cloudflare.lookup(API), warnings) == ([], [])


def test_it_leaves_to_pulumi_what_the_state_has(on_cloudflare, tmp_path):
    acme = tenant_on(on_cloudflare, tmp_path)
    dns_records.delete_before_destroy(acme, StoredStack([SECRETS, made(acme, API)]), pytest.fail)
    assert on_cloudflare.lookup(API) == ["127.9.0.1"]


def test_a_zone_that_never_worked_holds_up_no_destroy(on_cloudflare, tmp_path):
    acme, warnings = tenant_on(on_cloudflare, tmp_path), []
    on_cloudflare.is_throttled = True
    dns_records.delete_before_destroy(acme, StoredStack([SECRETS]), warnings.append)
    (warning,) = warnings
    assert API in warning


def test_recover_learns_whether_a_zone_can_be_read(on_cloudflare, tmp_path):
    acme = tenant_on(on_cloudflare, tmp_path)
    assert dns_records.can_be_read(acme, DOMAIN, API)
    on_cloudflare.is_throttled = True
    assert not dns_records.can_be_read(acme, DOMAIN, API)
