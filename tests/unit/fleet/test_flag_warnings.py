"""Talos accepts some flags with which a server then does not run, so the files get a warning."""

import pytest

from tenantry.fleet.loading.file_warnings import find_warnings
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets

OIDC = {"access": {"oidc": {"issuer": "https://login.example.com", "clientId": "acme"}}}


def with_flag(part, name):
    section, _, key = part.partition(".")
    return {"patches": [{section: {key: {"extraArgs": {name: "a"}}}}]}


def warnings(folder, fields, **top):
    tenants = {"acme": fleets.ACME | fields, "globex": fleets.ACME | {"id": 2}}
    return find_warnings(load_fleet(fleets.write(folder, tenants, **top)))


@pytest.mark.parametrize(
    ("part", "name", "fields", "words"),
    [
        ("cluster.apiServer", "encryption-provider-config", {}, "Talos keeps this flag to itself"),
        ("cluster.scheduler", "config", {}, "Talos keeps this flag to itself"),
        ("machine.kubelet", "cert-dir", {}, "Talos keeps this flag to itself"),
        ("cluster.etcd", "listen-client-urls", {}, "Talos keeps this flag to itself"),
        ("cluster.etcd", "--quota-backend-bytes", {}, "without its dashes"),
        ("cluster.controllerManager", "--v", {}, "without its dashes"),
        ("cluster.apiServer", "authentication-config", OIDC, "together with `access.oidc`"),
    ],
)
def test_a_flag_that_stops_a_server_is_named_by_its_line(tmp_path, part, name, fields, words):
    (found,) = warnings(tmp_path, {"controlPlane": with_flag(part, name), **fields})
    assert words in found.message
    assert f"{name}: a" in found.file.read_text().splitlines()[found.line - 1]


@pytest.mark.parametrize(
    "fields",
    [
        with_flag("cluster.apiServer", "authentication-config"),
        with_flag("cluster.controllerManager", "config"),
        {"patches": [{"cluster": {"apiServer": {"extraArgs": {"etcd-servers": {"$patch": "delete"}}}}}]},
        {"patches": [{"cluster": {"apiServer": "text"}}]},
    ],
)
def test_other_patches_get_no_warning(tmp_path, fields):
    assert warnings(tmp_path, fields) == []


def test_a_flag_in_the_defaults_is_named_once(tmp_path):
    (found,) = warnings(tmp_path, {}, defaults=with_flag("cluster.apiServer", "etcd-servers"))
    assert found.file.name == "fleet.yaml"
