"""The User and Token resources give each controller a login of its own."""

from dataclasses import replace

import pytest

from tenantry.fleet.errors import TenantryError
from tenantry.sites.proxmox.api.client import Proxmox, ProxmoxError
from tenantry.sites.proxmox.plan import access
from tests.support.proxmox_tenant import ignore_progress

CCM = "tenantry-acme-ccm@pve"


@pytest.fixture
def user(saved_live_site):
    return saved_live_site.tenants["acme"].user()


@pytest.fixture
def token(saved_live_site):
    return saved_live_site.tenants["acme"].token()


def logs_in(site, value):
    try:
        return bool(Proxmox(replace(site.client().login, token=value)).get("/version"))
    except ProxmoxError as error:
        assert error.status == 401
        return False


def test_a_user_is_made_in_the_controllers_group_with_the_mark(proxmox, user):
    assert user.read() is None
    for _ in range(2):
        assert user.create(ignore_progress) == user.read() == user
    made = proxmox.admin("GET", f"/access/users/{CCM}")
    assert (made["groups"], made["comment"]) == ([access.CONTROLLER_GROUP], access.mark("acme"))
    for _ in range(2):
        user.delete(ignore_progress)
    assert CCM not in proxmox.datacenter.access.users


def test_a_strangers_user_of_the_same_name_is_left_alone(proxmox, user):
    proxmox.as_root(f"pveum user add {CCM} --groups {access.CONTROLLER_GROUP} --comment theirs")
    for operation in (user.create, user.delete):
        with pytest.raises(TenantryError, match="lacks this tenant's mark"):
            operation(ignore_progress)
    assert proxmox.admin("GET", f"/access/users/{CCM}")["comment"] == "theirs"


def test_a_user_that_is_hidden_is_not_taken_for_gone(live, user, token):
    live.as_root(f"pveum user modify {CCM} --groups {access.PROVISIONER_GROUP}")
    for resource in (user, token):
        with pytest.raises(TenantryError, match=r"lacks User\.Modify"):
            resource.read()


def test_a_user_or_a_token_that_is_accepted_but_not_shown_is_named(proxmox, user, token):
    for resource, named in [(user, f"user {CCM}"), (token, f"token {CCM}!g0")]:
        with (
            proxmox.fault(request="POST /access/users", effect="ignore"),
            pytest.raises(TenantryError, match=f"Proxmox accepted {named}, but does not show it"),
        ):
            resource.create(ignore_progress)
        resource.create(ignore_progress)


def test_lost_replies_leave_one_user_with_a_token_that_works(proxmox, user, token):
    for resource in (user, token):
        with proxmox.fault(request="POST /access/users", effect="lose-reply", times=1):
            made = resource.create(ignore_progress)
    assert logs_in(proxmox, made.value.get_secret_value())
    for resource in (token, user):
        with proxmox.fault(request="DELETE /access/users", effect="lose-reply", times=1):
            resource.delete(ignore_progress)
        assert resource.read() is None


def test_a_token_has_no_rights_but_its_own(proxmox, user, token):
    user.create(ignore_progress)
    made = token.create(ignore_progress)
    proxmox.as_root(f"pveum acl modify / --roles PVEAuditor --users {CCM}")
    assert proxmox.admin("GET", "/access/permissions", userid=made.identifier) == {}
    assert made.value.get_secret_value() not in repr(made)


def test_a_repeated_create_replaces_a_token_whose_secret_was_not_stored(live, token):
    second = token.create(ignore_progress).value.get_secret_value()
    assert logs_in(live, second)
    assert not logs_in(live, live.created["acme"].tokens["ccm"])


def test_an_update_keeps_the_secret_and_a_delete_revokes_it(live, token):
    secret = live.created["acme"].tokens["ccm"]
    with live.no_writes():
        token.update(token, ignore_progress)
    assert logs_in(live, secret)
    for _ in range(2):
        token.delete(ignore_progress)
    assert not logs_in(live, secret)


def test_a_token_is_gone_with_its_user(live, token):
    live.admin("DELETE", f"/access/users/{CCM}")
    assert token.read() is None
    with live.no_writes():
        token.delete(ignore_progress)
