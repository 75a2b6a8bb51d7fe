"""Gets the credential of a kubeconfig's user: from the kubeconfig, from files, or from an exec plugin."""

import base64
import json
import os
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import IO

import yaml

from tenantry.clients import nameless_files
from tenantry.clients.kubernetes.kubeconfig import (
    AuthProvider,
    Cluster,
    Context,
    ExecPlugin,
    User,
    content_of,
    load_yaml,
)
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError

PLUGIN_SECONDS = 120
_SHOWN_CHARACTERS = 500
_USE_A_PLUGIN = "A runner needs a login that renews itself: give the user an `exec` plugin, or a token."


@dataclass(frozen=True, repr=False)
class Credential:
    # The header's value, and a client certificate and its key in PEM. Each may be empty.
    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""
    expires: float = inf


def credential_of(context: Context, *, refused: Credential | None = None) -> Credential:
    """Returns the user's present credential. A plugin is asked again if its last one was `refused`."""
    user = context.user
    authorization = _authorization(user)
    if user.has_certificate:
        certificate = content_of(user.client_certificate_data, user.client_certificate)
        return Credential(authorization, certificate, content_of(user.client_key_data, user.client_key))
    if user.exec and not authorization:
        return _plugin_for(user.exec, _exec_info(user.exec, context.cluster)).credential(refused)
    return Credential(authorization)


def _authorization(user: User) -> str:
    # The file goes first, since whatever renews the token writes it there.
    if user.token_file and (not user.token or os.access(user.token_file, os.R_OK)):
        return f"Bearer {Path(user.token_file).read_text().strip()}"
    if user.token:
        return f"Bearer {user.token.strip()}"
    if user.username:
        return f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    return f"Bearer {_id_token(user.auth_provider)}" if user.auth_provider else ""


def _id_token(provider: AuthProvider) -> str:
    """Returns the token of kubectl's built-in OIDC login.

    It is not renewed: that may use up the refresh token, and only kubectl stores the next one in the file.
    """
    if provider.name != "oidc":
        raise InputError(
            f"kubectl no longer has the kubeconfig's auth-provider {provider.name!r}. {_USE_A_PLUGIN}"
        )
    token = provider.config.get("id-token", "")
    with suppress(IndexError, KeyError, TypeError, ValueError):
        if json.loads(base64.urlsafe_b64decode(f"{token.split('.')[1]}=="))["exp"] > time.time():
            return token
    raise InputError(
        "The kubeconfig's OIDC id-token is missing or has expired. To renew it, run `kubectl version` with "
        f"that kubeconfig. {_USE_A_PLUGIN}"
    )


def _exec_info(plugin: ExecPlugin, cluster: Cluster) -> str:
    """Returns what a plugin is told in KUBERNETES_EXEC_INFO."""
    spec: dict[str, object] = {"interactive": False}
    if plugin.provide_cluster_info:
        fields = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(cluster.authorities()).decode(),
            "proxy-url": cluster.proxy_url,
        }
        spec["cluster"] = {key: each for key, each in fields.items() if each} | {
            "config": cluster.exec_settings
        }
    return json.dumps({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})


class _Plugin:
    """Runs an exec plugin, and keeps its credential for all of this process's clients until it expires."""

    def __init__(self, settings: ExecPlugin, info: str) -> None:
        self._settings, self._info = settings, info
        self._name = f"The kubeconfig's exec plugin {settings.command}"
        self._lock, self._kept = threading.Lock(), Credential(expires=0)

    def credential(self, refused: Credential | None) -> Credential:
        with self._lock:
            if self._kept is refused or self._kept.expires <= time.time():
                self._kept = self._parse(self._run())
            return self._kept

    def _run(self) -> bytes:
        settings = self._settings
        if settings.interactive_mode == "Always":
            raise InputError(
                f"{self._name} demands a terminal, and Pulumi gives it none. Set its `interactiveMode` to "
                "IfAvailable, and sign in with kubectl first."
            )
        own = {each.name: each.value for each in settings.env}
        # A pipe would not end while a tunnel or an agent that the plugin has started still holds it.
        with nameless_files.holding(b"") as stderr:
            try:
                done = subprocess.run(
                    [settings.command, *settings.args],
                    env={**os.environ, **own, "KUBERNETES_EXEC_INFO": self._info},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    timeout=PLUGIN_SECONDS,
                )
            except OSError as error:
                hint = settings.install_hint.strip() or "Install it where Tenantry runs."
                raise InputError(f"{self._name} cannot be run: {error.strerror}. {hint}") from None
            except subprocess.TimeoutExpired:
                raise TemporaryError(
                    f"{self._name} gave no answer within {PLUGIN_SECONDS} s{_last_words(stderr)}"
                ) from None
            if done.returncode:
                raise TemporaryError(f"{self._name} exited with {done.returncode}{_last_words(stderr)}")
        return done.stdout

    def _parse(self, output: bytes) -> Credential:
        with suppress(AttributeError, KeyError, TypeError, ValueError, yaml.YAMLError):
            status = load_yaml(output.decode())["status"]
            token, expires = status.get("token"), status.get("expirationTimestamp")
            certificate, key = (status.get(f"client{each}Data") or "" for each in ("Certificate", "Key"))
            if bool(certificate) == bool(key) and (token or key):
                return Credential(
                    f"Bearer {token.strip()}" if token else "",
                    certificate.encode(),
                    key.encode(),
                    datetime.fromisoformat(expires).timestamp() if expires else inf,
                )
        raise InputError(
            f"{self._name} printed no ExecCredential with a token, or a certificate and its key."
        )


_plugin_for = lru_cache(16)(_Plugin)


def _last_words(stderr: IO[bytes]) -> str:
    stderr.seek(0)
    text = " ".join(stderr.read().decode(errors="replace").split())
    return f": {text[-_SHOWN_CHARACTERS:]}" if text else "."
