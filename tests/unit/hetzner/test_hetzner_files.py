"""What the files alone show of a Hetzner site and its tenants."""

import re
from pathlib import Path

import pytest

from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import RefusalError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sites import kind_of
from tests.support import hetzner_fleets as hetzner
from tests.support.fleets import ACME
from tests.support.site import in_process

STATIC = {"tenants": {"acme": {"static": ["127.9.0.0/28"]}}}
WEB = {"web": {}, "api": {}}


def listener(*ports):
    return {"listeners": {"public": {"ports": [{"port": 443, "pools": ["web"], **each} for each in ports]}}}


@pytest.mark.parametrize(
    ("site", "field", "words"),
    [
        ({"endpoint": "http://hetzner.invalid/v1"}, "endpoint", "https://"),
        ({"endpoint": "https://hetzner.invalid"}, "endpoint", "/v1"),
        ({"locations": ["hel1-dc2"]}, "locations[0]", "such as fsn1 for fsn1-dc14"),
        ({"network": "10.0.0.0/25"}, "network", "at least a /24"),
        ({"network": "8.0.0.0/16"}, "network", "private range"),
        ({"token": {"env": "HCLOUD_ONE"}}, "token", "each tenant needs its own"),
        ({"limits": {"diskWork": 2}}, "limits", "projectLimits"),
        (
            {"tenants": {name: {"token": {"env": "ONE"}} for name in "ab"}},
            "tenants.b.token",
            "a has this token",
        ),
    ],
)
def test_a_fault_of_the_site_is_named(tmp_path, site, field, words):
    with pytest.raises(FileError) as caught:
        load_fleet(hetzner.write(tmp_path, site=site))
    (found,) = caught.value.findings
    assert (found.field, words in found.message) == (f"sites.dc1.{field}", True)


@pytest.mark.parametrize(
    ("site", "fields", "field", "words"),
    [
        ({"token": None}, {}, "site", "tenants.acme.token"),
        ({}, {"pools": {"web": {"location": "sin"}}}, "pools.web.location", "only fsn1, nbg1, hil"),
        (
            {"serverTypes": ["cx23"]},
            {"controlPlane": {"serverType": "cx33"}},
            "controlPlane.serverType",
            "cx23",
        ),
        ({}, {"pools": {"web": {"bios": "ovmf"}}}, "pools.web.bios", "no meaning"),
        ({}, {"pools": {"own": {"addresses": ["127.9.0.1"]}}}, "pools.own.addresses[0]", "(none)"),
        (STATIC, {"pools": {"own": {"addresses": ["127.9.0.16"]}}}, "pools.own.addresses[0]", "127.9.0.0/28"),
        (STATIC, {"controlPlane": {"addresses": ["127.9.0.1"]}}, "controlPlane.addresses", "is servers"),
        (
            STATIC | {"discovery": None},
            {"pools": {"own": {"addresses": ["127.9.0.1"]}}},
            "pools.own.addresses",
            "`discovery`",
        ),
        (
            STATIC | {"network": "127.9.0.0/16"},
            {"pools": {"own": {"addresses": ["127.9.0.1"]}}},
            "pools.own.addresses[0]",
            "private network",
        ),
        ({"network": "10.244.0.0/24"}, {}, "podSubnet", "overlaps"),
        ({}, {"loadBalancer": True}, "loadBalancer", "`listeners`"),
        ({}, {"pools": WEB, **listener({"protocol": "udp"})}, "listeners.public.ports[0].protocol", "UDP"),
        (
            {},
            {"pools": WEB, **listener({}, {"port": 80, "pools": ["api"]})},
            "listeners.public.ports[1].pools",
            "a listener of its own",
        ),
        (
            STATIC,
            {"pools": {"web": {"addresses": ["127.9.0.1"]}}, **listener({})},
            "listeners.public.ports[0].pools",
            "static pool web",
        ),
        (
            {},
            {
                "firewall": {
                    "ingress": [{"cidr": f"127.0.0.{n}", "ports": [1, 3, 5, 7, 9]} for n in range(10)]
                }
            },
            "firewall",
            "52 rules",
        ),
    ],
)
def test_what_the_site_cannot_do_is_refused_by_name(tmp_path, site, fields, field, words):
    (found,) = load_fleet(hetzner.write(tmp_path, {"acme": ACME | fields}, site)).findings_for("acme")
    assert (found.field, words in found.message) == (field, True)


