"""Pulumi's property values as Python values. A secret stays wrapped, so it cannot be printed by mistake."""

from typing import Any

from google.protobuf import json_format
from google.protobuf.struct_pb2 import Struct
from pulumi.runtime import rpc
from pydantic import SecretStr

UNKNOWN = rpc.UNKNOWN

Properties = dict[str, Any]


def decode(struct: Struct) -> Properties:
    return {name: decoded(value) for name, value in json_format.MessageToDict(struct).items()}


def encode(properties: Properties) -> Struct:
    return json_format.ParseDict(encoded(properties), Struct())


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decoded, value))
    if isinstance(value, dict):
        if value.get(rpc._special_sig_key) != rpc._special_secret_sig:
            return {name: decoded(item) for name, item in value.items()}
        inner = decoded(value["value"])
        return SecretStr(inner) if isinstance(inner, str) and inner != UNKNOWN else inner
    return value


def encoded(value: Any) -> Any:
    if isinstance(value, SecretStr):
        return {rpc._special_sig_key: rpc._special_secret_sig, "value": value.get_secret_value()}
    if isinstance(value, list | tuple):
        return list(map(encoded, value))
    if isinstance(value, dict):
        return {name: encoded(item) for name, item in value.items()}
    return value
