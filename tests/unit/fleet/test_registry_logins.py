"""Which edits of a node's patches change a registry login."""

import json

import pytest

from tenantry.fleet.plan import registry_logins, secret_patches

LOGIN = {"username": "a", "password": {"$secret": "pull"}}
DOCUMENT = json.dumps({"kind": "RegistryAuthConfig", "name": "r.example.com", **LOGIN})


def in_main_config(settings):
    return json.dumps({"machine": {"registries": {"config": {"r.example.com": settings}}}})


@pytest.mark.parametrize("patch", [DOCUMENT, in_main_config({"auth": LOGIN})])
def test_a_login_that_is_added_or_whose_secret_has_changed_differs(patch):
    assert registry_logins.differ([], [patch])
    assert registry_logins.differ([patch], secret_patches.with_revisions([patch], {"pull": 1}))


def test_other_edits_leave_the_logins_as_they_are():
    assert not registry_logins.differ([DOCUMENT], [in_main_config({"tls": {"ca": "x"}}), DOCUMENT])
