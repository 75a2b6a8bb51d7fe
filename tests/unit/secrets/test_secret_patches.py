"""Secrets in machine configs, with the real talosctl."""

from dataclasses import replace

import pytest
import yaml
from pydantic import SecretStr

from tenantry.clients.talos.config import Generator, new_secrets
from tenantry.clients.talos.patch_validation import validate_patches
from tenantry.fleet.errors import FileError
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.provider.talos.forecast import effects
from tests.support import fleets

pytestmark = pytest.mark.usefixtures("programs")

SECRET = {"$secret": "a"}
GRANT = {"secrets": {"a": {"env": "A", "tenants": "all"}}}
LOGIN = {"registries": {"a.example": {"username": "puller", "password": SECRET}}}
IN_A_NUMBER = {"machine": {"features": {"kubePrism": {"port": SECRET}}}}


def spec_of(tenant):
    cluster = fleets.plan(tenant).cluster
    return NodeSpec.of(cluster, cluster.machines[0])


def test_any_text_reaches_the_config_as_it_is(tmp_path):
    value = "a: b\n# {{ $(c) }} é😀 \\ \"' \x7f\x85\u2028\t 007\n"
    spec = spec_of(fleets.tenant(tmp_path, top=GRANT, **LOGIN)).with_revisions({"a": 2})
    config = Generator(
        new_secrets("v1.12"), "acme", "https://127.0.0.1:6443", "v1.12", "1.34.3"
    ).machine_config(
        "a", spec.with_secrets({"a": SecretStr(value)}).patches, control_plane=True, platform=spec.platform
    )
    (login,) = (each for each in yaml.safe_load_all(config) if each.get("kind") == "RegistryAuthConfig")
    assert login["password"] == value


@pytest.mark.parametrize(
    ("fields", "lines"),
    [
        (
            LOGIN,
            [
                "reconfigured without a reboot",
                "pods' images are pulled with the former registry logins until it is rebooted",
            ],
        ),
        (
            {"patches": [{"machine": {"env": {"A": SECRET}}}]},
            [
                "rebooted one at a time, for its config",
                "the cluster has no API while its one control-plane node reboots",
            ],
        ),
    ],
)
def test_the_preview_says_what_a_changed_secret_does_to_a_node(tmp_path, fields, lines):
    spec = spec_of(fleets.tenant(tmp_path, top=GRANT, **fields))
    assert spec.with_revisions({"another": 1}) == spec
    found = effects({"n": spec}, {"n": spec.with_revisions({"a": 1})})
    assert [each.text for each in found] == [f"{each}: n" for each in lines]


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (
            IN_A_NUMBER,
            "or the value of the secret a. With a stand-in for each secret, Talos says: .*into int",
        ),
        ({"machine": {"enf": {"A": SECRET}}}, r"Talos says: .*enf:.*\[secret\]"),
        (
            {"apiVersion": "v1alpha1", "kind": "WireguardConfig", "name": "wg0", "privateKey": SECRET},
            "Talos refuses the value of the secret a here",
        ),
    ],
)
def test_a_refusal_quotes_no_part_of_a_secret(tmp_path, monkeypatch, patch, message):
    monkeypatch.setenv("A", "hunter2-hunter2")
    with pytest.raises(FileError, match=rf"acme\.yaml:\d+: patches\[0\]: .*{message}") as caught:
        validate_patches(fleets.plan(fleets.tenant(tmp_path, top=GRANT, patches=[patch])).cluster)
    assert "hunter" not in str(caught.value)


def test_a_secret_in_an_environment_must_hold_its_variables_name(tmp_path, monkeypatch):
    patch = {"apiVersion": "v1alpha1", "kind": "ExtensionServiceConfig", "name": "a", "environment": [SECRET]}
    cluster = fleets.plan(fleets.tenant(tmp_path, top=GRANT, patches=[patch])).cluster
    monkeypatch.setenv("A", "aHVudGVyMg==")
    with pytest.raises(FileError, match=r"environment\[0\]: the secret a is the whole entry"):
        validate_patches(cluster)
    monkeypatch.setenv("A", "TS_AUTHKEY=hunter2")
    assert validate_patches(cluster) == []


def test_a_pull_requests_patch_is_not_refused_for_lack_of_its_secret(tmp_path):
    tenant = replace(fleets.tenant(tmp_path, top=GRANT, patches=[IN_A_NUMBER]), is_unreviewed=True)
    (warning,) = validate_patches(fleets.plan(tenant).cluster)
    assert "cannot be checked without its secrets" in warning.message
