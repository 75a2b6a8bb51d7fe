"""Which address a kubeconfig from `tenantry kubeconfig` dials, and for whom there is one."""

import base64
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import yaml

from tenantry.automation.cli import client_configs
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.sandbox.certificates import KeyPair
from tests.support import fleets
from tests.support.site import in_process

VIP = "https://127.64.1.2:6443"
NAMES = ["192.0.2.7", "K8s.example.com", "api.example.com"]
ACCESS = {"admins": ["ada"], "viewers": ["bob"], "oidc": {"issuer": "https://id.example", "clientId": "k8s"}}
CA = KeyPair.new_authority("acme")
PEMS = {"crt": CA.certificate, "key": CA.key}
SECRETS = ClusterSecrets(
    json.dumps(
        {"certs": {"k8s": {part: base64.b64encode(pem.encode()).decode() for part, pem in PEMS.items()}}}
    )
)
OPERATORS = SECRETS.kubeconfig("acme", VIP, "admin", [], datetime.now(UTC) + timedelta(days=1))


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    stored = SimpleNamespace(secrets=SECRETS, endpoint=VIP, admin_credential=lambda _: OPERATORS)
    monkeypatch.setattr(client_configs, "runner_for", lambda _: SimpleNamespace(stored=lambda _: stored))

    def kubeconfig(*options, names=NAMES):
        fleets.write(tmp_path, {"acme": {**fleets.ACME, "endpointNames": names, "access": ACCESS}})
        return in_process("kubeconfig", "--fleet", tmp_path, *options)

    return kubeconfig


def server_in(result):
    return yaml.safe_load(result.stdout)["clusters"][0]["cluster"]["server"]


@pytest.mark.parametrize("whose", ["--user=ada", "--user=bob", "--oidc"])
def test_a_persons_kubeconfig_dials_the_first_dns_name(kubeconfig, whose):
    result = kubeconfig(whose)
    assert server_in(result) == "https://k8s.example.com:6443"
    assert "k8s.example.com, which must lead to 127.64.1.2" in result.stderr
    assert server_in(kubeconfig(whose, "--endpoint=vip")) == VIP
    assert server_in(kubeconfig(whose, "--endpoint=192.0.2.7")) == "https://192.0.2.7:6443"
    assert server_in(kubeconfig(whose, names=["192.0.2.7"])) == VIP


def test_the_operators_needs_no_dns_unless_it_is_asked_to(kubeconfig):
    assert kubeconfig().stdout == OPERATORS
    by_name = kubeconfig("--endpoint=API.example.com").stdout
    assert by_name == OPERATORS.replace(VIP, "https://api.example.com:6443") != OPERATORS


def test_a_name_that_the_certificate_lacks_is_refused(kubeconfig):
    result = kubeconfig("--endpoint=k8s.example.org")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "is not in `endpointNames` of acme" in result.stderr and "k8s.example.com" in result.stderr


def test_only_admins_and_viewers_get_a_certificate(kubeconfig):
    result = kubeconfig("--user=eve")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "is not in `access.admins` or `access.viewers`" in result.stderr
