"""The log lines are in the forms of Go's net and crypto/x509 packages."""

import base64
import gzip
import json

import pytest

from tenantry.fleet import secret_scanning
from tenantry.fleet.health.diagnosis import TalosState, diagnose_absent_node
from tenantry.fleet.health.readiness import ExpectedNode
from tenantry.sites import kind_of
from tenantry.sites.proxmox.diagnose.permission_errors import missing_privilege
from tests.support import fleets

GET = 'Get "https://pve.example.com:8006/api2/json/version": '
SECRET = "0f8fad5b-d9cb-469f-a165-70867728950e"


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
        ('Get "https://127.64.1.2:6443/api/v1/nodes": dial tcp 127.64.1.2:6443: i/o timeout', "no-answer"),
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


def encoded(raw):
    return base64.b64encode(raw if isinstance(raw, bytes) else raw.encode()).decode()


@pytest.mark.parametrize(
    "data",
    [
        {"a": f"Authorization: PVEAPIToken=me@pve!ci={SECRET}"},
        {"token_secret": encoded(SECRET)},
        {"config.yaml": encoded(f'clusters:\n- token_id: "me@pve!ci"\n  token_secret: "{SECRET}"')},
        {
            "release": encoded(
                encoded(gzip.compress(json.dumps({"values": {"tokenSecret": SECRET}}).encode()))
            )
        },
        {"cookie": "PVE:root@pam:65A1B2C3::c2ln"},
        {"password": encoded("pa$$ w0rd")},
    ],
)
def test_a_credential_is_found_however_it_is_wrapped(data):
    assert next(
        secret_scanning.find_hypervisor_credentials({"data": data}, {"pa$$ w0rd": "the password"}), None
    )


def test_other_secrets_and_a_huge_archive_are_passed_over():
    data = {
        "uid": SECRET,
        "token-secret": encoded("abcdef0123456789"),
        "zeros": encoded(gzip.compress(b" " * 2**26)),
    }
    assert (
        list(
            secret_scanning.find_hypervisor_credentials(
                data, {"admin": "a short password", "x" * 9: "another"}
            )
        )
        == []
    )


@pytest.mark.parametrize(("is_known", "symptom"), [(True, "has not joined"), (False, "is not Ready")])
def test_a_node_is_said_not_to_have_joined_only_if_kubernetes_could_be_asked(is_known, symptom):
    expected = ExpectedNode("acme-general-1", "192.0.2.10", True)
    finding = diagnose_absent_node(
        expected, None, TalosState(unreachable_reason="it does not answer"), is_known=is_known
    )
    assert finding.code == "node-unreachable"
    assert finding.message.startswith(f"Node acme-general-1 {symptom}: it does not answer")
