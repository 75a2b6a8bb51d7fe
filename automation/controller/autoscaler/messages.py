"""The messages of cluster-autoscaler's externalgrpc protocol, with only the fields that Tenantry uses."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"
# The values of `instanceState`, and of `instanceErrorClass`.
RUNNING, CREATING, DELETING = 1, 2, 3
OUT_OF_RESOURCES = 1


class Field(NamedTuple):
    number: int
    # A scalar type, or a message's name.
    type: str = "string"
    repeats: bool = False


Fields = Mapping[str, Field]

_ID = {"id": Field(1)}
_DELTA = {"delta": Field(1, "int32"), "id": Field(2)}
_PARTS: dict[str, Fields] = {
    "NodeGroup": {**_ID, "minSize": Field(2, "int32"), "maxSize": Field(3, "int32"), "debug": Field(4)},
    "ExternalGrpcNode": {"providerID": Field(1), "name": Field(2), "labels": Field(3, "Label", repeats=True)},
    "Instance": {**_ID, "status": Field(2, "InstanceStatus")},
    "InstanceStatus": {"instanceState": Field(1, "int32"), "errorInfo": Field(2, "InstanceErrorInfo")},
    "InstanceErrorInfo": {
        "errorCode": Field(1),
        "errorMessage": Field(2),
        "instanceErrorClass": Field(3, "int32"),
    },
    # These are Kubernetes' core/v1. On the wire, a map is a repeated key and value.
    "Node": {
        "metadata": Field(1, "ObjectMeta"),
        "spec": Field(2, "NodeSpec"),
        "status": Field(3, "NodeStatus"),
    },
    "ObjectMeta": {"name": Field(1), "labels": Field(11, "Label", repeats=True)},
    "Label": {"key": Field(1), "value": Field(2)},
    "NodeSpec": {"taints": Field(5, "Taint", repeats=True)},
    "Taint": {"key": Field(1), "value": Field(2), "effect": Field(3)},
    "NodeStatus": {
        "capacity": Field(1, "Resource", repeats=True),
        "allocatable": Field(2, "Resource", repeats=True),
        "conditions": Field(4, "NodeCondition", repeats=True),
    },
    "Resource": {"key": Field(1), "value": Field(2, "Quantity")},
    "Quantity": {"string": Field(1)},
    "NodeCondition": {"type": Field(1), "status": Field(2)},
}
# Each method's request and response. The two for prices, and that for a group's own options, are optional:
# the autoscaler takes UNIMPLEMENTED for an answer.
METHODS: dict[str, tuple[Fields, Fields]] = {
    "Refresh": ({}, {}),
    "Cleanup": ({}, {}),
    "GPULabel": ({}, {}),
    "GetAvailableGPUTypes": ({}, {}),
    "NodeGroups": ({}, {"nodeGroups": Field(1, "NodeGroup", repeats=True)}),
    "NodeGroupForNode": ({"node": Field(1, "ExternalGrpcNode")}, {"nodeGroup": Field(1, "NodeGroup")}),
    "NodeGroupTargetSize": (_ID, {"targetSize": Field(1, "int32")}),
    "NodeGroupNodes": (_ID, {"instances": Field(1, "Instance", repeats=True)}),
    # Up to 1.34 it reads the first, and from 1.35 the second.
    "NodeGroupTemplateNodeInfo": (_ID, {"nodeInfo": Field(1, "Node"), "nodeBytes": Field(2, "bytes")}),
    "NodeGroupIncreaseSize": (_DELTA, {}),
    "NodeGroupDecreaseTargetSize": (_DELTA, {}),
    "NodeGroupDeleteNodes": ({"nodes": Field(1, "ExternalGrpcNode", repeats=True), "id": Field(2)}, {}),
}


def _classes() -> dict[str, Any]:
    messages = dict(_PARTS)
    for method, (request, response) in METHODS.items():
        messages |= {f"{method}Request": request, f"{method}Response": response}
    file = descriptor_pb2.FileDescriptorProto(name="externalgrpc.proto", syntax="proto3")
    kinds = descriptor_pb2.FieldDescriptorProto
    for message, fields in messages.items():
        described = file.message_type.add(name=message)
        for name, each in fields.items():
            label = kinds.LABEL_REPEATED if each.repeats else kinds.LABEL_OPTIONAL
            field = described.field.add(name=name, number=each.number, label=label)
            if each.type in messages:
                field.type, field.type_name = kinds.TYPE_MESSAGE, each.type
            else:
                field.type = getattr(kinds, f"TYPE_{each.type.upper()}")
    return dict(message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))


MESSAGES = _classes()
