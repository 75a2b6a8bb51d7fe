"""The autoscaler's client of an externalgrpc server."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import grpc

from tenantry.sandbox import loopback
from tenantry.sandbox.kubernetes.client import Json
from tenantry.sandbox.protobuf import message_classes

_SERVICE = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"
_TIMEOUT_SECONDS = 5
CREATING, DELETING = 2, 3

_PARTS = {
    "Entry": "key=1 value=2",
    "Group": "id=1 min=2:int32 max=3:int32",
    "NamedNode": "provider_id=1 name=2 *labels=3:Entry *annotations=4:Entry",
    "Error": "code=1 message=2 kind=3:int32",
    "State": "state=1:int32 error=2:Error",
    "Instance": "id=1 status=2:State",
    # Of core/v1.
    "Quantity": "text=1",
    "Amount": "key=1 value=2:Quantity",
    "Taint": "key=1 value=2 effect=3",
    "Meta": "name=1 *labels=11:Entry",
    "Spec": "*taints=5:Taint",
    "Status": "*capacity=1:Amount *allocatable=2:Amount",
    "Node": "metadata=1:Meta spec=2:Spec status=3:Status",
}
# Each method's request and reply.
_METHODS = {
    "Refresh": ("", ""),
    "GPULabel": ("", "label=1"),
    "NodeGroups": ("", "*groups=1:Group"),
    "NodeGroupForNode": ("node=1:NamedNode", "group=1:Group"),
    "NodeGroupTargetSize": ("id=1", "size=1:int32"),
    "NodeGroupIncreaseSize": ("delta=1:int32 id=2", ""),
    "NodeGroupDeleteNodes": ("*nodes=1:NamedNode id=2", ""),
    "NodeGroupDecreaseTargetSize": ("delta=1:int32 id=2", ""),
    "NodeGroupNodes": ("id=1", "*instances=1:Instance"),
    "NodeGroupTemplateNodeInfo": ("id=1", "node=1:Node node_bytes=2:bytes"),
    "NodeGroupGetOptions": ("id=1", "options=1:bytes"),
}
_MESSAGES = message_classes(
    _PARTS
    | {f"{name}Request": request for name, (request, _) in _METHODS.items()}
    | {f"{name}Reply": reply for name, (_, reply) in _METHODS.items()}
)


class ProviderError(Exception):
    def __init__(self, code: str, details: str) -> None:
        super().__init__(f"rpc error: code = {code} desc = {details}")
        self.code = code


@dataclass(frozen=True)
class Group:
    id: str
    min: int
    max: int


@dataclass(frozen=True)
class Instance:
    id: str
    state: int
    # Its class and code, as in OutOfResource.NO_ROOM, if it has one.
    error: str = ""
    message: str = ""

    def as_node(self) -> Json:
        """Returns the Node that stands for an instance which has none."""
        return {"metadata": {"name": self.id}, "spec": {"providerID": self.id}}


class Provider:
    def __init__(self, address: str, port: int, name: str, *, cacert: str, key: str, cert: str) -> None:
        """Dials the address, and expects a server that has the name."""
        credentials = grpc.ssl_channel_credentials(cacert.encode(), key.encode(), cert.encode())
        options = {
            "grpc.ssl_target_name_override": name,
            "grpc.enable_http_proxy": 0,
            "grpc.use_local_subchannel_pool": 1,
        }
        target = f"ipv4:{loopback.require(address)}:{port}"
        self._channel = grpc.secure_channel(target, credentials, list(options.items()))
        self._groups_of_nodes: dict[str, Group] = {}

    def close(self) -> None:
        self._channel.close()

    async def refresh(self) -> None:
        self._groups_of_nodes.clear()
        await self._call("Refresh")

    async def gpu_label(self) -> str:
        return str((await self._call("GPULabel")).label)

    async def groups(self) -> list[Group]:
        return [Group(each.id, each.min, each.max) for each in (await self._call("NodeGroups")).groups]

    async def group_of(self, node: Json) -> Group | None:
        key = node["metadata"]["name"] + node["spec"].get("providerID", "")
        if key not in self._groups_of_nodes:
            found = (await self._call("NodeGroupForNode", node=_named(node))).group
            if not found.id:
                return None
            self._groups_of_nodes[key] = Group(found.id, found.min, found.max)
        return self._groups_of_nodes[key]

    async def require_default_options(self, group: str) -> None:
        try:
            options = (await self._call("NodeGroupGetOptions", id=group)).options
        except ProviderError as error:
            if error.code != "UNIMPLEMENTED":
                raise
        else:
            if options:
                raise ProviderError("INTERNAL", "the sandbox does not simulate a group's own options")

    async def target_size(self, group: str) -> int:
        return int((await self._call("NodeGroupTargetSize", id=group)).size)

    async def increase(self, group: str, delta: int) -> None:
        await self._call("NodeGroupIncreaseSize", id=group, delta=delta)

    async def decrease_target(self, group: str, delta: int) -> None:
        await self._call("NodeGroupDecreaseTargetSize", id=group, delta=delta)

    async def delete(self, group: str, nodes: Sequence[Json]) -> None:
        await self._call("NodeGroupDeleteNodes", id=group, nodes=list(map(_named, nodes)))

    async def instances(self, group: str) -> list[Instance]:
        def instance(found: Any) -> Instance:
            state, error = found.status.state, found.status.error
            if not (state and error.code):
                return Instance(found.id, state)
            kind = {1: "OutOfResource", 99: "Other"}.get(error.kind, error.kind)
            return Instance(found.id, state, f"{kind}.{error.code}", error.message)

        return list(map(instance, (await self._call("NodeGroupNodes", id=group)).instances))

    async def template(self, group: str, minor: int) -> Json:
        """Reads the one field that every release of this minor knows."""
        reply = await self._call("NodeGroupTemplateNodeInfo", id=group)
        node = _MESSAGES["Node"].FromString(reply.node_bytes) if minor >= 35 else reply.node
        if not node.ByteSize():
            raise ProviderError("INTERNAL", "the template is empty, on which the real one panics")
        taints = [{"key": each.key, "value": each.value, "effect": each.effect} for each in node.spec.taints]
        return {
            "metadata": {
                "name": node.metadata.name,
                "labels": {each.key: each.value for each in node.metadata.labels},
            },
            "spec": {"taints": taints},
            "status": {
                part: {each.key: each.value.text for each in getattr(node.status, part)}
                for part in ("capacity", "allocatable")
            },
        }

    async def _call(self, method: str, **fields: Any) -> Any:
        call = self._channel.unary_unary(f"{_SERVICE}/{method}")
        request = _MESSAGES[f"{method}Request"](**fields).SerializeToString()
        try:
            reply = await asyncio.to_thread(call, request, timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            raise ProviderError(error.code().name, error.details()) from None
        return _MESSAGES[f"{method}Reply"].FromString(reply)


def _named(node: Json) -> Json:
    metadata = node["metadata"]
    maps = {
        part: [{"key": key, "value": value} for key, value in metadata.get(part, {}).items()]
        for part in ("labels", "annotations")
    }
    return {"name": metadata["name"], "provider_id": node["spec"].get("providerID", ""), **maps}
