"""Opens a tenant's SOPS file with the `sops` program."""

import json
import os
import re
import subprocess
from functools import lru_cache
from pathlib import Path

from tenantry.fleet import sops_files
from tenantry.fleet.document import Document
from tenantry.fleet.errors import FileError, InputError, TenantryError
from tenantry.toolchain import tools
from tenantry.toolchain.cache import ToolchainError

_TIMEOUT_SECONDS = 60
_EXIT_WITHOUT_A_KEY = 128
_PRIVATE_KEY = re.compile(r"(?m)^\s*AGE-SECRET-KEY-")
# `sops` prints this in the place of each byte of a !!binary value that JSON cannot hold.
_NOT_UTF_8 = "\ufffd"


def decrypt(document: Document, tenant: str, age_key: str) -> dict[str, str]:
    """Returns the file's secrets by name, if its MAC holds and it names this tenant."""
    if problems := list(sops_files.problems(document, tenant)):
        raise FileError(problems)
    if not _PRIVATE_KEY.search(age_key):
        raise InputError(
            "`sops.ageKey` in fleet.yaml names no private key. Its variable or file must hold what "
            "`age-keygen` writes: the key itself, which starts with AGE-SECRET-KEY-."
        )
    code, output = _run(sops_files.for_sops(document), age_key.replace("\r\n", "\n"))
    if code == _EXIT_WITHOUT_A_KEY:
        problem = (
            "the age key that `sops.ageKey` names does not open it; encrypt it for that key's recipient, "
            "which `age-keygen -y` prints"
        )
    elif code:
        problem = "it is damaged, or was changed without `sops`; restore it, and change it with `sops edit`"
    elif (values := json.loads(output)).pop(sops_files.OWNER) != tenant:
        problem = f"it was made for another tenant; make one that has `{sops_files.OWNER}: {tenant}`"
    elif binary := [name for name, value in values.items() if _NOT_UTF_8 in value]:
        problem = "is not text; store it in base64, with `sops edit`"
        raise FileError([document.finding((name,), problem) for name in binary])
    else:
        return dict(values)
    raise FileError([document.finding((), problem)])


@lru_cache(256)
def _run(encrypted: str, age_key: str) -> tuple[int, str]:
    """Runs `sops` with nothing of this process's environment, so that it finds no other key or login."""
    command = ["--config", os.devnull, "decrypt", "--input-type", "json", "--output-type", "json"]
    try:
        done = subprocess.run(
            [_program(), *command],
            input=encrypted,
            env={"SOPS_AGE_KEY": age_key, "HOME": os.devnull},
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TenantryError(f"`sops` did not end within {_TIMEOUT_SECONDS} s.") from None
    # This says nothing about the file, so it must not be cached.
    if done.returncode < 0:
        raise TenantryError(f"`sops` was stopped by signal {-done.returncode}. Try again.")
    return done.returncode, done.stdout


def _program() -> Path:
    try:
        return tools.sops_program(lambda _: None)
    except ToolchainError as error:
        raise InputError(str(error)) from None
