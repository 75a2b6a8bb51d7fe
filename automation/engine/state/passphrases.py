"""Keeps a mistyped passphrase from encrypting a new tenant's stack.

Pulumi checks a passphrase only against the stack that it opens, so for a new stack it takes any. The mistake
would show only once the right one is used again, when nobody knows what was typed.
"""

import base64
import hashlib
import json
import os
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pulumi import automation

from tenantry.automation.engine.state.backend import Backend
from tenantry.clients import secrets
from tenantry.fleet.errors import InputError

# If it is set, a new stack may have a passphrase that opens no other.
NEW_PASSPHRASE_VARIABLE = "TENANTRY_NEW_PASSPHRASE"

# Each costs a Pulumi process and a key derivation.
MOST_TRIED = 8
# Pulumi's own number.
_PBKDF2_ROUNDS = 1_000_000

_lock = threading.Lock()
# The backends and passphrases that this process has seen to belong together.
_confirmed: set[tuple[str, str]] = set()


def require_shared(backend: Backend, project: automation.LocalWorkspace, tenants: Collection[str]) -> None:
    """Refuses a passphrase that opens none of the project's other stacks. Call it before a stack is made.

    A backend may hold several fleets, each with its own passphrase, so the stacks of `tenants` go first.
    """
    if backend.passphrase is None or backend.key_url or os.environ.get(NEW_PASSPHRASE_VARIABLE):
        return
    passphrase = secrets.resolve(backend.passphrase, "the state's passphrase")
    with _lock:
        if (backend.identity, passphrase) in _confirmed:
            return
        refused = []
        # Pulumi Cloud lists a stack as OWNER/NAME, unless its owner is the default one.
        own = {*tenants, *(f"{backend.organization}/{name}" for name in tenants if backend.organization)}
        names = sorted(_stacks_newest_first(backend, project), key=lambda name: name not in own)
        for name in names[:MOST_TRIED]:
            opened = opens(passphrase, _salt_of(project, name))
            if opened:
                _confirmed.add((backend.identity, passphrase))
                return
            if opened is not None:
                refused.append(name)
    if refused:
        raise InputError(
            f"The passphrase from {backend.passphrase} does not open the other stacks in {backend} (tried: "
            f"{', '.join(refused)}), so nothing was encrypted with it. Correct it. If this tenant is meant "
            f"to have a passphrase of its own, run again with {NEW_PASSPHRASE_VARIABLE}=1."
        )


def opens(passphrase: str, salt: str) -> bool | None:
    """Says whether a stack's `encryptionsalt` was made with the passphrase, or None if it is no such salt.

    It is `v1:SALT:v1:NONCE:TEXT`, where the text is a known word under the stack's key.
    """
    try:
        first, key_salt, second, nonce, text = salt.split(":")
        if (first, second) != ("v1", "v1"):
            return None
        key = hashlib.pbkdf2_hmac("sha256", passphrase.encode(), base64.b64decode(key_salt), _PBKDF2_ROUNDS)
        AESGCM(key).decrypt(base64.b64decode(nonce), base64.b64decode(text), None)
    except InvalidTag:
        return False
    except ValueError:
        return None
    return True


def _stacks_newest_first(backend: Backend, project: automation.LocalWorkspace) -> list[str]:
    if backend.folder is None:
        owner = ["--organization", backend.organization] if backend.organization else []
        listed = _pulumi(project, "stack", "ls", "--json", *owner)
        return [each["name"] for each in sorted(listed, key=lambda each: each.get("lastUpdate", ""))][::-1]
    # `stack ls` would parse every stack.
    written = {}
    for pattern in backend.checkpoints_of("*"):
        for checkpoint in pattern.parent.glob(pattern.name):
            with suppress(OSError):
                written[checkpoint.name.rpartition(".json")[0]] = checkpoint.stat().st_mtime_ns
    return sorted(written, key=written.__getitem__, reverse=True)


def _salt_of(project: automation.LocalWorkspace, stack: str) -> str:
    """Returns "" for a stack that has no passphrase or is damaged, which must hold up no other tenant."""
    with suppress(automation.CommandError, KeyError, TypeError, ValueError):
        exported = _pulumi(project, "stack", "export", "--stack", stack)
        return str(exported["deployment"]["secrets_providers"]["state"]["salt"])
    return ""


def _pulumi(project: automation.LocalWorkspace, *command: str) -> Any:
    environment = {**project.env_vars, "PULUMI_HOME": str(project.pulumi_home)}
    return json.loads(project.pulumi_command.run(list(command), project.work_dir, environment).stdout)
