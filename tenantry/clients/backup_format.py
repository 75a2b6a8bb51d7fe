"""Writes and reads a backup's file: a gzipped tar, encrypted with age.

The tar names its tenant, so a backup that was moved to another does not open. Format 1, which is only read,
has an encryption of its own.
"""

import gzip
import io
import json
import os
import shutil
import tarfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import IO

from tenantry.clients import age, pipes
from tenantry.clients.encryption import Cipher
from tenantry.fleet.errors import InputError, TenantryError

FORMAT = 2

_DESCRIPTION, _SECRETS, _SNAPSHOT = "backup.json", "secrets.yaml", "etcd.snapshot"
_FORMAT_1_HEADER = b"tenantry-backup 1\n"
_FORMAT_1_PIECE_BYTES = 4 * 2**20 + Cipher.OVERHEAD


def write(
    encrypted: IO[bytes], key: age.Keys | age.Passphrase, tenant: str, secrets: str, snapshot: IO[bytes]
) -> None:
    def write_archive(plain: IO[bytes]) -> None:
        description = json.dumps({"format": FORMAT, "tenant": tenant})
        with (
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=plain) as compressed,
            tarfile.open(fileobj=compressed, mode="w|") as archive,
        ):
            _add_to(archive, _DESCRIPTION, io.BytesIO(description.encode()))
            _add_to(archive, _SECRETS, io.BytesIO(secrets.encode()))
            _add_to(archive, _SNAPSHOT, snapshot)

    with pipes.output_of(write_archive) as plain:
        key.encrypt(plain, encrypted)


def read(
    encrypted: IO[bytes],
    snapshot: IO[bytes],
    *,
    name: str,
    tenant: str,
    keys: Callable[[], age.Keys],
    passphrase: Callable[[], str],
) -> str:
    """Decrypts all of a backup, writes its snapshot, and returns its secrets. It asks for what opens it."""
    start = encrypted.read(len(age.PASSPHRASE_START))
    encrypted.seek(0)
    description, secrets = io.BytesIO(), io.BytesIO()
    decrypt: Callable[[IO[bytes], IO[bytes]], None]
    if start.startswith(_FORMAT_1_HEADER):
        decrypt, opener = partial(_decrypt_format_1, Cipher(passphrase()), tenant), "tenant or passphrase"
        description.write(json.dumps({"format": 1, "tenant": tenant}).encode())
    elif start == age.PASSPHRASE_START:
        decrypt, opener = age.Passphrase(passphrase()).decrypt, "passphrase"
    elif start.startswith(age.FIRST_LINE):
        decrypt, opener = keys().decrypt, "key"
    else:
        raise InputError(f"Backup {name} does not open: it is damaged, or is no backup.")
    targets = {_DESCRIPTION: description, _SECRETS: secrets, _SNAPSHOT: snapshot}
    try:
        with pipes.output_of(partial(decrypt, encrypted)) as plain:
            found = _extract(plain, targets)
    except (age.DecryptionError, tarfile.TarError, zlib.error):
        raise InputError(f"Backup {name} does not open: it is damaged, or of another {opener}.") from None
    _check_description(description.getvalue(), name, tenant)
    if missing := {_SECRETS, _SNAPSHOT} - found:
        raise InputError(f"Backup {name} does not open: it has no {min(missing)}.")
    snapshot.flush()
    return secrets.getvalue().decode()


def _add_to(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = content.seek(0, os.SEEK_END), 0o600
    content.seek(0)
    archive.addfile(member, content)


def _extract(plain: IO[bytes], targets: dict[str, IO[bytes]]) -> set[str]:
    """Copies each member that has a target, and returns the names of all members."""
    with tarfile.open(fileobj=plain, mode="r|gz") as archive:
        for member in archive:
            if member.name in targets:
                shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), targets[member.name])
        return {*archive.getnames()}


def _check_description(text: bytes, name: str, tenant: str) -> None:
    with suppress(KeyError, TypeError, ValueError):
        description = json.loads(text)
        if description["format"] > FORMAT:
            raise TenantryError(f"Backup {name} was written by a newer Tenantry. Upgrade this one.")
        if description["tenant"] == tenant:
            return
    raise InputError(f"Backup {name} does not open: its {_DESCRIPTION} does not name {tenant}.")


def _decrypt_format_1(cipher: Cipher, tenant: str, encrypted: IO[bytes], plain: IO[bytes]) -> None:
    """Each piece is bound to the tenant, to its position and to whether it is the last."""
    encrypted.seek(len(_FORMAT_1_HEADER))
    for index in count():
        piece = encrypted.read(_FORMAT_1_PIECE_BYTES)
        is_last = len(piece) < _FORMAT_1_PIECE_BYTES
        if (decrypted := cipher.decrypt(piece, f"{tenant} {index} {is_last}")) is None:
            raise age.DecryptionError
        plain.write(decrypted)
        if is_last:
            return
