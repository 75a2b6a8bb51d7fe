"""Finding credentials in the files and in a cluster's objects."""

import base64
import gzip
import json

import pytest

from tenantry.fleet import secret_scanning
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.tenant_file import TenantFile
from tenantry.fleet.secret_scanning import Unpacker
from tests.support import fleets

TOKEN = "root@pam!ci=0f8fad5b-d9cb-469f-a165-70867728950e"
KEY = "-----BEGIN EC PRIVATE KEY-----\nhunter2\n"


def messages(fleet, name):
    return [f"{fault.field}: {fault.message}" for fault in fleet.findings_for(name)]


def test_archives_in_a_file_are_opened_only_up_to_a_bound():
    unpacker, packed = Unpacker(10_000), base64.b64encode(gzip.compress(b" " * 10**6)).decode()
    assert sum(len(layer) for _ in range(5) for layer in unpacker.layers_of(packed)) == 10_000 + 5 * len(
        packed
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"token": "hunter2"},
        {"pools": {"a": {"labels": {"a": TOKEN}}}},
        {"pools": {"a": {"annotations": {"a": base64.b64encode(KEY.encode()).decode()}}}},
        {"patches": [{"kind": "RegistryAuthConfig", "name": "a", "password": "hunter2"}]},
        {"patches": [{"machine": {"env": {"https_proxy": "http://me:hunter2@example.com"}}}]},
        {
            "patches": [
                {"cluster": {"inlineManifests": [{"name": "a", "contents": "kind: Secret\ndata: {}"}]}}
            ]
        },
    ],
)
def test_a_secret_written_inline_is_refused_and_never_echoed(tmp_path, fields):
    (message,) = messages(load_fleet(fleets.write(tmp_path, {"acme": {**fleets.ACME, **fields}})), "acme")
    assert "a secret is never written here" in message
    assert "hunter2" not in message
    assert TOKEN[-12:] not in message


def test_words_that_only_look_secret_pass(tmp_path):
    pools = {"auth": {"labels": {"auth": "oidc", "token": "ring"}, "annotations": {"a": "me@example.com"}}}
    assert fleets.tenant(tmp_path, pools=pools).clashes == ()


SECRET = "0f8fad5b-d9cb-469f-a165-70867728950e"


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


def test_a_secret_is_found_in_a_model_as_in_a_file():
    fields = fleets.ACME | {"controlPlane": {"patches": [{"machine": {"files": [{"content": KEY}]}}]}}
    location = ("controlPlane", "patches", 0, "machine", "files", 0, "content")
    for data in (fields, TenantFile.model_validate(fields)):
        assert list(secret_scanning.find_inline_secrets(data)) == [(location, "a private key")]
