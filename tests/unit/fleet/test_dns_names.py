"""What `dnsZones` gives a tenant, from the files alone."""

import json
from dataclasses import replace

import pytest

from tenantry.automation.engine import variables
from tenantry.automation.engine.state.backend import Backend
from tenantry.fleet.errors import FileError
from tenantry.fleet.loading.digests import fingerprint, own_fingerprint
from tenantry.fleet.loading.file_warnings import find_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.plan.dns_names import names_of
from tenantry.fleet.plan.machine_config import needs_a_reboot, patches
from tenantry.fleet.schema.dns import DnsZone
from tests.support import fleets

ZONE = {"kind": "cloudflare", "endpoint": "http://127.0.0.1:1", "token": {"env": "DNS_TOKEN"}}
OWN_ZONE = {"kind": "rfc2136", "server": "127.0.0.1", "keyName": "tenantry", "secret": {"env": "TSIG"}}
PORTS = [{"port": 443, "pools": ["cp"]}]


def tenant(folder, zones, **fields):
    return fleets.tenant(folder, top={"dnsZones": zones}, **fields)


def test_the_api_and_each_listener_get_a_name_in_each_zone_that_covers_the_tenant(tmp_path):
    zones = {"K8s.Example.com.": ZONE, "lab.example.com": ZONE | {"tenants": ["globex"]}}
    listeners = {"public": {"name": "www", "ports": PORTS}, "admin": {"ports": PORTS}}
    found = names_of(tenant(tmp_path, zones, listeners=listeners, loadBalancer=True))
    assert {each.name: each.listener for each in found} == {
        "api.acme.k8s.example.com": None,
        "www.acme.k8s.example.com": "public",
        "admin.acme.k8s.example.com": "admin",
    }


def test_a_new_zone_reaches_both_certificates_in_a_wave_and_with_no_reboot(tmp_path):
    before, after = tenant(tmp_path / "a", {}), tenant(tmp_path / "b", {"k8s.example.com": ZONE})
    assert fingerprint(before) != fingerprint(after)
    assert own_fingerprint(before) == own_fingerprint(after)
    clusters = [fleets.plan(each).cluster for each in (before, after)]
    old, new = (patches(each, each.machines[0]) for each in clusters)
    assert clusters[0].machines == clusters[1].machines
    assert not needs_a_reboot(old, new)
    documents = list(map(json.loads, new))
    talos = documents[0]["machine"]["certSANs"]
    (kubernetes,) = [
        d["cluster"]["apiServer"]["certSANs"] for d in documents if "apiServer" in d.get("cluster", {})
    ]
    assert "api.acme.k8s.example.com" in {*talos} & {*kubernetes}


@pytest.mark.parametrize(
    ("zones", "words"),
    [
        ({"k8s.example.com": {"kind": "rfc2136", "server": "127.0.0.1"}}, "needs `keyName`"),
        ({"k8s.example.com": ZONE | {"port": 53}}, "has no `port`"),
        ({"k8s.example.com": ZONE | {"token": "abc"}}, "a secret is never written here"),
        ({"k8s.example.com": ZONE | {"endpoint": "http://dns.example.com"}}, "must start with https://"),
        ({"k8s.example.com": OWN_ZONE | {"keyName": "é" * 63}}, "a TSIG key's name"),
        ({"k8s.example.com": ZONE, "K8s.example.com.": OWN_ZONE}, "names k8s.example.com twice"),
        ({"*.example.com": ZONE}, "a domain such as"),
        ({"example.com": ZONE, "k8s.example.com": ZONE}, "lies inside example.com"),
    ],
)
def test_a_faulty_zone_is_named(tmp_path, zones, words):
    with pytest.raises(FileError, match=words):
        tenant(tmp_path, zones)


def test_a_zones_credential_cannot_be_granted_to_a_tenant(tmp_path):
    top = {"dnsZones": {"k8s.example.com": ZONE}, "secrets": {"dns": {"env": "DNS_TOKEN", "tenants": "all"}}}
    with pytest.raises(FileError, match="is the runner's own"):
        fleets.tenant(tmp_path, top=top)


def test_a_key_may_be_named_after_a_long_domain(tmp_path):
    zones = {"k8s.example.com": OWN_ZONE | {"keyName": "update.k8s.example.com."}}
    assert tenant(tmp_path, zones).dns_zones["k8s.example.com"].key_name == "update.k8s.example.com."


def test_a_zone_that_changes_its_kind_does_not_send_the_new_credential_to_the_former_server():
    """A refresh and a destroy use the address and the variable that the state has."""
    former = DnsZone.model_validate(ZONE | {"token": {"file": "token"}})
    new = DnsZone.model_validate(OWN_ZONE | {"secret": {"file": "tsig"}})
    assert former.variable("k8s.example.com") != new.variable("k8s.example.com")


def test_a_pull_requests_preview_gets_no_zones_credential(tmp_path):
    (tmp_path / "tsig").write_text("c2VjcmV0")
    zones = {"a.example.com": ZONE, "b.example.com": OWN_ZONE | {"secret": {"file": str(tmp_path / "tsig")}}}
    acme = tenant(tmp_path, zones)
    fleet, backend = load_fleet(tmp_path), Backend("file:///nonexistent", None)
    in_env, in_file = (zone.variable(name) for name, zone in acme.dns_zones.items())
    applied = variables.for_tenant(fleet, acme, backend)
    assert in_env not in applied
    assert applied[in_file].file == tmp_path / "tsig"
    previewed = variables.for_tenant(fleet, replace(acme, is_unreviewed=True), backend)
    assert previewed[in_env] is previewed[in_file] is None


def test_a_mistyped_tenant_of_a_zone_is_pointed_out(tmp_path):
    folder = fleets.write(tmp_path, dnsZones={"k8s.example.com": ZONE | {"tenants": ["acmee"]}})
    (warning,) = (each for each in find_warnings(load_fleet(folder)) if "dnsZones" in each.field)
    assert "did you mean 'acme'" in warning.message
