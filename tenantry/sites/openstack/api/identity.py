"""The user of a project that Tenantry makes, and the application credentials of any project.

Only a user can make its own application credentials. So the user gets a password for that moment, which is
kept nowhere.
"""

import secrets
import threading
from dataclasses import replace
from http import HTTPStatus

from tenantry.fleet.errors import InputError, TenantryError
from tenantry.sites.openstack.api.client import OpenStack
from tenantry.sites.openstack.api.errors import ForeignObjectError
from tenantry.sites.openstack.api.project import Project, item_of, listed, path_of
from tenantry.sites.openstack.plan import names
from tenantry.sites.openstack.plan.collections import CREDENTIALS, IDENTITY, USERS
from tenantry.sites.openstack.plan.snapshot import Item

_USER_KEY = "user"
# A cloud's password rules would otherwise lock out a user that only its application credentials use.
_USER_OPTIONS = dict.fromkeys(
    ["ignore_change_password_upon_first_use", "ignore_password_expiry", "ignore_user_inactivity"], True
)
# A new password revokes the user's tokens, and any that is issued within the same second.
_REVOCATION_SECONDS = 1.1

_lock = threading.Lock()
_sessions: dict[str, OpenStack] = {}


def user_of(project: Project) -> Item | None:
    """Returns the user that Tenantry made, which has the project's name."""
    if project.made is None:
        return None
    found = listed(project.api, USERS, name=project.made.name, domain_id=project.made.row["domain_id"])
    if found and found[0].owner != project.tenant:
        raise ForeignObjectError(
            f"The user {found[0].name} exists, but Tenantry did not make it for {project.tenant}, so it was "
            "left alone. Rename it."
        )
    return next(iter(found), None)


def make_user(project: Project, made: Item) -> Item:
    user = {
        "name": made.name,
        "domain_id": made.row["domain_id"],
        "description": names.mark(project.tenant, _USER_KEY),
        "options": _USER_OPTIONS,
    }
    return item_of(USERS, project.api.post(IDENTITY, USERS.path, {"user": user})["user"])


def roles_of(project: Project, user: Item) -> dict[str, str]:
    """Returns the id of each role that the user has in the project, by its name."""
    return {each["name"]: each["id"] for each in project.api.list(IDENTITY, _grants(project, user), "roles")}


def grant_roles(project: Project, user: Item, wanted: list[str]) -> None:
    api, granted = project.api, roles_of(project, user)
    for name in {*wanted} - granted.keys():
        if not (found := api.list(IDENTITY, "/roles", "roles", name=name)):
            raise InputError(f"Keystone has no role {name}. Correct the site's `roles`.")
        api.put(IDENTITY, f"{_grants(project, user)}/{found[0]['id']}")


def withdraw_roles(project: Project, user: Item, unwanted: set[str]) -> None:
    """The user's application credentials stay, and lose these roles at once."""
    for name, role_id in roles_of(project, user).items():
        if name in unwanted:
            project.api.delete(IDENTITY, f"{_grants(project, user)}/{role_id}")


def user_id_of(project: Project) -> str | None:
    """Returns the user that holds the tenant's application credentials."""
    if project.made is None:
        return str(project.api.token["user"]["id"])
    return user.id if (user := user_of(project)) else None


def credentials_of(project: Project) -> list[Item]:
    return project.every(CREDENTIALS, user_id) if (user_id := user_id_of(project)) else []


def issue(project: Project, key: str, *, reads_only: bool) -> Item:
    """Makes a restricted application credential, whose row has its secret."""
    api = _as_its_user(project)
    user_id = api.token["user"]["id"]
    body: dict[str, object] = {
        # A name is unique among a user's, and a user may have several projects.
        "name": f"tenantry-{key}-{project.id[:8]}",
        "description": names.mark(project.tenant, key),
        **({"roles": [{"name": "reader"}]} if reads_only and "reader" in api.access.roles else {}),
    }

    def attempt() -> Item:
        # Its secret was shown once, to a request whose answer was never stored.
        for stale in project.all_marked(CREDENTIALS, key, user_id):
            api.delete(IDENTITY, path_of(stale))
        answer = api.post(IDENTITY, CREDENTIALS.path.format(user_id), {CREDENTIALS.key: body})
        return item_of(CREDENTIALS, answer[CREDENTIALS.key], user_id)

    return api.repeating(attempt, also=[HTTPStatus.CONFLICT])


def _as_its_user(project: Project) -> OpenStack:
    if project.made is None:
        return project.api
    with _lock:
        if (user := user_of(project)) is None:
            raise TenantryError(f"{project.tenant} has no user. Run: tenantry up {project.tenant} --refresh")
        if user.id not in _sessions:
            api, password = project.api, f"Aa1-{secrets.token_urlsafe(32)}"
            body = {"user": {"password": password}}
            api.repeating(lambda: api.request(IDENTITY, "PATCH", path_of(user), json=body))
            api.sleep(_REVOCATION_SECONDS, "Keystone")
            auth = {"user_id": user.id, "password": password, "project_id": project.id}
            _sessions[user.id] = OpenStack(
                replace(api.login, auth=auth, title=f"the user {user.name}"), api.clock
            )
        return _sessions[user.id]


def _grants(project: Project, user: Item) -> str:
    return f"/projects/{project.id}/users/{user.id}/roles"
