"""The real kubectl and talosctl read each login."""

from datetime import UTC, datetime, timedelta

import pytest

from tenantry.clients.talos.config import new_secrets
from tests.support.site import run

pytestmark = pytest.mark.parametrize("name", ["acme", "y", "n", "on", "null"])

TOMORROW = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture(scope="module")
def secrets(programs):
    return new_secrets("v1.12")


def test_a_tenants_name_stays_text_in_its_kubeconfig(secrets, name, tmp_path):
    (tmp_path / "login").write_text(secrets.kubeconfig(name, "https://127.0.0.1:1", "admin", [], TOMORROW))
    listed = run("kubectl", "config", "get-clusters", "--kubeconfig", tmp_path / "login")
    assert listed.stdout.split() == ["NAME", name]


def test_a_tenants_name_stays_text_in_its_talosconfig(secrets, name, tmp_path):
    (tmp_path / "login").write_text(secrets.talosconfig(name, ["127.0.0.1"], TOMORROW))
    listed = run("talosctl", "config", "contexts", "--talosconfig", tmp_path / "login")
    assert listed.stdout.splitlines()[1].split()[:2] == ["*", name]
