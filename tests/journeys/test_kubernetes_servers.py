"""What only the real Kubernetes servers can judge: their flags, a change of binaries, and an OIDC login."""

import shutil
from pathlib import Path

import pytest

from tests.support import gitea, kubelogin
from tests.support.site import eventually

pytestmark = pytest.mark.long


def write_tenant(site, **fields):
    site.write_tenant("acme", id=1, ccm=False, csi=False, **fields)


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
