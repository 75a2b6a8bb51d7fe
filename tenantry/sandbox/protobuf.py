"""Makes protobuf messages from short descriptions. Only field numbers and types matter on the wire.

A field is `name=number`, then `:type` unless it is a string, and `*` in front if it repeats.
"""

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def message_classes(messages: Mapping[str, str]) -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="sandbox.proto", syntax="proto3")
    for message, fields in messages.items():
        described = file.message_type.add(name=message)
        for repeats, name, number, kind in re.findall(r"(\*?)(\w+)=(\d+):?(\w*)", fields):
            label = _Field.LABEL_REPEATED if repeats else _Field.LABEL_OPTIONAL
            field = described.field.add(name=name, number=int(number), label=label)
            if kind in messages:
                field.type, field.type_name = _Field.TYPE_MESSAGE, kind
            else:
                field.type = getattr(_Field, f"TYPE_{(kind or 'string').upper()}")
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return dict(classes)