def test_the_line_that_gives_a_tenants_token_to_another_is_named(tmp_path):
    site = {"tenants": {"globex": {"token": {"env": "HCLOUD_TOKEN_ACME"}}}}
    (found,) = load_fleet(hetzner.write(tmp_path, site=site)).findings["acme"]
    file, line = found.message.partition(" gives its token to globex too")[0].split(":")
    assert "HCLOUD_TOKEN_ACME" in "".join(Path(file).read_text().splitlines()[int(line) - 1 :][:2])


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("datacenter", "write `location`"),
        ("servertyp", "did you mean 'serverType'?"),
        ("dataDisks", "did you mean 'disk'?"),
        ("storage", "choose from"),
        ("gpu", "cannot give a pool a GPU"),
    ],
)
def test_a_hint_offers_no_key_that_the_site_would_refuse(tmp_path, key, hint):
    tenants = {"acme": {**ACME, "pools": {"web": {key: "x"}}}}
    (found,) = load_fleet(hetzner.write(tmp_path, tenants)).findings["acme"]
    assert hint in found.message
    assert not {"disks", "pci", "bios"} & {*re.findall(r"\w+", found.message)}


def test_each_tenant_has_a_token_of_its_own(tmp_path):
    tenants = {"acme": ACME, "big-corp": ACME | {"id": 2}}
    fleet = load_fleet(hetzner.write(tmp_path, tenants, {"tenants": {"acme": {"token": {"env": "OWN"}}}}))
    secrets = [kind_of(each.site).tenant_credentials(each).secrets for each in fleet.tenants.values()]
    assert [[each.env for each in found] for found in secrets] == [["OWN"], ["HCLOUD_TOKEN_BIG_CORP"]]
    assert fleet.faults_of(tenants) == []


def test_two_sites_cannot_give_two_tenants_one_project(tmp_path):
    site = hetzner.SITE | {"token": {"file": "tokens/{id}"}}
    tenants = {"acme": ACME, "globex": ACME | {"site": "dc2"}}
    fleet = load_fleet(hetzner.fleets.write(tmp_path, tenants, sites={"dc1": site, "dc2": dict(site)}))
    (found,) = fleet.findings_for("globex")
    assert "a project and a token of its own" in found.message


def test_two_tenants_cannot_list_one_static_machine(tmp_path):
    pools = {"pools": {"own": {"addresses": ["127.9.0.1"]}}}
    grants = {name: {"static": ["127.9.0.0/28"]} for name in ("acme", "globex")}
    tenants = {"acme": ACME | pools, "globex": ACME | pools | {"id": 2}}
    (found,) = load_fleet(hetzner.write(tmp_path, tenants, {"tenants": grants})).findings_for("acme")
    assert "address 127.9.0.1 would be shared" in found.message


def test_ingress_rules_warn_that_they_do_not_guard_a_listener(tmp_path):
    acme = hetzner.tenant(tmp_path, pools=WEB, firewall={"ingress": []}, **listener({}))
    (found,) = kind_of(acme.site).tenant_warnings(acme)
    assert (found.field, found.line > 0) == ("firewall.ingress", True)


def test_a_rotation_says_how_a_token_is_replaced(tmp_path):
    acme = hetzner.tenant(tmp_path, rotation="spring")
    (found,) = kind_of(acme.site).tenant_warnings(acme)
    assert (found.field, "in the console" in found.message) == ("rotation", True)
    with pytest.raises(RefusalError, match="in the console"):
        hetzner.plan(acme, rotates=True)


@pytest.mark.parametrize("names", [[], ["acme"]])
def test_the_rotate_command_stops_before_any_run(tmp_path, names):
    result = in_process("rotate", *names, "--fleet", str(hetzner.write(tmp_path)))
    assert result.exit_code == 2
    assert "Put a new one in the variable HCLOUD_TOKEN_ACME" in result.output
