"""A site that is not as it should be is refused by name, before any write. The remedy that is printed works.

With the demo's and the first site's, these sandboxes cover both versions, both logins and both networks.
"""

import json
import socket
from contextlib import contextmanager

import pytest

from tenantry.sites.proxmox.plan import access
from tests.support.site import commands_in, failed, findings_in, in_process, started

PASSWORD = "pa$$ w0rd"
RIGHTS = access.provisioner_rights(["/sdn/zones/localnetwork/vmbr0"])
PRIVILEGES = list(dict.fromkeys((each.role, name) for each in RIGHTS for name in access.ROLES[each.role]))


@pytest.fixture(
    scope="module", params=["8.4, a token, three hosts with VLANs", "9, a password, one host on a flat LAN"]
)
def site(request, tmp_path_factory):
    flat = "flat" in request.param
    options = ("--proxmox=9", "--hosts=1") if flat else ("--proxmox=8.4", "--hosts=3")
    with started(tmp_path_factory.mktemp("preflight"), "--no-management", *options) as site:
        site.is_flat = flat
        if flat:
            site.admin(
                "POST", "/access/users", userid="ops@corp", password=PASSWORD, groups=access.PROVISIONER_GROUP
            )
            with site.editing() as fleet:
                dc1 = fleet["sites"]["dc1"]
                del dc1["token"]
                dc1 |= {"username": "ops@corp", "password": {"env": "OPS_PASSWORD"}}
                dc1["network"] = {"cidr": dc1["network"]["cidr"], "gateway": site.address(0, 254)}
            site.env["OPS_PASSWORD"] = PASSWORD
        site.user = "ops@corp" if flat else access.PROVISIONER
        site.write_tenant("acme", id=1)
        yield site


def doctor(site, **env):
    with site.no_writes():
        result = in_process("doctor", "--json", env=site.env | env)
    found = findings_in(result.stdout)
    assert result.exit_code == bool(failed(found))
    return found


def refusal(site, **env):
    with site.no_writes():
        result = in_process("up", env=site.env | env)
    assert result.exit_code == 1
    return result.stderr


def assert_named_and_mended(site, *words):
    said, refused = failed(doctor(site))["privilege-missing"], refusal(site)
    assert all(word in said and word in refused for word in words)
    assert commands_in(said) == commands_in(refused)
    site.sandbox.as_root(commands_in(said))
    assert failed(doctor(site)) == {}


@contextmanager
def settings(site, **changes):
    before = (site.fleet / "fleet.yaml").read_text()
    with site.editing() as fleet:
        dc1 = fleet["sites"]["dc1"]
        dc1 |= {key: dc1[key] | value if key == "network" else value for key, value in changes.items()}
    try:
        yield
    finally:
        (site.fleet / "fleet.yaml").write_text(before)


def test_a_sound_site_passes_and_what_cannot_be_checked_is_marked(site):
    assert [(verdict, code) for verdict, code, _ in doctor(site)] == [("unverified", "not-checked")]


@pytest.mark.parametrize(("role", "privilege"), PRIVILEGES)
def test_any_one_privilege_that_is_taken_away_is_named(site, role, privilege):
    site.admin("PUT", f"/access/roles/{role}", privs=",".join({*access.ROLES[role]} - {privilege}))
    path = next(right.path for right in RIGHTS if right.role == role)
    assert_named_and_mended(site, f"lacks {privilege} on {path}")
    assert site.admin("GET", f"/access/roles/{role}").keys() == {*access.ROLES[role]}


@pytest.mark.parametrize("right", RIGHTS, ids=lambda right: right.path)
def test_so_is_any_one_acl(site, right):
    site.admin(
        "PUT", "/access/acl", path=right.path, roles=right.role, groups=access.PROVISIONER_GROUP, delete=1
    )
    assert_named_and_mended(site, f"{access.ROLES[right.role][-1]} on {right.path}")


@pytest.mark.parametrize(
    ("path", "role"),
    [("/storage/local-lvm", "NoAccess"), ("/nodes/pve1", "PVEAuditor"), ("/pool/tenantry/acme", "NoAccess")],
)
def test_so_is_one_that_a_deeper_acl_overrides(site, path, role):
    site.admin("PUT", "/access/acl", path=path, roles=role, users=site.user)
    assert_named_and_mended(site, f" on {path}.")


def test_so_is_a_role_that_was_deleted(site):
    site.admin("DELETE", "/access/roles/TenantryRealm")
    assert_named_and_mended(site, "lacks Realm.AllocateUser", "pveum role add TenantryRealm")


def test_without_a_right_to_read_nothing_is_reported_missing(site):
    site.admin("PUT", "/access/roles/TenantryStorage", privs="Datastore.AllocateTemplate")
    found = doctor(site)
    assert {code for _, code, _ in found} == {"privilege-missing", "not-checked"}
    site.sandbox.as_root(commands_in(failed(found)["privilege-missing"]))


def assert_told(site, code, words, **env):
    found = failed(doctor(site, **env))
    assert words in found[code]
    assert words in refusal(site, **env)
    return found


