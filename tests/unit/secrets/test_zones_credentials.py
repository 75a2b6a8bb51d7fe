"""A DNS zone's credential stays with the operator."""

import pytest

from tenantry.automation.cli.commands.audit import _credential_search
from tenantry.automation.redaction import Redactor
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets

TOKEN = "planted-token-of-the-zone"


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    monkeypatch.setenv("DNS_TOKEN", TOKEN)
    zone = {"kind": "cloudflare", "endpoint": "https://127.0.0.1:1", "token": {"env": "DNS_TOKEN"}}
    return load_fleet(fleets.write(tmp_path, dnsZones={"k8s.example.com": zone}))


def test_audit_looks_for_it_in_the_tenants_clusters(fleet):
    assert _credential_search(fleet, []).site_secrets == {TOKEN: "the credential of zone k8s.example.com"}


def test_it_is_redacted(fleet):
    assert Redactor(fleet)(f"sent {TOKEN}") == "sent [secret]"
