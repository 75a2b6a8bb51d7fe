"""The kinds of value that the files hold, each with the forms it accepts."""

import ipaddress
import os
import re
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar, cast
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema

from tenantry.fleet.findings import MAX_PER_FILE, quoted
from tenantry.fleet.schema.bounded import bounded

MIB = 2**20
GIB = 2**30

VARIABLE_REFERENCE = r"\$\{([A-Z][A-Z0-9_]*)\}"
DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
_SHORT_DNS_NAME = rf"(?![^/]{{254}}){DNS_NAME}"
_LABEL_VALUE = r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_LONGEST_MISTYPED_NAME = 100

# Compiles a pattern when it is first used, and finds it again faster than `re` does.
_compiled = cache(re.compile)


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return cast(CoreSchema, bounded(handler(source)))

    @model_validator(mode="before")
    @classmethod
    def _empty_means_unset(cls, data: Any) -> Any:
        if data is None:
            return {}
        if not isinstance(data, dict):
            return data
        known = _keys_of(cls)
        if len(data) > MAX_PER_FILE:
            # Each unknown key is an error, and no more than these would be shown.
            kept = known.union([key for key in data if key not in known][: MAX_PER_FILE + 1])
            data = {key: value for key, value in data.items() if key in kept}
        return {key: value for key, value in data.items() if value is not None or key not in known}

    def overridden_by(self, other: BaseModel) -> Self:
        """Returns a copy that takes the fields which the other model's file sets explicitly."""
        shared = other.model_fields_set & type(self).model_fields.keys()
        return self.model_copy(update={name: getattr(other, name) for name in shared})


M = TypeVar("M", bound=Model)


def shared(model: type[M]) -> Callable[[], M]:
    """Returns a factory of the model's defaults that makes them once. It is frozen, and fleets are large."""
    return cache(lambda: model())


@cache
def _keys_of(model: type[BaseModel]) -> frozenset[str | None]:
    return frozenset(field.alias for field in model.model_fields.values())


def source_text(value: Any) -> str:
    """Returns a scalar as it was spelt in the file."""
    if type(value) is str:
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(getattr(value, "text", value))
    raise ValueError("must be a single value, not a list, a mapping or nothing")


def matching(pattern: str, expected: str) -> AfterValidator:
    """Returns a validator for text that must match a pattern. `expected` describes it in the error."""

    def check(text: str) -> str:
        if not _compiled(pattern).fullmatch(text):
            raise ValueError(f"{quoted(text)} is not {expected}")
        return text

    return AfterValidator(check)


def parsed(parse: Callable[[str], Any], expected: str, written_as: Any = str) -> PlainValidator:
    """Returns a validator that parses a scalar's text. `expected` describes it in the error."""

    def check(value: Any) -> Any:
        text = source_text(value)
        try:
            return parse(text.strip())
        except ValueError:
            raise ValueError(f"{quoted(text)} is not {expected}{_network_hint(text, parse)}") from None

    return PlainValidator(check, json_schema_input_type=written_as)


def _network_hint(text: str, parse: Callable[[str], Any]) -> str:
    """Suggests the network for an address with a prefix length, which is a common mistake."""
    if parse is ipaddress.IPv4Network:
        with suppress(ValueError):
            return f"; did you mean {ipaddress.IPv4Network(text, strict=False)}?"
    return ""


def one_or_more(item: Any) -> BeforeValidator:
    """Returns a validator for a list that also accepts a single value, as a list of one."""
    return BeforeValidator(
        lambda value: value if isinstance(value, list) else [value], json_schema_input_type=item | list[item]
    )


def skip_under_long_keys(value: Any) -> Any:
    """Empties each entry whose key is far too long for a name, since every error in it would copy the key."""
    if not isinstance(value, dict):
        return value
    return {key: entry if len(str(key)) <= _LONGEST_MISTYPED_NAME else None for key, entry in value.items()}


def _string_matching(pattern: str) -> Any:
    """Returns a string type whose JSON Schema has this pattern."""
    return Annotated[str, WithJsonSchema({"type": "string", "pattern": f"^({pattern})$"})]


def _groups(pattern: str, text: str) -> tuple[Any, ...]:
    if found := re.fullmatch(pattern, text, re.IGNORECASE | re.ASCII):
        return found.groups()
    raise ValueError(text)


def _whole_number(value: Any) -> int:
    text = source_text(value)
    if not re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        raise ValueError(f"{quoted(text)} is not a plain whole number, with no unit or leading zero")
    return int(text)


