"""The simulator's permission model, rule by rule."""

from ipaddress import IPv4Network

import pytest

from tenantry.sandbox.faults import Faults
from tenantry.sandbox.sites.proxmox import api, root_shell
from tenantry.sandbox.sites.proxmox.dispatch import routing
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.errors import ApiError
from tenantry.sites.proxmox.kind import KIND
from tenantry.sites.proxmox.plan import access
from tests.support import fleets

USER, TOKEN = "u@pve", "u@pve!t1"


def site_with(*grants, version="9"):
    api.load()
    site = Datacenter(version, 3, Faults(), IPv4Network("127.64.0.0/16"))
    script = [
        "pveum group add g",
        f"pveum user add {USER} --groups g",
        f"pveum user token add {USER} t1",
        "pveum pool add p",
        "pveum role add Look --privs VM.Audit",
        "pveum role add Power --privs VM.PowerMgmt",
        *(f"pveum acl modify {grant}" for grant in grants),
    ]
    root_shell.run(site, "\n".join(script))
    site.access.pools["p"].members.add("/vms/100")
    return site


def ask(site, method, path, principal=USER, /, **parameters):
    route, in_path = routing.find(method, path)
    return route.serve(site, principal, {**parameters, **in_path})


@pytest.mark.parametrize(
    ("grants", "held"),
    [
        (["/ --roles Look --users u@pve"], {"VM.Audit"}),
        (["/vms --roles Look --users u@pve --propagate 0"], set()),
        (["/vms --roles Look --users u@pve", "/vms/100 --roles Power --groups g"], {"VM.PowerMgmt"}),
        (["/vms --roles Look --users u@pve", "/vms --roles Power --groups g"], {"VM.Audit"}),
        (["/pool/p --roles Look --users u@pve --propagate 0"], {"VM.Audit"}),
        (["/ --roles Look --users u@pve", "/vms --roles Power --users u@pve"], {"VM.Audit", "VM.PowerMgmt"}),
        (["/pool/p --roles Look --users u@pve", "/vms/100 --roles NoAccess --users u@pve"], set()),
        (["/vms --roles NoAccess --users u@pve", "/vms/100 --roles Look --users u@pve"], {"VM.Audit"}),
    ],
)
def test_privileges_on_a_pooled_vm(grants, held):
    assert site_with(*grants).access.privileges(USER, "/vms/100").keys() == held


def test_a_separated_token_has_only_what_it_and_its_user_both_have():
    site = site_with("/vms --roles Look,Power --tokens u@pve!t1", "/vms --roles Look --groups g")
    assert site.access.privileges(TOKEN, "/vms/100").keys() == {"VM.Audit"}
    assert site_with("/vms --roles Look --groups g").access.privileges(TOKEN, "/vms/100") == {}


def test_without_permissions_modify_one_grants_only_what_one_holds():
    site = site_with("/pool --roles PVEPoolAdmin,Look --users u@pve")
    ask(site, "PUT", "/access/acl", path="/pool/p", roles="Look", tokens=TOKEN)
    with pytest.raises(ApiError) as raised:
        ask(site, "PUT", "/access/acl", path="/pool/p", roles="Power", tokens=TOKEN)
    assert (raised.value.status, list(raised.value.fields)) == (400, ["role"])


def test_lists_are_filtered_silently():
    rows = ask(site_with(), "GET", "/cluster/resources")
    assert {row["type"] for row in rows} == {"node"}
    assert not any("maxmem" in row for row in rows)


@pytest.mark.parametrize(
    ("request_line", "parameters", "status"),
    [
        ("GET /nodes/pve1/qemu/200/config", {}, 500),
        ("GET /no/such/route", {}, 501),
        ("GET /version", {"surprise": 1}, 400),
        ("POST /pools", {"poolid": "a b"}, 400),
        ("POST /pools", {"poolid": "p"}, 500),
        ("POST /nodes/pve1/qemu", {"vmid": 200, "args": "-x"}, 500),
        ("POST /access/roles", {"roleid": "Old", "privs": "VM.Monitor"}, 500),
    ],
)
def test_what_even_an_admin_is_refused(request_line, parameters, status):
    with pytest.raises(ApiError) as raised:
        ask(site_with("/ --roles Administrator --users u@pve"), *request_line.split(), **parameters)
    assert raised.value.status == status


@pytest.mark.parametrize(("version", "count"), [("8.4", 42), ("9", 47)])
def test_site_setup_runs_on_both_versions_and_grants_exactly_its_roles(version, count):
    site = site_with(version=version)
    assert len(site.access.roles["Administrator"]) == count
    root_shell.run(site, KIND.setup_script(KIND.settings_model.model_validate(fleets.SITE)))
    held = ask(site, "GET", "/access/permissions", "tenantry@pve!provisioner")
    assert {path: set(names) for path, names in held.items()} == {
        right.path: set(access.ROLES[right.role])
        for right in access.provisioner_rights(["/sdn/zones/localnetwork/vmbr0"])
    }
