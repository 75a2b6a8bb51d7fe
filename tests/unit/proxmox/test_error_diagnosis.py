"""Reading Proxmox's errors and controllers' logs, whose lines have the forms of Go's net and crypto/x509."""

import pytest

from tenantry.sites import kind_of
from tenantry.sites.proxmox.diagnose import plugin_errors
from tenantry.sites.proxmox.diagnose.permission_errors import missing_privilege
from tests.support import fleets

GET = 'Get "https://pve.example.com:8006/api2/json/version": '


@pytest.mark.parametrize(
    ("line", "code"),
    [
        (GET + "dial tcp: lookup pve.example.com on 10.96.0.10:53: no such host", "name-not-resolved"),
        (
            GET + "dial tcp: lookup pve.example.com: read udp 10.244.0.5:1->10.96.0.10:53: i/o timeout",
            "name-not-resolved",
        ),
        (GET + "dial tcp 192.0.2.1:8006: connect: connection refused", "connection-refused"),
        (GET + "dial tcp 192.0.2.1:8006: i/o timeout", "no-answer"),
        (
            GET + "tls: failed to verify certificate: x509: certificate signed by unknown authority",
            "certificate-not-trusted",
        ),
        ("error syncing 'acme-cp-1': not authorized to access endpoint", "login-refused"),
        ('"Failed to get HA group for the node" err="not authorized to access endpoint"', "controller-log"),
        ("error syncing 'x509: no such host': node not found", "controller-log"),
    ],
)
def test_a_controllers_log_tells_its_troubles_apart(tmp_path, line, code):
    acme = fleets.tenant(tmp_path, {"endpoint": "https://pve.example.com:8006"})
    controllers = kind_of(acme.site).controllers(acme)
    assert controllers.judge_log(controllers.workloads[0], ["started", line]).code == code


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Permission check failed (/vms/100, VM.Audit)", "VM.Audit on /vms/100"),
        (
            "Permission check failed (/storage/a, Datastore.Audit|Datastore.AllocateSpace)",
            "Datastore.Audit or Datastore.AllocateSpace on /storage/a",
        ),
        ("Permission check failed\nPOST /nodes/pve1/qemu", "VM.Allocate on /pool/tenantry/acme"),
        ("Permission check failed\nGET /nodes/pve1/query-url-metadata", "Sys.AccessNetwork on /nodes"),
        ("Forbidden\nGET /version", None),
    ],
)
def test_a_403_gets_its_privilege_and_path_even_if_proxmox_gives_none(text, named):
    assert missing_privilege(text, "acme") == named


def test_a_slow_factory_is_not_taken_for_a_host_that_is_offline():
    slow = "Image talos: error retrieving URL metadata for X: received an HTTP 596 response"
    offline = "VM acme-cp-1: received an HTTP 595 response"
    (building,) = plugin_errors.remedies(slow)
    assert "may still be building" in building
    assert plugin_errors.remedies(f"{slow}\n{offline}") == [building, *plugin_errors.remedies(offline)]
