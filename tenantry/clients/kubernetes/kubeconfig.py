"""Reads a kubeconfig by kubectl's rules. Only the current context has to be valid.

A kubeconfig is a secret, so no error quotes it.
"""

import base64
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from tenantry.fleet.document import LOADER
from tenantry.fleet.errors import InputError

_KINDS = ("cluster", "user", "context")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_SECRET_VARIABLE = re.compile(r"(SECRET|TOKEN|PASSWORD|KEY)$", re.IGNORECASE)
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"

Base64 = Annotated[bytes, BeforeValidator(lambda text: base64.b64decode(str(text)))]


class _Entry(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        alias_generator=lambda name: name.replace("_", "-"),
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _null_means_unset(cls, data: Any) -> Any:
        return (
            {key: each for key, each in data.items() if each is not None} if isinstance(data, dict) else data
        )

    def __repr_args__(self) -> list[tuple[str, object]]:
        return []


class Variable(_Entry):
    name: str
    value: str = ""


class ExecPlugin(_Entry):
    model_config = ConfigDict(alias_generator=to_camel)

    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(_Entry):
    name: str
    config: dict[str, str] = Field(default_factory=dict)


class User(_Entry):
    client_certificate: str = ""
    client_certificate_data: Base64 = b""
    client_key: str = ""
    client_key_data: Base64 = b""
    token: str = ""
    token_file: str = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    exec: ExecPlugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, list[str]] = Field(default_factory=dict)

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)

    @property
    def secrets(self) -> set[str]:
        settings = self.auth_provider.config if self.auth_provider else {}
        of_provider = (value for key, value in settings.items() if key.endswith(("-token", "-secret")))
        variables = self.exec.env if self.exec else ()
        of_plugin = (each.value for each in variables if _SECRET_VARIABLE.search(each.name))
        return {self.token, self.password, *of_provider, *of_plugin} - {""}


class Cluster(_Entry):
    server: Annotated[str, Field(min_length=1)]
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: Base64 = b""
    proxy_url: str = ""
    extensions: tuple[dict[str, Any], ...] = ()

    @model_validator(mode="after")
    def _has_a_url(self) -> Self:
        _ = urlsplit(self.url).port
        return self

    @property
    def url(self) -> str:
        """The server's URL. Without a scheme, kubectl speaks plain HTTP."""
        return self.server if "://" in self.server else f"http://{self.server}"

    @property
    def exec_settings(self) -> object:
        """What the kubeconfig has for an exec plugin to know about this cluster."""
        return next(
            (each.get("extension") for each in self.extensions if each.get("name") == _EXEC_EXTENSION), None
        )

    def authorities(self) -> bytes:
        """Returns its CAs in PEM, or nothing if the system's are meant."""
        return content_of(self.certificate_authority_data, self.certificate_authority)


class Context(_Entry):
    """The cluster and the user of a kubeconfig's current context."""

    cluster: Cluster
    user: User


class _Loader(LOADER):  # type: ignore[misc,valid-type]
    """Leaves a date or a lone = as text, as kubectl does."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", yaml.SafeLoader.construct_yaml_str)


def load_yaml(text: str) -> Any:
    """Returns the first document of a text in YAML or JSON."""
    # Not all JSON is YAML to this parser.
    with suppress(ValueError):
        return json.loads(text)
    return next(yaml.load_all(text, _Loader), None)


def content_of(data: bytes, file: str) -> bytes:
    """Returns what a pair of fields gives: the content itself, or else the name of its file."""
    return data or (Path(file).read_bytes() if file else b"")


@lru_cache(16)
def current_context(text: str, description: str = "the kubeconfig") -> Context:
    entries = _current_entries(_load(text, description), description)
    try:
        return Context.model_validate(entries)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        problem = "is missing" if first["type"] == "missing" else "is not valid"
        raise InputError(f"Cannot use {description}: in its current context, `{field}` {problem}.") from None


def standalone(files: Mapping[Path, str], description: str) -> str:
    """Returns one kubeconfig that means in any folder what these files mean to kubectl.

    Pulumi is given this text, and stores it. So one file that already is such a kubeconfig stays as it is.
    """
    written = [_load(text, description) for text in files.values()]
    anchored = [_anchored(each, path.absolute().parent) for path, each in zip(files, written, strict=True)]
    merged = _merged(anchored)
    entries = _current_entries(merged, description)
    if len(files) == 1 and entries == _current_entries(written[0], description):
        return next(iter(files.values()))
    entries["context"] = {**entries["context"], "cluster": "current", "user": "current"}
    lists = {f"{kind}s": [{"name": "current", kind: entries[kind]}] for kind in _KINDS}
    return json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "current", **lists})


def _load(text: str, description: str) -> dict[str, Any]:
    """Returns the name of the current context, and under each kind its entries by name."""
    try:
        data = load_yaml(text) or {}
        by_name = {
            kind: {
                str(each.get("name", "")): dict(each.get(kind) or {}) for each in data.get(f"{kind}s") or ()
            }
            for kind in _KINDS
        }
    except (yaml.YAMLError, AttributeError, TypeError, ValueError):
        raise InputError(f"Cannot use {description}: it is not a kubeconfig in YAML or JSON.") from None
    return {"current": str(data.get("current-context") or ""), **by_name}


def _current_entries(config: dict[str, Any], description: str) -> dict[str, Any]:
    context = config["context"].get(config["current"]) or {}
    cluster = config["cluster"].get(str(context.get("cluster")))
    if not cluster:
        raise InputError(
            f"Cannot use {description}: it has no valid current context. "
            "To choose one, run: kubectl config use-context NAME"
        )
    # A proxy in front of the cluster may need no user.
    return {"context": context, "cluster": cluster, "user": config["user"].get(str(context.get("user")), {})}


def _merged(configs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The first file that sets the current context, or has an entry of some name, wins."""
    by_name = {
        kind: {name: entry for each in reversed(configs) for name, entry in each[kind].items()}
        for kind in _KINDS
    }
    return {"current": next((each["current"] for each in configs if each["current"]), ""), **by_name}


def _anchored(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the config with each relative path resolved against the folder of its file."""

    def absolute(path: str) -> str:
        return path if Path(path).is_absolute() else os.path.normpath(folder / path)

    def anchored(entry: dict[str, Any]) -> dict[str, Any]:
        paths: dict[str, Any] = {key: absolute(str(entry[key])) for key in _FILE_KEYS if entry.get(key)}
        # A bare command is looked for on PATH.
        if isinstance(plugin := entry.get("exec"), dict) and os.sep in str(plugin.get("command")):
            paths["exec"] = {**plugin, "command": absolute(str(plugin["command"]))}
        return entry | paths

    return config | {kind: {name: anchored(each) for name, each in config[kind].items()} for kind in _KINDS}
