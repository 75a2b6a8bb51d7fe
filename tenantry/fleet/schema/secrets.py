"""`secrets` and `sops` in fleet.yaml, and the logins that take a `{$secret: NAME}`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, PlainValidator, WithJsonSchema, model_validator

from tenantry.fleet.schema.values import (
    NAME_PATTERN,
    Model,
    SecretRef,
    Text,
    checked_url,
    is_name,
    matching,
    source_text,
)
from tenantry.fleet.secret_references import KEY, is_reference

SECRET_NAME = r"[A-Za-z][-_.A-Za-z0-9]{0,62}"
SECRET_NAME_RULE = "a name of up to 63 letters, digits and -_. that starts with a letter"

_REFERENCE_SCHEMA = {
    "type": "object",
    "properties": {KEY: {"type": "string", "pattern": f"^{SECRET_NAME}$"}},
    "required": [KEY],
    "additionalProperties": False,
}
_TENANTS_SCHEMA = {
    "anyOf": [
        {"const": "all"},
        {"type": "array", "items": {"type": "string", "pattern": f"^{NAME_PATTERN}$"}},
    ]
}


def checked_reference(value: Any) -> dict[str, str]:
    """Returns a well-formed reference. No error quotes the value, which may be the secret itself."""
    if not is_reference(value):
        raise ValueError(f"a secret is never written here; use {{{KEY}: NAME}}")
    if len(value) > 1:
        raise ValueError(f"{{{KEY}: NAME}} stands for the whole value; remove the keys beside it")
    if not (isinstance(value[KEY], str) and re.fullmatch(SECRET_NAME, value[KEY])):
        raise ValueError(f"{KEY} takes {SECRET_NAME_RULE}")
    return {KEY: value[KEY]}


def _text_or_reference(value: Any) -> str | dict[str, str]:
    if isinstance(value, dict):
        return checked_reference(value)
    if not (text := source_text(value)):
        raise ValueError("is empty; fill it in")
    return text


def _grantees(value: Any) -> Literal["all"] | list[str]:
    if value == "all":
        return "all"
    if not (isinstance(value, list) and all(isinstance(each, str) and is_name(each) for each in value)):
        raise ValueError("must be `all`, or a list of tenants' names, such as [acme]")
    return value


def _repository_url(text: str) -> str:
    if text.startswith("oci://"):
        return checked_url(text.replace("oci", "https", 1)).replace("https", "oci", 1)
    return checked_url(text)


SecretName = Annotated[Text, matching(SECRET_NAME, SECRET_NAME_RULE)]
# Each holds a reference as the file has it, so it can go into a patch or a release as it is.
Secret = Annotated[dict[str, str], PlainValidator(checked_reference), WithJsonSchema(_REFERENCE_SCHEMA)]
TextOrSecret = Annotated[
    str | dict[str, str],
    PlainValidator(_text_or_reference),
    WithJsonSchema({"anyOf": [{"type": "string"}, _REFERENCE_SCHEMA]}),
]


Grantees = Annotated[Literal["all"] | list[str], PlainValidator(_grantees), WithJsonSchema(_TENANTS_SCHEMA)]


class Grant(SecretRef):
    """Where one of the operator's secrets is found, and which tenants may use it, and so read it."""

    tenants: Grantees

    @model_validator(mode="before")
    @classmethod
    def _is_a_reference(cls, data: Any) -> Any:
        if not isinstance(data, dict) or sum(data.get(key) is not None for key in ("env", "file")) != 1:
            raise ValueError(
                "a secret is never written here; use {env: NAME, tenants: [...]} "
                "or {file: PATH, tenants: [...]}"
            )
        return data

    def covers(self, tenant: str) -> bool:
        return self.tenants == "all" or tenant in self.tenants


class Sops(Model):
    age_key: SecretRef


class RegistryLogin(Model):
    username: TextOrSecret
    password: Secret


class ChartRepository(Model):
    url: Annotated[Text, AfterValidator(_repository_url)]
    username: TextOrSecret | None = None
    password: Secret | None = None

    @model_validator(mode="after")
    def _has_a_whole_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("a login needs both `username` and `password`")
        if self.password and self.url.startswith("oci://"):
            raise ValueError(
                "Pulumi's Helm plugin sends no login to an oci:// repository; remove it here, and run "
                "`docker login` where Tenantry runs"
            )
        return self

    @property
    def login(self) -> dict[str, str | dict[str, str]]:
        """Returns `username` and `password`, or nothing if the repository is open."""
        return (
            {"username": self.username, "password": self.password} if self.username and self.password else {}
        )


def _repository_fields(value: Any) -> Any:
    if isinstance(value, dict | ChartRepository):
        return value
    return {"url": _repository_url(source_text(value))}


# A repository that needs no login may be written as its URL.
ChartRepositoryOrUrl = Annotated[
    ChartRepository, BeforeValidator(_repository_fields, json_schema_input_type=str | ChartRepository)
]
