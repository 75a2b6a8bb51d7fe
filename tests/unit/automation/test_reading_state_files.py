import gzip
import json

import pytest

from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.files import read_stack
from tenantry.automation.engine.state.stored import StoredStack

RESOURCE = {
    "urn": "urn:pulumi:acme::tenantry::tenantry:talos:Serial::serial",
    "type": "tenantry:talos:Serial",
    "custom": True,
}
DEPLOYMENT = {
    "resources": [{**RESOURCE, "outputs": {"serial": 7}}],
    "pending_operations": [{"type": "updating", "resource": RESOURCE}],
}


def checkpoint(version=3, **fields):
    return json.dumps({"version": version, "checkpoint": {"stack": "acme", **fields}}).encode()


def read(folder, files):
    (stacks := folder / ".pulumi/stacks/tenantry").mkdir(parents=True)
    for name, content in files.items():
        (stacks / name).write_bytes(content)
    return read_stack(Backend(f"file://{folder}", None), "acme")


def test_a_stacks_file_gives_its_resources_and_pending_operations(tmp_path):
    found = read(tmp_path, {"acme.json": checkpoint(latest=DEPLOYMENT)})
    assert (found.serial, [each.action for each in found.pending]) == (7, ["updating"])


def test_a_stack_that_was_never_written_exists_and_is_empty(tmp_path):
    assert read(tmp_path, {"acme.json": checkpoint()}) == StoredStack([], [], exists=True)


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"acme.json": b""},
        {"acme.json": checkpoint(latest=DEPLOYMENT)[:-9]},
        {"acme.json": b"[]"},
        {"acme.json": checkpoint(latest={"resources": [1]})},
        {"acme.json": checkpoint(4, latest=DEPLOYMENT)},
        {"acme.json": gzip.compress(checkpoint(), mtime=0)},
        {"acme.json.gz": gzip.compress(checkpoint())},
        {"acme.json": checkpoint(), "acme.json.gz": gzip.compress(checkpoint(latest=DEPLOYMENT))},
    ],
)
def test_any_other_stack_is_left_to_pulumi(tmp_path, files):
    assert read(tmp_path, files) is None


def test_so_is_a_backend_that_only_pulumi_reaches():
    assert read_stack(Backend("postgres://127.0.0.1:1/state", None), "acme") is None
