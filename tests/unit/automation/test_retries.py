from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tenantry.automation.engine import retries
from tenantry.automation.engine.events import Recorder
from tenantry.fleet.errors import TenantryError
from tests.support import fleets

LOCKED = "VM acme-cp-1: unable to create VM 101003 - cfs-lock 'storage-ceph' error: got lock request timeout"
SLOW_BUILD = "Image talos: error retrieving URL metadata for X: received an HTTP 596 response"
FULL = "VM acme-cp-2: no space left on device"


@pytest.mark.parametrize(
    ("failures", "attempts", "succeeds"),
    [
        ([[LOCKED], [LOCKED, SLOW_BUILD]], 3, True),
        ([[LOCKED]] * 4, 3, False),
        ([[LOCKED, FULL]], 1, False),
        ([[LOCKED], [FULL]], 2, False),
        ([[]], 1, False),
    ],
    ids=["passes", "stays", "beside another error", "then another error", "a refusal"],
)
def test_a_run_is_started_again_twice_at_most_and_only_for_errors_that_pass(
    tmp_path, failures, attempts, succeeds
):
    recorder, made = Recorder(SimpleNamespace(note=lambda _: None)), []

    def attempt():
        made.append(None)
        recorder.warn("crowded")
        if len(made) <= len(failures):
            recorder.errors += failures[len(made) - 1]
            raise TenantryError("failed")

    with nullcontext() if succeeds else pytest.raises(TenantryError):
        retries.retrying(fleets.tenant(tmp_path), recorder, attempt)
    assert (len(made), recorder.warnings) == (attempts, ["crowded"])
    assert recorder.errors == ([] if succeeds else failures[attempts - 1])
