"""Reaches a hosted etcd by the management API's port-forwarding, with a certificate that lasts a day."""

import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Self

from tenantry.clients import nameless_files
from tenantry.clients.hosted.etcd_objects import EtcdObjects, FoundMember
from tenantry.clients.kubernetes.objects import one_line
from tenantry.clients.kubernetes.port_forwarding import PortClosedError
from tenantry.clients.talos.pki import ETCD, ClusterSecrets
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import bullet_list
from tenantry.fleet.health.etcd import Condition, MemberState, problems
from tenantry.hosted_programs import etcd_api
from tenantry.hosted_programs.etcd_api import Connect, EtcdApi, EtcdError

# etcd takes seven seconds to say that it has no quorum.
_SECONDS = 15
# For what copies the whole database.
_SLOW_SECONDS = 600


class HostedEtcd:
    """A member that does not answer, or refuses a call, is a TemporaryError."""

    def __init__(self, management_kubeconfig: str, tenant: str, secrets: ClusterSecrets) -> None:
        self.tenant, self._secrets = tenant, secrets
        self.objects = EtcdObjects(management_kubeconfig, tenant)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.objects.__exit__()

    def members(self, count: int = 0) -> list[MemberState]:
        """Asks the first `count` members, and any other of which the management cluster has a trace."""
        found = self.objects.members(count)
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self._ask, found))

    @contextmanager
    def api(self, member: str, *, is_slow: bool = False) -> Iterator[EtcdApi]:
        with _reporting(member):
            yield EtcdApi(self._connect(member, etcd_api.CLIENT_PORT, _SLOW_SECONDS if is_slow else _SECONDS))

    def snapshot(self, target: Path) -> None:
        members = self.members()
        if not (healthy := [each.name for each in members if each.is_healthy]):
            heading = "No member of etcd is healthy, to take a snapshot of."
            raise TemporaryError(bullet_list(heading, problems(members, self.tenant)))
        with target.open("wb") as file, self.api(healthy[0], is_slow=True) as api:
            file.writelines(api.snapshot())

    def bootstrap(self, member: str) -> None:
        """Starts an empty member as a new cluster, which the others can join."""
        self._order(member, "/bootstrap", b"")

    def restore(self, member: str, snapshot: Path) -> None:
        """Starts an empty member from a snapshot, as a cluster that the others can join."""
        with snapshot.open("rb") as file:
            size = file.seek(0, 2)
            file.seek(0)
            self._order(member, "/restore", file, Content_Length=str(size))

    def _order(self, member: str, path: str, body: bytes | IO[bytes], **headers: str) -> None:
        connect = self._connect(member, etcd_api.ORDER_PORT, _SLOW_SECONDS)
        with _reporting(member), etcd_api.request(connect, "POST", path, body, **headers) as response:
            etcd_api.require_success(response)

    def _ask(self, found: FoundMember) -> MemberState:
        name, pod = found.name, found.pod

        def state(condition: Condition, problem: str = "") -> MemberState:
            return MemberState(name, condition, problem and f"{name} {problem}", pod, found.claim)

        if pod is None or pod.is_deleted or not found.is_scheduled:
            has_no_data = not found.has_volume and not (pod and pod.is_prepared)
            return state(Condition.ABSENT if has_no_data else Condition.SILENT, found.obstacle)
        port, path = (etcd_api.HEALTH_PORT, "/readyz") if pod.is_prepared else (etcd_api.ORDER_PORT, "/")
        try:
            with etcd_api.request(self._connect(name, port, _SECONDS), "GET", path) as response:
                status, text = response.status, response.read(2000).decode(errors="replace")
        except (EtcdError, TemporaryError) as error:
            if isinstance(error.__cause__, PortClosedError) and found.has_crashed:
                return state(Condition.UNHEALTHY, found.obstacle)
            has_no_data = not (found.has_volume or pod.is_prepared)
            problem = found.obstacle or f"does not answer: {one_line(str(error))}"
            return state(Condition.ABSENT if has_no_data else Condition.SILENT, problem)
        if not pod.is_prepared:
            return state(Condition.EMPTY, f"waits: {one_line(text)}")
        if status == 200:
            return state(Condition.HEALTHY)
        failures = "; ".join(line.removeprefix("[-]") for line in text.splitlines() if line.startswith("[-]"))
        return state(Condition.UNHEALTHY, f"is not healthy: {one_line(failures or text)}")

    def _connect(self, member: str, port: int, seconds: float) -> Connect:
        tls = None if port == etcd_api.HEALTH_PORT else self._tls
        return partial(self.objects.http_connection, self.objects.namespace, member, port, seconds, tls)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self._secrets.trusted_pem(ETCD))
        login = self._secrets.sign(ETCD, etcd_api.RUNNER, [], datetime.now(UTC) + timedelta(days=1))
        with (
            nameless_files.holding(login.crt.encode()) as certificate,
            nameless_files.holding(login.key.encode()) as key,
        ):
            context.load_cert_chain(nameless_files.path_of(certificate), nameless_files.path_of(key))
        return context


@contextmanager
def _reporting(member: str) -> Iterator[None]:
    try:
        yield
    except EtcdError as error:
        raise TemporaryError(f"{member} failed: {one_line(str(error))}") from error
