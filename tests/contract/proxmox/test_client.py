"""The API client retries what may pass, gives up at once on what will not, and says what to do."""

import pytest

from tenantry.fleet.errors import InputError
from tenantry.sites.proxmox.api.client import ProxmoxError
from tests.support.proxmox_site import PASSWORD, SiteOptions

on_both_versions = pytest.mark.parametrize(
    "proxmox", [SiteOptions("8.4"), SiteOptions("9")], ids=str, indirect=True
)


def error_of(request, *arguments, **parameters):
    with pytest.raises(ProxmoxError) as raised:
        request(*arguments, **parameters)
    return raised.value


@pytest.mark.parametrize(
    ("status", "message"),
    [*((status, "gateway") for status in (502, 503, 504, 595, 596, 599)), (500, "got lock request timeout")],
)
def test_a_failure_that_may_pass_is_retried(proxmox, status, message):
    with proxmox.fault(request="GET /version", status=status, message=message, times=2):
        assert proxmox.client().get("/version")["release"] == "9.1"
    assert [each["status"] for each in proxmox.requests()] == [status, status, 200]


def test_retries_back_off_and_end_after_five_attempts(proxmox):
    with proxmox.fault(host="pve2"):
        assert error_of(proxmox.client().get, "/nodes/pve2/network").code == "host-offline"
    assert len(proxmox.requests()) == 5
    least = [0.25, 0.5, 1, 2]
    assert all(low <= pause <= low + 0.25 for low, pause in zip(least, proxmox.pauses, strict=True))


@pytest.mark.parametrize("status", [400, 403, 500, 501])
def test_any_other_failure_is_not_retried(proxmox, status):
    with proxmox.fault(request="GET /version", status=status):
        assert error_of(proxmox.client().get, "/version").status == status
    assert len(proxmox.requests()) == 1


@on_both_versions
def test_only_proxmoxs_own_word_counts_as_absence(proxmox):
    api = proxmox.client()
    assert api.find("/pools", poolid="tenantry/none") is None
    assert api.remove("/storage/none") is None
    for status, message in [(500, "disk error"), (403, "does not exist"), (595, "does not exist")]:
        with proxmox.fault(request="/pools", status=status, message=message):
            assert error_of(api.find, "/pools", poolid="tenantry/none").status == status
            assert error_of(api.remove, "/pools", poolid="tenantry/none").status == status


@on_both_versions
def test_a_403_names_the_missing_privilege(proxmox):
    error = error_of(proxmox.client().post, "/pools", poolid="other")
    assert error.code == "privilege-missing"
    assert "tenantry@pve!provisioner lacks Pool.Allocate on /pool/other, for POST /pools" in str(error)


@on_both_versions
def test_a_400_names_the_parameter(proxmox):
    proxmox.admin("POST", "/nodes/pve1/qemu", vmid=500)
    assert "vmid: VM 500 already exists" in str(error_of(proxmox.client().get, "/cluster/nextid", vmid=500))


def test_a_failed_task_is_an_error(proxmox):
    api = proxmox.client()
    proxmox.admin("POST", "/pools", poolid="tenantry/acme")
    with proxmox.fault(task="qmcreate", message="no space left on device"):
        task = api.post("/nodes/pve1/qemu", vmid=500, pool="tenantry/acme")
    assert (
        str(error_of(api.wait_for_task, task, "make a VM"))
        == "Proxmox failed to make a VM: no space left on device"
    )


def test_a_task_is_awaited_until_it_stops(proxmox):
    api = proxmox.client()
    proxmox.admin("POST", "/pools", poolid="tenantry/acme")
    with proxmox.fault(task="qmcreate", effect="delay", delay=0.1):
        api.wait_for_task(api.post("/nodes/pve1/qemu", vmid=500, pool="tenantry/acme"), "make a VM")
    assert "lock" not in proxmox.admin("GET", "/nodes/pve1/qemu/500/config")


@pytest.mark.parametrize("proxmox", [SiteOptions(password=True)], ids=str, indirect=True)
def test_a_password_is_sent_once_and_its_ticket_also_writes(proxmox):
    api = proxmox.client()
    api.post("/pools", poolid="tenantry/acme")
    assert api.find("/pools", poolid="tenantry/acme")
    assert [each["path"] for each in proxmox.requests()] == ["/access/ticket", "/pools", "/pools"]
    assert PASSWORD not in repr(api.login)


def test_a_refused_token_is_not_retried_and_not_shown(proxmox):
    proxmox.setenv(PROXMOX_VE_API_TOKEN="tenantry@pve!provisioner=not-the-secret")
    api = proxmox.client()
    error = error_of(api.get, "/version")
    assert (error.code, len(proxmox.requests())) == ("login-refused", 1)
    assert "not-the-secret" not in f"{error} {api.login!r}"


def test_a_malformed_token_is_bad_input(proxmox):
    proxmox.setenv(PROXMOX_VE_API_TOKEN="only-the-secret")
    with pytest.raises(InputError, match="must have the form USER@REALM!NAME=SECRET"):
        proxmox.client()


def test_a_netrc_file_does_not_replace_the_token(proxmox):
    (netrc := proxmox.root / "netrc").write_text("default login someone password other\n")
    proxmox.setenv(NETRC=str(netrc))
    proxmox.client().get("/version")
    assert [each["principal"] for each in proxmox.requests()] == ["tenantry@pve!provisioner"]
