"""A site that is not as it should be is refused by name, before any write. The printed remedy works."""

import json
import socket

import pytest

from tenantry.automation.engine.planner import Planner
from tenantry.fleet.errors import TenantryError
from tenantry.sandbox.certificates import KeyPair
from tenantry.sites.plans import PlanContext
from tenantry.sites.proxmox.plan import access
from tests.support.proxmox_site import SiteOptions, failures_by_code, serving
from tests.support.site import commands_in, failed, findings_in

RIGHTS = access.provisioner_rights(["/sdn/zones/localnetwork/vmbr0"])
PRIVILEGES = list(dict.fromkeys((each.role, name) for each in RIGHTS for name in access.ROLES[each.role]))
SITES = [SiteOptions("8.4"), SiteOptions("9", hosts=1, password=True, flat_lan=True)]


@pytest.fixture(scope="module", params=SITES, ids=str)
def saved_site(request, server_thread, tmp_path_factory):
    root = tmp_path_factory.mktemp("preflight")
    with pytest.MonkeyPatch.context() as patch, serving(server_thread, root, request.param, patch) as site:
        site.write_tenant("acme", id=1)
        return site.save()


@pytest.fixture
def site_over_tls(server_thread, saved_site, tmp_path, monkeypatch, no_pulumi):
    with serving(server_thread, tmp_path, saved_site, monkeypatch) as site:
        yield site


@pytest.fixture
def site(site_over_tls):
    """Has a file for acme, which is not on the site yet."""
    site_over_tls.read_without_http()
    return site_over_tls


def doctor(site, **env):
    with site.no_writes():
        result = site.tenantry("doctor", "--json", expect=None, env=env)
    found = findings_in(result.stdout)
    assert result.exit_code == bool(failed(found))
    return found


def refusal(site, **env):
    with site.no_writes():
        return site.tenantry("up", expect=1, env=env).stderr


def assert_named_and_mended(site, *words):
    """Asks the site's kind, as `doctor` and `up` do, since the commands would take twice as long."""
    said = failures_by_code(site.diagnose("acme").findings)["privilege-missing"]
    with site.no_writes(), pytest.raises(TenantryError) as refused:
        site.plan("acme")
    assert all(word in said and word in str(refused.value) for word in words)
    assert commands_in(said) == commands_in(str(refused.value))
    site.as_root(commands_in(said))
    assert failures_by_code(site.diagnose("acme").findings) == {}


def assert_told(site, code, words, **env):
    found = failed(doctor(site, **env))
    assert words in found[code]
    assert words in refusal(site, **env)
    return found


def test_a_sound_site_passes_and_what_cannot_be_checked_is_marked(site_over_tls):
    assert [(verdict, code) for verdict, code, _ in doctor(site_over_tls)] == [("unverified", "not-checked")]


@pytest.mark.parametrize(("role", "privilege"), PRIVILEGES)
def test_any_one_privilege_that_is_taken_away_is_named(site, role, privilege):
    site.admin("PUT", f"/access/roles/{role}", privs=",".join({*access.ROLES[role]} - {privilege}))
    path = next(right.path for right in RIGHTS if right.role == role)
    assert_named_and_mended(site, f"lacks {privilege} on {path}")
    assert site.admin("GET", f"/access/roles/{role}").keys() == {*access.ROLES[role]}


@pytest.mark.parametrize("right", RIGHTS, ids=lambda right: right.path)
def test_any_one_acl_that_is_taken_away_is_named(site, right):
    site.admin(
        "PUT", "/access/acl", path=right.path, roles=right.role, groups=access.PROVISIONER_GROUP, delete=1
    )
    assert_named_and_mended(site, f"{access.ROLES[right.role][-1]} on {right.path}")


@pytest.mark.parametrize(
    ("path", "role"),
    [("/storage/local-lvm", "NoAccess"), ("/nodes/pve1", "PVEAuditor"), ("/pool/tenantry/acme", "NoAccess")],
)
def test_a_right_that_a_deeper_acl_overrides_is_named(site, path, role):
    site.admin("PUT", "/access/acl", path=path, roles=role, users=site.user)
    assert_named_and_mended(site, f" on {path}.")