def test_the_ways_of_not_getting_in_are_told_apart(site, monkeypatch):
    address = site.sandbox.record.address
    with settings(site, endpoint=f"https://{address}:8007"):
        assert len(assert_told(site, "connection-refused", "usually 8006")) == 1
    with settings(site, caFile=None):
        assert (
            len(assert_told(site, "certificate-not-trusted", "set the site's `caFile`", SSL_CERT_FILE=""))
            == 1
        )
    wrong = {"OPS_PASSWORD": "wrong one", "PROXMOX_VE_API_TOKEN": "tenantry@pve!provisioner=wrong"}
    assert len(assert_told(site, "login-refused", f"refused the login of {site.user}", **wrong)) == 1

    def no_such_name(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    with settings(site, endpoint="https://pve.example.com:8006"), monkeypatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", no_such_name)
        assert (
            len(assert_told(site, "name-not-resolved", "this machine's DNS", no_proxy="*", NO_PROXY="*")) == 1
        )


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"bootDisks": "fast"}, "storage-missing", "there is no storage fast; set `bootDisks` to local-lvm"),
        ({"images": "local-lvm"}, "storage-wrong-kind", "is of type lvmthin, which cannot hold import"),
        ({"bootDisks": "local"}, "storage-wrong-kind", "pvesm set local --content backup,images,import,"),
        ({"network": {"bridge": "vmbr7"}}, "bridge-missing", "it has no bridge vmbr7"),
        ({"network": {"bridge": "eno1"}}, "bridge-wrong-kind", "eno1 is of type eth, not a bridge"),
        ({"hosts": ["other-*"]}, "host-not-allowed", "it is not among the site's `hosts`"),
    ],
)
def test_so_is_what_the_hosts_lack(site, changes, code, words):
    zone = {"path": access.BRIDGES.path, "roles": "TenantryNetwork", "users": site.user}
    site.admin("PUT", "/access/acl", **zone | {"roles": "TenantryNetwork,TenantryBridges"})
    with settings(site, **changes):
        assert assert_told(site, code, words).keys() == {code, "no-host-fits"}
    site.admin("PUT", "/access/acl", **zone, delete=1)


def test_a_misspelt_bridge_is_not_taken_for_a_right_to_grant(site):
    with settings(site, network={"bridge": "vmbrO"}):
        assert assert_told(site, "bridge-missing", "did you mean 'vmbr").keys() == {"bridge-missing"}


def test_so_is_a_host_that_is_offline_and_a_lost_quorum(site):
    with site.fault(host="pve1"):
        assert "pve1: it is offline" in failed(doctor(site))["host-offline"]
        if not site.is_flat:
            assert failed(doctor(site)).keys() == {"host-offline"}
            with site.fault(host="pve2"):
                assert_told(site, "no-quorum", "bring back pve1, pve2")


def test_so_is_a_vmid_or_an_address_that_is_taken(site):
    site.admin("POST", "/nodes/pve1/qemu", vmid=101003)
    assert assert_told(site, "vmid-taken", "VMID 101003 is taken").keys() == {"vmid-taken"}
    site.admin("DELETE", "/nodes/pve1/qemu/101003")
    site.write_tenant("acme", id=9)
    site.sandbox.add_machine(site.address(9, 3))
    site.tenantry("validate")
    assert_told(site, "address-taken", f"{site.address(9, 3)} is meant for acme-cp-1")
    site.write_tenant("acme", id=1)


def test_a_403_that_the_checks_did_not_foresee_is_named_and_not_retried(site):
    before = len(site.requests())
    with site.fault(
        request="GET /storage$", status=403, message="Permission check failed (/storage, Sys.Audit)"
    ):
        assert "lacks Sys.Audit on /storage, for GET /storage" in refusal(site)
    # Once by the bulk read, and once by the checks.
    assert [each["status"] for each in site.requests()[before:]].count(403) == 2


def test_tenants_previewed_together_share_no_memory(site):
    hosts = len(site.admin("GET", "/nodes"))
    names = [f"big{number}" for number in range(hosts + 1)]
    for number, name in enumerate(names, 2):
        site.write_tenant(name, id=number, controlPlane={"memory": "200Gi"})
    with site.no_writes():
        results = json.loads(site.tenantry("preview", *names, "--json", expect=1).stdout)["tenants"]
    for name in names:
        (site.fleet / f"tenants/{name}.yaml").unlink()
    assert len({host for each in results for host in each["placement"].values()}) == hosts
    (refused,) = (each["error"] for each in results if not each["ok"])
    assert "54Gi of memory left, not 200Gi" in refused
    assert all(each["supplies"] for each in results)


def test_a_tenant_comes_up_on_an_existing_vnet(site):
    with site.editing() as fleet:
        fleet["sites"]["dc1"]["tenants"] = {"acme": {"network": {"zone": "tenants", "vnet": "acme"}}}
    assert_told(site, "privilege-missing", "SDN.Use on /sdn/zones/tenants/acme")
    site.sandbox.as_root(site.tenantry("site-setup", "acme").stdout)
    site.sandbox.as_root(
        "pvesh create /cluster/sdn/zones --zone tenants --type vlan --bridge vmbr0\n"
        "pvesh create /cluster/sdn/vnets --vnet acme --zone tenants --tag 7"
    )
    assert_told(site, "bridge-missing", "apply the SDN")
    site.sandbox.as_root("pvesh set /cluster/sdn")
    site.tenantry("up")
    assert site.vms("acme")["acme-cp-1"]["net0"].endswith(",bridge=acme,firewall=1")
    assert doctor(site) == site.findings("audit", expect=0) == []


def test_a_destroy_does_not_start_without_the_right_to_finish(site):
    site.admin("PUT", "/access/roles/TenantryRealm", privs="")
    with site.no_writes():
        assert "lacks Realm.AllocateUser" in site.tenantry("destroy", "acme", "--yes", expect=1).stderr
