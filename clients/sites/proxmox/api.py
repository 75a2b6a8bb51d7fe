"""Calls to the Proxmox API, with retries and with errors that a user can act on."""

import re
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

import proxmoxer
import requests
import tenacity

from clients import secrets
from clients.trace import trace
from clients.trust import certificates_in, connection_failure, system_bundle
from clients.waiting import wait_until_clear
from fleet.errors import InputError, TenantryError
from fleet.sites.proxmox.settings import ProxmoxSettings

_REQUEST_SECONDS = 45  # a host gives up on forwarding after 30
_TASK_SECONDS = 600
_ABSENT = re.compile(r"does not exist|no such (user|token)")
_GATEWAY_FAILURES = (502, 503, 504, 595, 596, 599)


class ProxmoxError(TenantryError):
    def __init__(self, message: str, status: int = 0, reason: str = "", *, transient: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.transient = transient


@dataclass(frozen=True)
class Login:
    endpoint: str
    # A file of CAs to verify with, or False.
    verify: str | bool
    token: str | None = field(default=None, repr=False)
    username: str | None = None
    password: str | None = field(default=None, repr=False)


def login_for(site: ProxmoxSettings) -> Login:
    if site.ca_file:
        certificates_in(site.ca_file)
    return Login(
        site.endpoint,
        not site.insecure and str(site.ca_file or system_bundle()),
        secrets.resolve(site.token, "the Proxmox token") if site.token else None,
        site.username,
        secrets.resolve(site.password, "the Proxmox password") if site.password else None,
    )


def escape(segment: object) -> str:
    return quote(str(segment), safe="")


class Proxmox:
    def __init__(self, login: Login) -> None:
        self.login = login
        self._credentials = _credentials(login)
        self._session: Any = None

    def get(self, path: str, /, **parameters: Any) -> Any:
        return self.call("GET", path, parameters)

    def find(self, path: str, /, **parameters: Any) -> Any:
        """None only when Proxmox itself says that there is no such thing."""
        return self._unless_absent("GET", path, parameters)

    def remove(self, path: str, /, **parameters: Any) -> Any:
        return self._unless_absent("DELETE", path, parameters)

    def post(self, path: str, /, **parameters: Any) -> Any:
        return self.call("POST", path, parameters)

    def put(self, path: str, /, **parameters: Any) -> Any:
        return self.call("PUT", path, parameters)

    def finish(self, upid: str | None, purpose: str) -> None:
        """An accepted task proves nothing until it has stopped with OK."""

        def still_running() -> list[str]:
            status = self.get(f"/nodes/{upid.split(':')[1]}/tasks/{escape(upid)}/status") if upid else None
            if status and status["status"] != "stopped":
                return [f"task {upid} is still running"]
            if status and not status["exitstatus"].startswith(("OK", "WARNINGS")):
                raise ProxmoxError(f"Proxmox failed to {purpose}: {status['exitstatus']}")
            return []

        wait_until_clear(still_running, time.time() + _TASK_SECONDS, f"Proxmox did not {purpose} in time.")

    @tenacity.retry(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, ProxmoxError) and error.transient),
        stop=tenacity.stop_after_attempt(5),
        wait=tenacity.wait_exponential_jitter(multiplier=0.25, jitter=0.25),
        reraise=True,
    )
    def call(self, method: str, path: str, parameters: dict[str, Any]) -> Any:
        """A write may be repeated after a lost reply, so every caller copes with finding it done."""
        request, outcome = f"{method} {path}", "200"
        try:
            if self._session is None:
                host = urlsplit(self.login.endpoint).netloc
                self._session = proxmoxer.ProxmoxAPI(
                    host, verify_ssl=self.login.verify, timeout=_REQUEST_SECONDS, **self._credentials
                )
            return getattr(self._session(path.lstrip("/")), method.lower())(**parameters)
        except proxmoxer.ResourceException as error:
            outcome = error.status_code
            raise self._refusal(request, error.status_code, error.content, error.errors) from None
        except proxmoxer.AuthenticationError:
            outcome = "401"
            raise self._refusal(request, 401, "", None) from None
        except requests.RequestException as error:
            outcome = "failed"
            raise self._unreachable(error) from error
        finally:
            trace("proxmox", request, outcome)

    def _unless_absent(self, method: str, path: str, parameters: dict[str, Any]) -> Any:
        try:
            return self.call(method, path, parameters)
        except ProxmoxError as error:
            if error.status == 500 and _ABSENT.search(error.reason):
                return None
            raise

    def _refusal(self, request: str, status: int, reason: str, errors: Any) -> ProxmoxError:
        who = self._credentials["user"]
        if isinstance(errors, dict) and status == 400:
            reason = "; ".join(f"{name}: {str(problem).strip()}" for name, problem in errors.items())
        message = {
            401: f"{self.login.endpoint} refused the login of {who}. Check its secret and its expiry.",
            403: f"Proxmox does not let {who} {request}: {reason}. See `tenantry site-setup`.",
        }.get(status, f"Proxmox answered {request} with {status}: {reason}")
        transient = status in _GATEWAY_FAILURES or (status == 500 and "timeout" in reason)
        return ProxmoxError(message, status, reason, transient=transient)

    def _unreachable(self, error: requests.RequestException) -> ProxmoxError:
        untrusted = isinstance(error, requests.exceptions.SSLError)
        remedy = (
            "set the site's `caFile` to its pve-root-ca.pem" if untrusted else "check the site's `endpoint`"
        )
        message = f"Proxmox is needed, but {connection_failure(self.login.endpoint, error)}; {remedy}."
        return ProxmoxError(message, transient="Connection aborted" in str(error))


def _credentials(login: Login) -> dict[str, str]:
    if login.token is None:
        return {"user": login.username or "", "password": login.password or ""}
    if found := re.fullmatch(r"([^\s:/]+@[^\s@!]+)!([^\s=]+)=([!-~]+)", login.token):
        return {"user": found[1], "token_name": found[2], "token_value": found[3]}
    raise InputError("The Proxmox token must have the form USER@REALM!NAME=SECRET.")