def test_the_commands_name_a_role_that_was_deleted_and_print_the_same_remedy(site):
    site.admin("DELETE", "/access/roles/TenantryRealm")
    said = assert_told(site, "privilege-missing", "lacks Realm.AllocateUser")["privilege-missing"]
    assert "pveum role add TenantryRealm" in said
    assert commands_in(said) == commands_in(refusal(site))
    site.as_root(commands_in(said))
    assert failed(doctor(site)) == {}


def test_without_a_right_to_read_nothing_is_reported_missing(site):
    site.admin("PUT", "/access/roles/TenantryStorage", privs="Datastore.AllocateTemplate")
    assert {code for _, code, _ in doctor(site)} == {"privilege-missing", "not-checked"}


def test_the_ways_of_not_getting_in_are_told_apart(site_over_tls, monkeypatch):
    site = site_over_tls
    wrong = {"PROXMOX_VE_PASSWORD": "wrong one", "PROXMOX_VE_API_TOKEN": "tenantry@pve!provisioner=wrong"}
    assert len(assert_told(site, "login-refused", f"refused the login of {site.user}", **wrong)) == 1

    site.configure(endpoint=site.endpoint.replace(":8006", ":8007"))
    assert len(assert_told(site, "connection-refused", "usually 8006")) == 1

    def no_such_name(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    site.configure(endpoint="https://pve.example.com:8006")
    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert len(assert_told(site, "name-not-resolved", "this machine's DNS", no_proxy="*", NO_PROXY="*")) == 1


def test_an_untrusted_certificate_is_refused_unless_the_fleet_says_insecure(site_over_tls):
    site = site_over_tls
    (other := site.root / "other-ca.pem").write_text(KeyPair.new_authority("Another CA").certificate)
    site.setenv(SSL_CERT_FILE=str(other))
    site.configure(caFile=None)
    found = assert_told(site, "certificate-not-trusted", "set the site's `caFile`")
    assert found.keys() == {"certificate-not-trusted"}
    assert "is not trusted" in found["certificate-not-trusted"]
    assert site.requests() == []
    site.configure(insecure=True)
    with pytest.warns(match="Unverified HTTPS request"):
        assert ("warning", "certificate-not-trusted") in [
            each[:2] for each in site.findings("doctor", expect=0)
        ]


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
def test_what_the_hosts_lack_is_named(site, changes, code, words):
    roles = "TenantryNetwork,TenantryBridges"
    site.admin("PUT", "/access/acl", path=access.BRIDGES.path, roles=roles, users=site.user)
    site.configure(**changes)
    assert assert_told(site, code, words).keys() == {code, "no-host-fits"}


def test_a_misspelt_bridge_is_not_taken_for_a_right_to_grant(site):
    site.configure(network={"bridge": "vmbrO"})
    assert assert_told(site, "bridge-missing", "did you mean 'vmbr").keys() == {"bridge-missing"}


def test_a_host_that_is_offline_and_a_lost_quorum_are_named(site):
    with site.fault(host="pve1"):
        found = failed(doctor(site))
        assert "pve1: it is offline" in found["host-offline"]
        if site.options.hosts > 1:
            assert found.keys() == {"host-offline"}
            with site.fault(host="pve2"):
                assert_told(site, "no-quorum", "bring back pve1, pve2")


@pytest.mark.parametrize(
    ("vmid", "words"), [(101003, "is taken"), (101010, "is taken"), (101999, "must stay unused")]
)
def test_a_strangers_vm_on_one_of_the_tenants_ids_is_never_touched(site, vmid, words):
    site.write_tenant("acme", id=1, pools={"general": {"count": 1}})
    site.admin("POST", "/nodes/pve1/qemu", vmid=vmid, name="stranger")
    assert assert_told(site, "vmid-taken", f"VMID {vmid} {words}").keys() == {"vmid-taken"}


def test_an_address_at_which_talos_answers_already_is_named(site):
    with socket.create_server((site.address(1, 3), 50000)):
        site.tenantry("validate")
        assert_told(site, "address-taken", f"{site.address(1, 3)} is meant for acme-cp-1")


def test_a_403_that_the_checks_did_not_foresee_is_named_and_not_retried(site):
    with site.fault(
        request="GET /storage$", status=403, message="Permission check failed (/storage, Sys.Audit)"
    ):
        assert "lacks Sys.Audit on /storage, for GET /storage" in refusal(site)
    # Once by the bulk read, and once by the checks.
    assert [each["status"] for each in site.requests()].count(403) == 2


def test_tenants_previewed_together_share_no_memory(site):
    planner, hosts = Planner(), []

    def preview(number):
        site.write_tenant(f"big{number}", id=number, controlPlane={"memory": "200Gi"})
        with planner.reserving_capacity_for(
            site.tenant(f"big{number}"), PlanContext(), to_write=False
        ) as plan:
            return plan

    with site.no_writes():
        for number in range(site.options.hosts):
            hosts += preview(2 + number).new_machines.values()
        with pytest.raises(TenantryError, match="54Gi of memory left, not 200Gi"):
            preview(9)
    assert sorted(hosts) == site.datacenter.hosts


def test_a_refused_preview_still_lists_what_the_operator_must_supply(site):
    site.write_tenant("acme", id=1, controlPlane={"memory": "300Gi"})
    with site.no_writes():
        (result,) = json.loads(site.tenantry("preview", "--json", expect=1).stdout)["tenants"]
    assert "of memory left, not 300Gi" in result["error"]
    assert result["supplies"]


def test_an_existing_vnet_needs_its_right_and_must_be_applied(site):
    site.configure(tenants={"acme": {"network": {"zone": "tenants", "vnet": "acme"}}})
    assert_told(site, "privilege-missing", "SDN.Use on /sdn/zones/tenants/acme")
    site.as_root(site.tenantry("site-setup", "acme").stdout)
    site.as_root(
        "pvesh create /cluster/sdn/zones --zone tenants --type vlan --bridge vmbr0\n"
        "pvesh create /cluster/sdn/vnets --vnet acme --zone tenants --tag 7"
    )
    assert_told(site, "bridge-missing", "apply the SDN")
    site.as_root("pvesh set /cluster/sdn")
    site.create_tenant("acme", id=1)
    assert site.vms("acme")["acme-cp-1"]["net0"].endswith(",bridge=acme,firewall=1")
    assert {each.severity for each in [*site.diagnose("acme").findings, *site.audit("acme").findings]} == {
        "ok"
    }


def test_a_missing_dataset_is_refused_with_the_command_that_makes_it(site):
    site.enable_controllers()
    site.configure(volumes={"type": "zfspool", "pool": "tank/tenants/{tenant}"})
    refused = refusal(site)
    with site.no_writes():
        listed = site.tenantry("preview", expect=1).stdout
    assert "ZFS dataset tank/tenants/acme does not exist on pve1" in refused
    assert commands_in(refused) == commands_in(listed) == "zfs create -p -o quota=500G tank/tenants/acme"
    site.as_root(site.tenantry("site-setup", "acme").stdout)
    assert site.plan("acme").is_new


def test_a_destroy_does_not_start_without_the_right_to_finish(site):
    site.admin("PUT", "/access/roles/TenantryRealm", privs="")
    with site.no_writes():
        assert "lacks Realm.AllocateUser" in site.tenantry("destroy", "acme", "--yes", expect=1).stderr


def test_ci_is_refused_a_local_state(site):
    in_ci = {"CI": "true", "PULUMI_BACKEND_URL": None}
    assert "Set `state.backend`" in site.tenantry("up", env=in_ci, expect=2).stderr
    assert site.requests() == []
