"""Says where each tenant's own credential is, with one reference for all of them."""

import os
import re
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from tenantry.fleet.schema.values import NAME_PATTERN, FleetPath, Model, SecretRef, Text

PLACEHOLDER = re.compile(r"(\{tenant\}|\{id\})")
_NAME_IN_VARIABLE = "[A-Z][A-Z0-9_]*"


class SecretTemplate(Model):
    """A reference with `{tenant}` or `{id}` in it. In a variable, the name is in upper case, with _ for -."""

    env: Text | None = None
    file: FleetPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_a_reference(cls, data: Any) -> Any:
        if not isinstance(data, dict) or len(data) != 1 or None in data.values():
            raise ValueError(
                'a secret is never written here; use {env: "NAME_{tenant}"} or {file: "FOLDER/{tenant}"}'
            )
        return data

    @model_validator(mode="after")
    def _differs_by_tenant(self) -> Self:
        # The text is never echoed, because it may be the secret itself.
        text = self.env or str(self.file or "")
        if not PLACEHOLDER.search(text):
            raise ValueError("each tenant needs its own; put {tenant} or {id} in the name, and quote it")
        if set("{}") & set(PLACEHOLDER.sub("", text)):
            raise ValueError("only {tenant} and {id} are filled in")
        # Without a fixed start, a tenant could be named after any variable.
        if self.env and not re.fullmatch(r"[A-Za-z]\w*_(\w|\{tenant\}|\{id\})+", self.env, re.ASCII):
            raise ValueError('must be the name of a variable with a fixed start, such as "TOKEN_{tenant}"')
        return self

    def of(self, tenant: str, number: int) -> SecretRef:
        if self.env:
            return SecretRef(env=_filled(self.env, tenant.upper().replace("-", "_"), number))
        return SecretRef(file=Path(_filled(str(self.file), tenant, number)))

    def covers(self, reference: SecretRef) -> bool:
        """Says whether some name and id would make this the reference of a tenant."""
        if self.env:
            return _matches(self.env, _NAME_IN_VARIABLE, reference.env or "")
        wanted = os.path.normpath(reference.file) if reference.file else ""
        return _matches(os.path.normpath(str(self.file)), NAME_PATTERN, wanted)

    def __str__(self) -> str:
        return f"the variable {self.env}" if self.env else f"the file {self.file}"


def _filled(template: str, tenant: str, number: int) -> str:
    return template.replace("{tenant}", tenant).replace("{id}", str(number))


def _matches(template: str, name_pattern: str, text: str) -> bool:
    patterns = {"{tenant}": f"(?:{name_pattern})", "{id}": "[0-9]+"}
    pattern = "".join(patterns.get(part) or re.escape(part) for part in PLACEHOLDER.split(template))
    return bool(re.fullmatch(pattern, text))
