"""A new tenant's stack gets the passphrase that the backend's other stacks have."""

from contextlib import nullcontext

import pytest

from tests.support import s3
from tests.support.site import run

pytestmark = pytest.mark.long


@pytest.fixture(params=["folder", "s3"])
def backend(request, site):
    serving = s3.serving(site.root / "s3", site.address(0, 200), "state")
    with serving if request.param == "s3" else nullcontext({}) as variables:
        site.env |= variables
        yield


def test_a_passphrase_that_opens_no_other_stack_makes_no_stack(site, backend):
    def begin(name, passphrase, expect=1, **variables):
        """The run stops at its first wait, by which time its stack has secrets."""
        site.write_tenant(name, id=ord(name[0]) - ord("a") + 1, ccm=False)
        variables["PULUMI_CONFIG_PASSPHRASE"] = passphrase
        return site.tenantry("up", name, "--timeout=1s", env=variables, expect=expect).stderr

    def has_stack(name):
        return f"tenantry/{name}" in run("pulumi", "stack", "ls", "--all", "-Q", env=site.env).stdout

    with site.fault(machine=site.address(1, 3)):
        begin("acme", "the right one")
    with site.no_writes():
        refusal = begin("beta", "the rihgt one", expect=2)
    assert "does not open the other stacks" in refusal and "tried: acme" in refusal
    assert (has_stack("acme"), has_stack("beta")) == (True, False)
    with site.fault(machine=site.address(2, 3)):
        begin("beta", "its own phrase", TENANTRY_NEW_PASSPHRASE="1")
    # The newest stack does not open with it, but an older one does.
    with site.fault(machine=site.address(3, 3)):
        begin("cato", "the right one")
    assert (has_stack("beta"), has_stack("cato")) == (True, True)
