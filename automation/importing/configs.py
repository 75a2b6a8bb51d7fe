"""A machine config as data, and which of its values are secret. Nothing here does I/O."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import yaml

from tenantry.fleet import likely_secrets
from tenantry.fleet.findings import Location
from tenantry.fleet.plan.machine_config import value_at
from tenantry.fleet.schema.tenant_file import Patch
from tenantry.fleet.secret_scanning import FREE_FORM_KEYS, find_inline_secrets, strings_in

# Talos's own fields that hold a secret, apart from those that any file is searched for.
_SECRET_FIELDS = re.compile(r"key|secret|\w+EncryptionSecret")
# Talos expands nothing, so in these even a text that looks like a template is the secret itself.
_LOGIN_FIELDS = ("auth", "password", "passphrase", "identityToken", "privateKey")


class _Loader(yaml.SafeLoader):
    """Also reads 0o644 as a number, which is how Talos writes a file's mode."""


_Loader.add_implicit_resolver("!mode", re.compile(r"^0o[0-7]+$"), ["0"])
_Loader.add_constructor("!mode", lambda _, node: int(node.value, 8))


@dataclass(frozen=True, repr=False)
class Config:
    main: Patch
    # Every other document, by its kind and its name if it has one.
    others: Mapping[tuple[str, str], Patch]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a config that talosctl has written."""
        documents = list(filter(None, yaml.load_all(text, _Loader)))
        others = {(each["kind"], each.get("name", "")): each for each in documents if "kind" in each}
        return cls(next(each for each in documents if "kind" not in each), others)

    def at(self, path: str) -> Any:
        return value_at(self.main, path)


def secret_locations(document: Patch) -> set[Location]:
    """Returns where a document holds a text that must be neither shown nor written to a file."""

    def of_talos() -> Iterator[Location]:
        for at, text in strings_in(document):
            # `key` also names a taint's or a selector's, which is short.
            is_a_key = _SECRET_FIELDS.fullmatch(str(at[-1])) and len(text) > 40
            is_a_field = is_a_key or (at[-1] in _LOGIN_FIELDS and text)
            if (is_a_field and not {*at[-2:]} & {*FREE_FORM_KEYS}) or "extraManifestHeaders" in at:
                yield at

    found = (*find_inline_secrets(document), *likely_secrets.find(document))
    return {*of_talos(), *(at for at, _ in found)}