def _bytes(text: str) -> int:
    # G means Gi, as it does in Proxmox.
    amount, unit = _groups(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([MGT])i?B?", text)
    return int(Fraction(amount) * 1024 ** "MGT".index(unit.upper())) * MIB


def format_size(size: int) -> str:
    return f"{size // GIB}Gi" if size % GIB == 0 else f"{size // MIB}Mi"


def format_gibibytes(size: float) -> str:
    return f"{round(size / GIB, 1):g}Gi"


def parse_seconds(text: str) -> int:
    amount, unit = _groups(r"([1-9][0-9]{0,5}) ?([smhd])", text)
    return int(amount) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[unit.lower()]


class Release(NamedTuple):
    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


def parse_release(text: str) -> Release:
    return Release(*map(int, _groups(r"v?(\d{1,3})\.(\d{1,3})\.(\d{1,3})", text)))


def checked_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        well_formed = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        well_formed = False
    # The value is never echoed, because it may hold a password.
    if not well_formed or re.search(r"\s", text):
        raise ValueError("must be a URL such as https://example.com:8443")
    if parts.username is not None:
        raise ValueError("must not hold a user name or password, since this file is in Git")
    return text.rstrip("/")


def _keeps_a_token_private(url: str) -> str:
    parts = urlsplit(url)
    with suppress(ValueError):
        if parts.scheme == "https" or ipaddress.ip_address(parts.hostname or "").is_loopback:
            return url
    raise ValueError("must start with https://, since every request carries a token")


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Makes a path absolute, relative to the first of the document's folders that has the file."""
    folders: tuple[Path, ...] = (info.context or {}).get("folders", (Path(),))
    expanded = Path.home() / Path(*path.parts[1:]) if path.parts[:1] == ("~",) else path
    places = [(folder / expanded).absolute() for folder in folders]
    # Path.is_file raises if the name is too long.
    return next(filter(os.path.isfile, places[:-1]), places[-1])


def _variable(name: str) -> str:
    # It is never echoed, because it may be the secret itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of a variable, without $, and not its value")
    return name


NAME_PATTERN = r"[a-z]([-a-z0-9]{0,20}[a-z0-9])?"
NAME_RULE = "a name of up to 22 lower-case letters, digits and inner hyphens that starts with a letter"


def is_name(text: str) -> bool:
    return bool(re.fullmatch(NAME_PATTERN, text))


Text = Annotated[str, BeforeValidator(source_text, json_schema_input_type=str | float | bool)]
Whole = Annotated[int, BeforeValidator(_whole_number)]
Name = Annotated[Text, matching(NAME_PATTERN, NAME_RULE)]
HostName = Annotated[
    Text, AfterValidator(str.lower), matching(_SHORT_DNS_NAME, "a host name or IPv4 address")
]
LabelKey = Annotated[
    Text, matching(rf"({_SHORT_DNS_NAME}/)?{_LABEL_VALUE}", "a key such as example.com/tier")
]
LabelValue = Annotated[
    Text, matching(rf"({_LABEL_VALUE})?", "a label value: up to 63 letters, digits and inner -_.")
]
Image = Annotated[Text, matching(r"[a-z0-9][-_./:@A-Za-z0-9]*", "a container image")]
Url = Annotated[Text, AfterValidator(checked_url)]
ApiUrl = Annotated[Url, AfterValidator(_keeps_a_token_private)]
Port = Annotated[Whole, Field(ge=1, le=65535)]
FleetPath = Annotated[Path, AfterValidator(_resolve_path)]
Size = Annotated[
    int,
    parsed(
        _bytes, "a size with a unit, such as 512Mi or 8Gi", _string_matching("[0-9.]+ ?[MGTmgt][iI]?[Bb]?")
    ),
]
Seconds = Annotated[
    int,
    parsed(parse_seconds, "a time with a unit, such as 90s or 15m", _string_matching("[0-9]+ ?[smhdSMHD]")),
]
Version = Annotated[
    Release,
    parsed(parse_release, "a full version, with three numbers", _string_matching(r"[vV]?\d+\.\d+\.\d+")),
]
Address = Annotated[ipaddress.IPv4Address, parsed(ipaddress.IPv4Address, "an IPv4 address")]
Network = Annotated[
    ipaddress.IPv4Network, parsed(ipaddress.IPv4Network, "an IPv4 network such as 10.64.0.0/16")
]


def _address_range(value: Any) -> tuple[ipaddress.IPv4Address, ipaddress.IPv4Address]:
    try:
        first, last = (ipaddress.IPv4Address(part.strip()) for part in source_text(value).split("-"))
    except ValueError:
        raise ValueError("must be two addresses, such as 192.168.1.64-192.168.1.95") from None
    return first, last


AddressRange = Annotated[
    tuple[ipaddress.IPv4Address, ipaddress.IPv4Address],
    PlainValidator(_address_range, json_schema_input_type=str),
]


class SecretRef(Model):
    """Where a secret is found. The files never hold one."""

    env: Annotated[str, AfterValidator(_variable)] | None = None
    file: FleetPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_a_reference(cls, data: Any) -> Any:
        if isinstance(data, str) and (variable := re.fullmatch(VARIABLE_REFERENCE, data)):
            raise ValueError(f"variables are not expanded; write {{env: {variable[1]}}}")
        if not isinstance(data, dict) or len(data) != 1 or None in data.values():
            raise ValueError("a secret is never written here; use {env: NAME} or {file: PATH}")
        return data

    def __str__(self) -> str:
        return f"the variable {self.env}" if self.env else f"the file {self.file}"
