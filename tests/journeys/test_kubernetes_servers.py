"""What only the real Kubernetes servers can judge: their flags, a change of binaries, and an OIDC login."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import gitea, kubelogin
from tests.support.site import eventually, manifest

pytestmark = pytest.mark.long

# Kubernetes 1.34 removed this gate, and its servers refuse a gate that they do not know.
REMOVED_GATE = "PodDisruptionConditions"


def write_tenant(site, **fields):
    site.write_tenant("acme", id=1, ccm=False, csi=False, **fields)


def api_server_flags(flags):
    return [{"cluster": {"apiServer": {"extraArgs": flags}}}]


def serving_version(cluster):
    return json.loads(cluster.kubectl("get", "--raw=/version").stdout)["gitVersion"]


@pytest.mark.minutes(4)
def test_an_upgrade_changes_binaries_and_one_that_a_flag_stops_is_reverted(site):
    gate = api_server_flags({"feature-gates": f"{REMOVED_GATE}=true"})
    write_tenant(site, kubernetes="1.33.4", patches=gate)
    site.tenantry("up")
    acme = site.cluster("acme")
    acme.apply({**manifest("ConfigMap", "kept", None), "data": {"since": "1.33"}})
    assert serving_version(acme) == "v1.33.4"

    write_tenant(site, kubernetes="1.34.3", patches=gate)
    failure = site.tenantry("up", "--timeout=40s", expect=1).stderr
    assert f"unrecognized feature gate: {REMOVED_GATE}" in failure

    write_tenant(site, kubernetes="1.33.4", patches=gate)
    site.tenantry("up")
    assert serving_version(acme) == "v1.33.4"

    write_tenant(site, kubernetes="1.34.3")
    site.tenantry("up")
    assert serving_version(acme) == "v1.34.3"
    assert acme.get("configmap", "kept")["data"] == {"since": "1.33"}


@pytest.mark.minutes(2)
def test_a_team_signs_in_with_the_oidc_kubeconfig(site, tmp_path):
    with gitea.serving(tmp_path, oidc=True) as provider:
        for user in ("admin", "member", "outsider"):
            provider.add_user(f"the-{user}")
        # Gitea gives a user's organisations as groups, and their teams as ORGANISATION:TEAM.
        provider.ask("POST", "/orgs", "the-member", username="platform")
        provider.ask("POST", "/orgs", "the-outsider", username="system")
        team = provider.ask(
            "POST", "/orgs/system/teams", name="masters", permission="read", units=["repo.code"]
        )
        provider.ask("PUT", f"/teams/{team['id']}/members/the-outsider")
        client = provider.ask(
            "POST",
            "/user/applications/oauth2",
            name="acme",
            redirect_uris=kubelogin.REDIRECT_URIS,
            confidential_client=False,
        )
        access = {
            "admins": ["the-admin@example.com", {"group": "platform"}],
            "oidc": {"issuer": provider.url, "clientId": client["client_id"]},
        }
        write_tenant(site, access=access, controlPlane={"patches": trusting(provider.ca_file)})
        site.tenantry("up")
        site.tenantry("kubeconfig", "--oidc", f"--out={tmp_path / 'oidc'}")
        kubectl = Path(shutil.which("kubectl", path=site.env["PATH"]))
        admin, member, outsider = (
            kubelogin.Workstation(
                f"the-{user}", tmp_path / user, kubectl, tmp_path / "oidc", provider.ca_file
            )
            for user in ("admin", "member", "outsider")
        )

        # An API server first asks for the provider's keys some seconds after it starts.
        eventually(lambda: "oidc:the-admin@example.com" in admin.kubectl("auth", "whoami"), seconds=60)
        assert "acme-cp-1" in admin.kubectl("get", "nodes")
        assert "acme-cp-1" in member.kubectl("get", "nodes")
        assert "oidc:system:masters" in outsider.kubectl("auth", "whoami")
        assert 'User "oidc:the-outsider@example.com" cannot list' in outsider.kubectl("get", "nodes")


def trusting(ca_file):
    """The patch that docs/inside.md gives for a provider with a private CA."""
    file = {"path": "/var/oidc/ca.crt", "op": "create", "permissions": 0o444, "content": ca_file.read_text()}
    volume = {"hostPath": "/var/oidc", "mountPath": "/oidc", "readonly": True}
    server = {"extraArgs": {"oidc-ca-file": "/oidc/ca.crt"}, "extraVolumes": [volume]}
    return [{"machine": {"files": [file]}, "cluster": {"apiServer": server}}]
