"""The kubeconfigs with which Tenantry and the controllers reach the host cluster."""

import base64
import json

import pytest

from tenantry.clients.kubernetes.kubeconfig import current_context
from tenantry.fleet.errors import InputError
from tenantry.sites.kubevirt.api.client import site_kubeconfig
from tenantry.sites.kubevirt.components.controllers import controller_kubeconfig
from tests.support import kubevirt_fleets as kubevirt


def encoded(text):
    return base64.b64encode(text.encode()).decode()


PROVISIONERS = json.dumps(
    {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [
            {
                "name": "it",
                "cluster": {
                    "server": kubevirt.EMPTY.server,
                    "certificate-authority-data": encoded("the proxy's CA"),
                },
            }
        ],
        "users": [{"name": "it", "user": {"token": "the provisioner's token"}}],
    }
)


@pytest.mark.parametrize(
    ("site", "server", "authorities"),
    [
        ({}, kubevirt.EMPTY.server, b"the proxy's CA"),
        ({"endpoint": "https://127.70.0.2:6443"}, "https://127.70.0.2:6443", b"the proxy's CA\nthe API's CA"),
    ],
)
def test_a_controller_gets_its_own_token_and_trusts_the_server_that_it_dials(
    tmp_path, site, server, authorities
):
    secret = {"token": encoded("its own"), "ca.crt": encoded("the API's CA")}
    login = current_context(
        controller_kubeconfig(kubevirt.plan(kubevirt.tenant(tmp_path, site)), PROVISIONERS, secret)
    )
    assert (login.cluster.url, login.cluster.authorities(), login.user.secrets) == (
        server,
        authorities,
        {"its own"},
    )


def test_the_sites_token_is_known_as_a_secret_in_its_file_and_a_relative_path_is_refused(
    tmp_path, monkeypatch
):
    site = kubevirt.tenant(tmp_path).site
    (path := tmp_path / "host.kubeconfig").write_text(PROVISIONERS)
    monkeypatch.chdir(tmp_path)

    monkeypatch.setenv("KUBEVIRT_KUBECONFIG", str(path))
    assert [*kubevirt.KIND.credentials(site).secrets_in_files()] == ["the provisioner's token"]
    monkeypatch.setenv("KUBEVIRT_KUBECONFIG", path.name)
    with pytest.raises(InputError, match="absolute path"):
        site_kubeconfig(site.kubeconfig)
