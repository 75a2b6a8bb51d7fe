"""Secrets reach a node, a chart, manifests and a chart repository, change there, and show nowhere else."""

import base64
import json
import re
import secrets

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tenantry.fleet.encoded_secrets import without_values
from tenantry.toolchain import conda, pins
from tests.support import private_charts, sops_files
from tests.support.forge import commit, git
from tests.support.site import REPOSITORY, manifest, run

pytestmark = pytest.mark.long

FLUX = yaml.safe_load(
    re.search(
        r"(?s)# stacks/tenants/acme.yaml, for Flux\n(.*?)```", (REPOSITORY / "docs/secrets.md").read_text()
    )[1]
)["addOns"]
POD = {
    "metadata": {"labels": {"app": "app"}},
    "spec": {
        "containers": [
            {"name": "app", "image": "example.com/app", "envFrom": [{"secretRef": {"name": "db"}}]}
        ]
    },
}
APP = [
    {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "db"},
        "stringData": {"A": {"$secret": "db"}},
    },
    manifest("Deployment", "app", {"selector": {"matchLabels": {"app": "app"}}, "template": POD}, "apps/v1"),
]
HELLO = {
    "repository": "sandbox",
    "chart": "hello",
    "version": "1.0.0",
    "values": {"greeting": {"$secret": "db"}},
}
ACME = {
    "id": 1,
    "ccm": False,
    "registries": {"harbor.example.com": {"username": "puller", "password": {"$secret": "harbor"}}},
    "addOns": {**FLUX, "app": {"manifests": APP}, "hello": HELLO},
}


class Planted:
    """The tenant's secrets as they are now, and every value that one of them has had."""

    def __init__(self, site):
        self._site, self._key, self.ever = site, sops_files.AgeKey.new(), []
        deploy_key = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
        self.deploy_key, self.charts = deploy_key.decode(), secrets.token_hex()
        self.ever += [self.deploy_key, self.charts, self._key.text.split()[-1]]
        site.env |= {sops_files.KEY_VARIABLE: self._key.text, "CHARTS_PASSWORD": self.charts}
        self.change()

    def change(self):
        self.harbor, self.db = secrets.token_hex(), f'{secrets.token_hex()} "{{{{ é }}}}": \\'
        self.ever += [self.harbor, self.db, self.db[:32]]
        self._site.env["HARBOR_PASSWORD"] = self.harbor
        content = {"tenant": "acme", "db": self.db, "flux-deploy-key": self.deploy_key}
        sops_files.write(self._site.fleet, "acme", self._key.encrypt(content))


def flux_objects():
    flux = conda.programs("flux", pins.FLUX_TEST_PACKAGES, print) / "flux"
    exported = run(flux, "install", "--export", "--components=source-controller,kustomize-controller").stdout
    return "\n---\n".join(each for each in exported.split("\n---\n") if "\nkind: Namespace\n" not in each)


@pytest.mark.minutes(5)
def test_secrets_are_delivered_and_changed_and_show_nowhere(site):
    planted = Planted(site)
    chart = "flux2", FLUX["flux"]["version"], flux_objects()
    with private_charts.serving(f"puller:{planted.charts}", *chart) as url:
        with site.editing() as fleet:
            fleet |= sops_files.SETTINGS
            fleet["secrets"] = {
                "harbor": {"env": "HARBOR_PASSWORD", "tenants": ["acme"]},
                "charts": {"env": "CHARTS_PASSWORD", "tenants": "all"},
            }
            login = {"username": "puller", "password": {"$secret": "charts"}}
            fleet["chartRepositories"]["fluxcd"] = {"url": url, **login}
        write(site, ACME)
        site.tenantry("up", "acme")
        first = delivered(site, planted)
        assert site.changes("preview", "acme", "--refresh") == []
        a_pull_request_needs_no_secret(site)
        a_changed_secret_is_named_and_applied(site, planted, first)
        a_rebuilt_state_has_them_too(site)
    state = [each.read_text() for each in (site.root / "run/state").rglob("*.json*") if each.is_file()]
    assert state
    for text in (*site.transcript, *state):
        assert without_values(planted.ever, text) == text


def write(site, fields):
    """Keeps the add-ons in their order."""
    text = yaml.safe_dump(json.loads(json.dumps({"site": "dc1", **fields})), sort_keys=False)
    (site.fleet / "tenants/acme.yaml").write_text(text)


def delivered(site, planted):
    """Checks that each secret has arrived, and returns the template of the app's pods."""
    cluster = site.cluster("acme")

    def secret(namespace, name, key):
        return base64.b64decode(cluster.get("secret", name, "-n", namespace)["data"][key]).decode()

    assert (
        planted.harbor
        in site.talosctl("acme", site.address(1, 3), "get", "machineconfig", "-o", "yaml").stdout
    )
    assert secret("app", "db", "A") == planted.db
    assert cluster.get("configmap", "hello", "-n", "hello")["data"]["greeting"] == planted.db
    source = cluster.get("gitrepository", "cluster", "-n", "flux-system")
    assert secret("flux-system", source["spec"]["secretRef"]["name"], "identity") == planted.deploy_key
    return cluster.get("deployment", "app", "-n", "app")["spec"]["template"]


def a_pull_request_needs_no_secret(site):
    (site.root / ".gitignore").write_text("run/\n*config\nkubectl/\n")
    commit(site.root)
    edited = HELLO | {"values": {"greeting": {"$secret": "harbor"}}}
    write(site, ACME | {"addOns": ACME["addOns"] | {"hello": edited}})
    without = dict.fromkeys([sops_files.KEY_VARIABLE, "HARBOR_PASSWORD", "CHARTS_PASSWORD"], "")
    (tenant,) = json.loads(site.tenantry("preview", "--base=main", "--json", env=without).stdout)["tenants"]
    assert [(each["action"], each["name"]) for each in tenant["changes"]] == [("update", "hello")]
    git(site.root, "restore", ".")


def a_changed_secret_is_named_and_applied(site, planted, first):
    planted.change()
    (tenant,) = json.loads(site.tenantry("preview", "acme", "--json").stdout)["tenants"]
    assert {each["text"] for each in tenant["effects"]} == {
        "the secret db has another value",
        "the secret harbor has another value",
        "reconfigured without a reboot: acme-cp-1",
        "pods' images are pulled with the former registry logins until it is rebooted: acme-cp-1",
    }
    assert {each["name"] for each in tenant["changes"] if each["kind"] == "Release"} == {"app", "hello"}
    site.tenantry("up", "acme")
    assert delivered(site, planted) != first


def a_rebuilt_state_has_them_too(site):
    site.tenantry("backup", "acme")
    for path in (site.root / "run/state/.pulumi/stacks/tenantry").glob("acme.json*"):
        path.rename(site.root / "run/state" / path.name)
    site.tenantry("recover", "acme")
    assert site.changes("preview", "acme") == []
