"""Answers the calls of every tenant's autoscaler, each with that tenant's pools alone.

A loop of the autoscaler begins with Refresh, which reads the node record. Most other calls are answered from
that, without I/O. What must wait runs in a thread, one at a time for each tenant, so a tenant whose API hangs
holds up no other.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.server import Stream

from tenantry.automation.controller.autoscaler import node_groups
from tenantry.automation.controller.autoscaler.backend import Backend
from tenantry.automation.controller.autoscaler.identities import (
    Identities,
    UnknownCallerError,
    tenant_named_in,
)
from tenantry.automation.controller.autoscaler.messages import MESSAGES, METHODS, SERVICE
from tenantry.automation.controller.autoscaler.node_groups import Fields, NodeGroup, ProviderIds, node_name
from tenantry.automation.controller.logs import EventLog
from tenantry.clients.clock import Clock
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.plan.autoscaler import KUBECONFIG
from tenantry.fleet.scaling.orders import ScaledPool
from tenantry.fleet.scaling.record import PoolNodes

# How long the Secret and the runner's record are trusted, by any call but an order.
_TRUSTED_SECONDS = 30
_ORDERS = ("NodeGroupIncreaseSize", "NodeGroupDecreaseTargetSize", "NodeGroupDeleteNodes")


@dataclass(frozen=True)
class _Call:
    """One call, with what is known of its tenant."""

    groups: Mapping[str, NodeGroup]
    provider_ids: Callable[[], ProviderIds]
    order: Callable[[str, Callable[[ScaledPool], PoolNodes]], None]

    def answer(self, method: str, request: Any) -> Fields:
        answers: dict[str, Callable[[Any], Fields | None]] = {
            "NodeGroups": lambda _: {"nodeGroups": [each.description() for each in self.groups.values()]},
            "NodeGroupForNode": self._group_for_node,
            "NodeGroupTargetSize": lambda asked: {"targetSize": self._group(asked).pool.entry.target_size},
            "NodeGroupNodes": self._instances,
            "NodeGroupTemplateNodeInfo": self._template,
            "NodeGroupIncreaseSize": self._increase,
            "NodeGroupDecreaseTargetSize": self._decrease,
            "NodeGroupDeleteNodes": self._delete,
        }
        return (answers[method](request) if method in answers else None) or {}

    def _group(self, request: Any) -> NodeGroup:
        if request.id not in self.groups:
            raise GRPCError(Status.NOT_FOUND, f"There is no pool {request.id[:63]!r} with `min` and `max`.")
        return self.groups[request.id]

    def _group_for_node(self, request: Any) -> Fields:
        name, labels = request.node.name, {each.key: each.value for each in request.node.labels}
        found = (each.description() for each in self.groups.values() if each.has(name, labels))
        return {"nodeGroup": next(found, {})}

    def _instances(self, request: Any) -> Fields:
        group = self._group(request)
        return {"instances": list(group.instances(self.provider_ids() if group.pool.entry.nodes else {}))}

    def _template(self, request: Any) -> Fields:
        node = MESSAGES["Node"](**self._group(request).template())
        return {"nodeInfo": node, "nodeBytes": node.SerializeToString()}

    def _increase(self, request: Any) -> None:
        self.order(self._group(request).pool.name, lambda pool: pool.grown(request.delta))

    def _decrease(self, request: Any) -> None:
        name, registered = self._group(request).pool.name, self.provider_ids()
        self.order(name, lambda pool: pool.cancelled(-request.delta, registered))

    def _delete(self, request: Any) -> None:
        group, ids = self._group(request), self.provider_ids()
        for each in request.nodes:
            node_groups.require_same_machine(each.name, each.providerID, ids)
        # Upstream takes these for machines that never joined. Only healing knows when one is safe to delete.
        lost = {node_name(each.name) for each in request.nodes if group.has_lost_its_node(each.name)}
        if going := {node_name(each.name) for each in request.nodes} - lost:
            self.order(group.pool.name, lambda pool: pool.without(going))
        if lost:
            raise InputError(f"{', '.join(sorted(lost))} had joined the cluster, so it is left to healing.")


class Service:
    def __init__(self, backend: Backend, clock: Clock, log: EventLog, threads: Executor) -> None:
        self._backend, self._log, self._threads = backend, log, threads
        self.identities = Identities(backend, clock)
        self._groups: dict[str, Mapping[str, NodeGroup]] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def __mapping__(self) -> dict[str, Handler]:
        return {
            f"/{SERVICE}/{method}": Handler(
                partial(self._handle, method),
                Cardinality.UNARY_UNARY,
                MESSAGES[f"{method}Request"],
                MESSAGES[f"{method}Response"],
            )
            for method in METHODS
        }

    async def _handle(self, method: str, stream: Stream[Any, Any]) -> None:
        certificate = _peer_certificate(stream)
        tenant, request = tenant_named_in(certificate), await stream.recv_message()
        if request is None:
            raise GRPCError(Status.INVALID_ARGUMENT, "The call has no request.")
        is_trusted = method not in _ORDERS and self.identities.is_recent(tenant, _TRUSTED_SECONDS)
        is_trusted = is_trusted and tenant in self._groups
        answer = partial(self._answer, tenant, certificate, method, request, is_trusted=is_trusted)
        try:
            is_in_memory = is_trusted and method not in ("Refresh", "NodeGroupNodes")
            fields = answer() if is_in_memory else await self._in_turn(tenant, answer)
        except UnknownCallerError as error:
            raise GRPCError(Status.UNAUTHENTICATED, str(error)) from None
        except InputError as error:
            raise GRPCError(Status.FAILED_PRECONDITION, str(error)) from None
        except TenantryError as error:
            # The autoscaler would show the text to the tenant, and it may name the management cluster.
            self._log.track_error(f"autoscaler-{method}", str(error), tenant=tenant)
            raise GRPCError(
                Status.UNAVAILABLE, "The controller cannot answer now. Its log says why."
            ) from None
        self._log.track_error(f"autoscaler-{method}", "", tenant=tenant)
        await stream.send_message(MESSAGES[f"{method}Response"](**fields))

    def _answer(
        self, tenant: str, certificate: bytes, method: str, request: Any, *, is_trusted: bool
    ) -> Fields:
        if not is_trusted:
            self.identities.read(tenant)
        files = self.identities.require(tenant, certificate).files
        if method == "Refresh" or not is_trusted:
            self._groups[tenant] = self._backend.groups(tenant, rereads=not is_trusted)
        provider_ids = partial(self._backend.provider_ids, files.get(KUBECONFIG, ""))
        return _Call(self._groups[tenant], provider_ids, partial(self._order, tenant)).answer(method, request)

    def _order(self, tenant: str, pool: str, change: Callable[[ScaledPool], PoolNodes]) -> None:
        entry, groups = self._backend.order(tenant, pool, change), self._groups[tenant]
        self._groups[tenant] = {
            **groups,
            pool: replace(groups[pool], pool=replace(groups[pool].pool, entry=entry)),
        }

    async def _in_turn(self, tenant: str, work: Callable[[], Fields]) -> Fields:
        """The turn lasts until the thread is done, also if the caller has given up by then."""
        turn = self._turns[tenant]
        await turn.acquire()
        done = asyncio.get_running_loop().run_in_executor(self._threads, work)
        done.add_done_callback(lambda _: turn.release())
        return await asyncio.shield(done)


def _peer_certificate(stream: Stream[Any, Any]) -> bytes:
    """grpclib offers only a summary of it."""
    certificate: bytes = stream.peer._transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
    return certificate
