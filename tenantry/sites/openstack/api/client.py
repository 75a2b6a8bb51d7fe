"""Sends requests to a cloud's services with one login, and gives their rows as they are.

keystoneauth logs in, and does so again when a token is refused. No error holds a secret or user data.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from typing import Any, TypeVar

import requests

from tenantry.clients import request_log
from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.clients.connections import (
    certificates_in,
    connection_error_code,
    connection_failure,
    session_trusting,
    system_bundle,
)
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.sites.cloud.api.extras import MissingExtraError
from tenantry.sites.cloud.api.pacing import PacedClient
from tenantry.sites.openstack.api.errors import NO_ANSWER, PASSING, OpenStackError, error_for, scrubbed
from tenantry.sites.openstack.api.logins import Login
from tenantry.sites.openstack.plan.collections import COMPUTE, IDENTITY, IMAGE, NETWORK, OCTAVIA, VOLUME
from tenantry.sites.openstack.plan.snapshot import Access, Row

T = TypeVar("T")

# The types that each service goes by in a catalog, and the version that its URL there may lack.
_SERVICES = {
    COMPUTE: ((COMPUTE,), "/v2.1"),
    NETWORK: ((NETWORK,), "/v2.0"),
    IMAGE: ((IMAGE,), "/v2"),
    VOLUME: ((VOLUME, "volumev3"), "/v3"),
    OCTAVIA: ((OCTAVIA,), "/v2"),
}
# Stein's. From 2.69 on, a server in a cell that is down is shown without its metadata.
_NOVA_VERSION = {"OpenStack-API-Version": "compute 2.67"}
_SECRET_FIELDS = ("user_data", "password")
_TIMEOUT_SECONDS = 120
_NOT_ALLOWED = "Keystone accepts the login, so it has access rules, such as a preview's that can only read."


class OpenStack(PacedClient):
    title = "OpenStack"
    pauses = (0.2, 0.3, 0.5, 0.5, 1.0, 1.0, 1.0, 2.0, 2.0, 3.0, 5.0)

    def __init__(self, login: Login, clock: Clock = SYSTEM_CLOCK) -> None:
        try:
            from keystoneauth1 import exceptions, session
            from keystoneauth1.identity import v3
        except ModuleNotFoundError:
            raise MissingExtraError("openstack", "keystoneauth1") from None
        self.login, self.clock, self._failure = login, clock, exceptions.ClientException
        self._domain_ids: dict[str, str] = {}
        self._ca = "".join(certificates_in(login.ca_file)) if login.ca_file else ""
        transport = session_trusting(str(login.ca_file or system_bundle()))
        # Without one, a login in ~/.netrc would be sent along.
        transport.auth = lambda request: request
        method: Any = v3.Password if "password" in login.auth else v3.ApplicationCredential
        self._auth = method(auth_url=login.auth_url, **login.auth)
        self._session = session.Session(self._auth, transport, timeout=_TIMEOUT_SECONDS, redirect=False)

    @cached_property
    def token(self) -> Row:
        """What Keystone says of the login."""
        # keystoneauth has no accessor for the whole of it.
        found: Row = self.repeating(
            lambda: self._guarded("the login", lambda: self._auth.get_access(self._session))._data["token"]
        )
        if "project" not in found:
            raise InputError(
                f"The login at {self.login.auth_url} names no project. Add `project_name` to it."
            )
        return found

    @cached_property
    def access(self) -> Access:
        login, credential = self.login, self.token.get("application_credential", {})
        offered = [
            (service["type"], each["region_id"], each["url"].rstrip("/"))
            for service in self.token.get("catalog", ())
            for each in service["endpoints"]
            if each["interface"] == login.interface
        ]
        regions = sorted({region or "" for kind, region, _ in offered if kind == COMPUTE})
        region = login.region or (regions[0] if len(regions) == 1 else "")
        if not region or region not in regions:
            lack = f"no {login.interface} Nova in {region}" if region else "no one region for its Nova"
            raise InputError(
                f"The catalog of {login.auth_url} has {lack}. Set the site's `region` and `interface`; the "
                f"{login.interface} interface has {', '.join(regions) or 'no region'}."
            )
        return Access(
            auth_url=login.auth_url,
            region=region,
            interface=login.interface,
            ca=self._ca,
            endpoints={
                service: url if version in url else f"{url}{version}"
                for service, (types, version) in _SERVICES.items()
                for kind, place, url in offered
                if kind in types and place == region
            },
            project_id=self.token["project"]["id"],
            roles=frozenset(each["name"] for each in self.token["roles"]),
            credential_id=credential.get("id", ""),
            is_restricted=credential.get("restricted", False),
        )

    def domain_id(self, name: str) -> str:
        if name not in self._domain_ids:
            if not (found := self.list(IDENTITY, "/domains", "domains", name=name)):
                raise InputError(f"Keystone has no domain {name}. Correct the site's `domain`.")
            self._domain_ids[name] = found[0]["id"]
        return self._domain_ids[name]

    def get(self, service: str, path: str, **params: object) -> Row:
        return self.repeating(lambda: self.request(service, "GET", path, params=params))

    def find(self, service: str, path: str) -> Row | None:
        """Returns None only if the service itself says that there is no such thing."""
        try:
            return self.get(service, path)
        except OpenStackError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    def list(self, service: str, path: str, key: str, **params: object) -> list[Row]:
        """Returns the rows of every page. It follows no link, since one may lead to another host."""
        rows: list[Row] = []
        while True:
            answer = self.get(service, path, **params)
            if not isinstance(page := answer.get(key), list) or answer.get("truncated"):
                raise TenantryError(f"The {service} service did not answer GET {path} with the whole list.")
            rows += page
            links = answer.get(f"{key}_links", ())
            if not (page and (answer.get("next") or any(each["rel"] == "next" for each in links))):
                return rows
            params["marker"] = page[-1]["id"]

    def post(self, service: str, path: str, body: Mapping[str, object]) -> Row:
        return self.request(service, "POST", path, json=body)

    def put(self, service: str, path: str, body: Mapping[str, object] | None = None) -> Row:
        return self.repeating(lambda: self.request(service, "PUT", path, json=body))

    def delete(self, service: str, path: str, **params: object) -> None:
        """Succeeds if it is gone already."""
        try:
            self.repeating(lambda: self.request(service, "DELETE", path, params=params))
        except OpenStackError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def request(self, service: str, method: str, path: str, **content: Any) -> Row:
        url = f"{self._url_of(service)}{path}"
        headers = {"Accept": "application/json", **content.pop("headers", {})}
        headers |= _NOVA_VERSION if service == COMPUTE else {}
        what, secrets = f"{method} {url}", [*_secrets_in(content.get("json"))]

        def send() -> requests.Response:
            return self._session.request(url, method, headers=headers, raise_exc=False, log=False, **content)

        response = self._guarded(what, send)
        request_log.trace("openstack", what, response.status_code)
        if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
            said = scrubbed(_complaint_in(response), [*secrets, self.login.secret])
            remedy = _NOT_ALLOWED if response.status_code == HTTPStatus.UNAUTHORIZED else ""
            raise error_for(
                f"OpenStack {_verb(response.status_code)} {what}: {said}", response.status_code, remedy=remedy
            )
        with suppress(ValueError):
            if isinstance(answer := response.json(), dict):
                return answer
        return {}

    def repeating(self, step: Callable[[], T], also: Iterable[int] = ()) -> T:
        """Runs a step again after a failure that may pass, or one with a status in `also`."""
        statuses = {*PASSING, *also}
        return self.retrying(
            step, lambda error: isinstance(error, OpenStackError) and error.status in statuses
        )

    def _url_of(self, service: str) -> str:
        if url := self.login.auth_url if service == IDENTITY else self.access.endpoints.get(service):
            return url
        raise TenantryError(f"The catalog has no {service} service in the region {self.access.region}.")

    def _login_remedy(self, status: int, said: str) -> str:
        if status in PASSING:
            return ""
        # Keystone answers 404 for an application credential that it lacks.
        if status != HTTPStatus.UNAUTHORIZED and "credential" not in said.lower():
            return "Check that this is Keystone's address, which an openrc has as OS_AUTH_URL."
        parts = "user, password, project and domains" if "password" in self.login.auth else "id and secret"
        return f"Check the {parts} of {self.login.title}."

    def _guarded(self, what: str, call: Callable[[], T]) -> T:
        try:
            return call()
        except self._failure as error:
            if status := getattr(error, "http_status", NO_ANSWER):
                said = scrubbed(str(error).partition(" (HTTP")[0], [self.login.secret])
                message = f"OpenStack {_verb(status)} the login at {self.login.auth_url}: {said}"
                raise error_for(message, status, remedy=self._login_remedy(status, said)) from None
            url = what.partition(" ")[2] if "://" in what else self.login.auth_url
            why = scrubbed(connection_failure(url, error), [self.login.secret])
            raise error_for(
                f"OpenStack is needed, but {why}", NO_ANSWER, connection_error_code(error)
            ) from None


def _verb(status: int) -> str:
    return "failed at" if status >= HTTPStatus.INTERNAL_SERVER_ERROR else "refused"


def _secrets_in(body: object) -> Iterator[str]:
    for key, value in body.items() if isinstance(body, Mapping) else ():
        yield from [value] if key in _SECRET_FIELDS else _secrets_in(value)


def _complaint_in(response: requests.Response) -> str:
    """Each service wraps its message in another way."""
    with suppress(ValueError, AttributeError):
        answer = response.json()
        inner = next((each for each in answer.values() if isinstance(each, dict)), answer)
        return str(inner.get("message") or inner.get("faultstring") or answer)
    return response.text or response.reason
