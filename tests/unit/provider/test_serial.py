"""The serial tells a state that has missed a run from one whose run was killed."""

import pytest

from tenantry.provider.talos.serial import Serial
from tenantry.sites.state import OutdatedStateError


def inputs(digest="a", recorded=0, **changes):
    return {"tenant": "acme", "digest": digest, "recorded": recorded, "is_from_a_backup": False, **changes}


def first_run():
    Serial.check_new(inputs())
    return Serial(**inputs()).create(print)


def next_run(stored, **changes):
    stored.check_change(inputs(**changes))
    return Serial(**inputs(**changes)).update(stored, print)


def test_a_state_that_has_missed_one_run_is_refused():
    saved = first_run()
    grown = next_run(saved, digest="b", recorded=saved.serial)
    with pytest.raises(OutdatedStateError, match=r"serial 1, and the site has seen 2.*tenantry recover acme"):
        saved.check_change(inputs(recorded=grown.serial))


@pytest.mark.parametrize("recorded", [1, 2], ids=["before the site was written", "after"])
def test_a_killed_run_is_finished_or_reverted(recorded):
    killed = next_run(first_run(), digest="b", recorded=1)
    killed.check_change(inputs("b", recorded))
    assert next_run(killed, digest="a", recorded=recorded).serial == 3


def test_a_state_from_before_the_serial_is_refused_once_the_site_has_one():
    with pytest.raises(OutdatedStateError):
        Serial.check_new(inputs(recorded=1))


def test_a_state_that_is_begun_from_a_backup_goes_on_from_the_sites_serial():
    restoring = inputs(recorded=7, is_from_a_backup=True)
    Serial.check_new(restoring)
    assert Serial(**restoring).create(print).serial == 8


def test_a_site_whose_serial_is_behind_is_written_again():
    stored = first_run()
    assert (stored.outdated(inputs(recorded=0)), stored.outdated(inputs(recorded=1))) == (["recorded"], [])
