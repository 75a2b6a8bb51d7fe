"""What Kubernetes' Go programs have in common: flags, a kubeconfig, and leader election."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import NoReturn

from yarl import URL

from tenantry.sandbox import background
from tenantry.sandbox.kubernetes.client import Client, KubernetesError, Login, now, retry_until_done
from tenantry.sandbox.kubernetes.containers import Container, ExitError

_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_LEASE_SECONDS = 15
_RENEW_SECONDS = 5


class SiteError(Exception):
    """A controller's call to its site failed, or the site lacks what the call was about."""


def flags(container: Container, defaults: Mapping[str, str]) -> dict[str, str]:
    found, words = {"v": "0", **defaults}, iter(container.arguments)
    for word in words:
        name, equals, value = word.lstrip("-").partition("=")
        if name == "help":
            raise ExitError(f"Usage: {' '.join(f'--{flag}' for flag in found)}", 0)
        if name not in found or not word.startswith("-"):
            raise ExitError(f"unknown flag: {word.partition('=')[0]}", 2)
        found[name] = value if equals else "true" if found[name] in ("true", "false") else next(words, "")
    return found


def login(container: Container, kubeconfig: str) -> Login:
    """Loads a program's credentials. Without a kubeconfig, it acts on the cluster that it runs in."""
    if not kubeconfig:
        authority, token = (container.read(f"{_SERVICE_ACCOUNT}/{name}") for name in ("ca.crt", "token"))
        return Login(container.shared.api_server, authority, token=token)
    try:
        return Login.from_kubeconfig(container.read(kubeconfig))
    except KubernetesError as error:
        raise ExitError(str(error)) from None


@asynccontextmanager
async def kubernetes(container: Container, kubeconfig: str) -> AsyncIterator[Client]:
    credentials = login(container, kubeconfig)
    try:
        await container.route_to(URL(credentials.server))
    except ConnectionError as error:
        raise ExitError(f'Get "{credentials.server}": {error}') from None
    async with Client(credentials) as client:
        yield client


async def lead(
    client: Client, namespace: str, name: str, work: Callable[[], background.Work], log: Callable[[str], None]
) -> NoReturn:
    """Does the work while holding the Lease. Losing it ends the process."""
    leases, identity = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases", secrets.token_hex(8)

    async def hold() -> object:
        spec = {
            "holderIdentity": identity,
            "leaseDurationSeconds": _LEASE_SECONDS,
            "renewTime": now("microseconds"),
        }
        lease = await client.find(f"{leases}/{name}")
        if lease is None:
            return await client.create(leases, {"metadata": {"name": name}, "spec": spec})
        age = datetime.now(UTC) - datetime.fromisoformat(lease["spec"]["renewTime"])
        if lease["spec"]["holderIdentity"] != identity and age.total_seconds() < _LEASE_SECONDS:
            return None
        return await client.request("PUT", f"{leases}/{name}", {**lease, "spec": spec})

    await retry_until_done(hold, log)
    async with background.running(work()):
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            try:
                async with asyncio.timeout(_LEASE_SECONDS - _RENEW_SECONDS):
                    await retry_until_done(hold, log)
            except TimeoutError:
                raise ExitError("leaderelection lost") from None


class BackOff:
    """Spaces out the retries for each object that keeps failing."""

    def __init__(self) -> None:
        self._failures: dict[str, tuple[int, float]] = {}

    def is_due(self, key: str) -> bool:
        return time.monotonic() >= self._failures.get(key, (0, 0))[1]

    def failed(self, key: str) -> None:
        count = self._failures.get(key, (0, 0))[0] + 1
        self._failures[key] = count, time.monotonic() + min(2**count / 2, 30)
