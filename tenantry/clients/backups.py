"""Backups, in a folder or in S3. Each is one file: a line that names the format, then an encrypted tar.

The tar is encrypted in pieces, each bound to the tenant, its place and whether it is the last. So one that
was changed, cut short or moved to another tenant does not open.
"""

import io
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING

import obstore
import platformdirs
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from tenantry.clients import secrets
from tenantry.clients.encryption import Cipher
from tenantry.clients.request_log import trace
from tenantry.clients.talos.node import TalosNode
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.schema.backups import Backups
from tenantry.fleet.schema.values import SecretRef

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config

FORMAT = 1

_PIECE_BYTES = 4 * 2**20
_NAME = re.compile(r"(\d{8}T\d{6}Z)-([0-9a-f]{8})-([a-z]+)(\d*)\.backup")
_SECRETS, _SNAPSHOT = "secrets.yaml", "etcd.snapshot"
_AWS_LOGINS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI")


@dataclass(frozen=True, order=True)
class Backup:
    name: str
    taken: datetime
    # The start of its cluster's fingerprint.
    ca: str
    # manual, scheduled or upgrade
    occasion: str
    size: int


@dataclass(frozen=True)
class BackupContents:
    secrets: ClusterSecrets
    snapshot: Path


class BackupStore:
    """One tenant's."""

    def __init__(self, settings: Backups, tenant: str, states_passphrase: SecretRef | None = None) -> None:
        self._settings, self._tenant = settings, tenant
        self._passphrase = settings.passphrase or states_passphrase or _pulumis_passphrase()
        self._folder = (settings.folder or platformdirs.user_data_path("tenantry") / "backups") / tenant

    def __str__(self) -> str:
        return (
            f"{self._settings.bucket.rstrip('/')}/{self._tenant}"
            if self._settings.bucket
            else str(self._folder)
        )

    def list_backups(self) -> list[Backup]:
        """Oldest first."""
        if not (self._settings.bucket or self._folder.exists()):
            return []
        with self._store("list") as store:
            files = [
                (_NAME.fullmatch(each["path"]), each["size"]) for page in obstore.list(store) for each in page
            ]
        return sorted(
            Backup(found[0], datetime.fromisoformat(found[1]), found[2], found[3], size)
            for found, size in files
            if found
        )

    def take(self, node: TalosNode, cluster: ClusterSecrets, occasion: str) -> str:
        """Then the oldest of the same cluster and occasion go. Those of a predecessor are never deleted."""
        name, seal = (
            f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{cluster.fingerprint[:8]}-{occasion}.backup",
            self._seal(),
        )
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as plain:
            node.snapshot(Path(folder, _SNAPSHOT))
            Path(folder, _SECRETS).write_text(cluster.text)
            with tarfile.open(fileobj=plain, mode="w:gz", compresslevel=1) as archive:
                for member in (_SECRETS, _SNAPSHOT):
                    archive.add(Path(folder, member), member)
            plain.seek(0)
            with self._store("write") as store:
                obstore.put(store, name, self._sealed(seal, plain))
        alike = [
            each
            for each in self.list_backups()
            if (each.ca, each.occasion) == (cluster.fingerprint[:8], occasion.rstrip("0123456789"))
        ]
        for old in alike[: -self._settings.keep]:
            with self._store("delete") as store:
                obstore.delete(store, old.name)
        return name

    @contextmanager
    def open(self, name: str) -> Iterator[BackupContents]:
        if name not in [each.name for each in self.list_backups()]:
            raise InputError(
                f"{self} has no backup {name!r}. To list them: tenantry backup {self._tenant} --list"
            )
        with (
            tempfile.TemporaryDirectory() as folder,
            tempfile.TemporaryFile() as sealed,
            tempfile.TemporaryFile() as plain,
        ):
            with self._store("read") as store:
                sealed.writelines(obstore.get(store, name).stream())
            sealed.seek(0)
            plain.writelines(self._unsealed(name, sealed))
            plain.seek(0)
            with tarfile.open(fileobj=plain) as archive:
                for member in (_SECRETS, _SNAPSHOT):
                    with Path(folder, member).open("wb") as file:
                        shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file)
            yield BackupContents(ClusterSecrets(Path(folder, _SECRETS).read_text()), Path(folder, _SNAPSHOT))

    def _sealed(self, seal: Cipher, plain: IO[bytes]) -> Iterator[bytes]:
        yield f"tenantry-backup {FORMAT}\n".encode()
        for index in count():
            piece = plain.read(_PIECE_BYTES)
            yield seal.encrypt(piece, f"{self._tenant} {index} {len(piece) < _PIECE_BYTES}")
            if len(piece) < _PIECE_BYTES:
                return

    def _unsealed(self, name: str, sealed: IO[bytes]) -> Iterator[bytes]:
        heading, seal = re.fullmatch(rb"tenantry-backup (\d+)\n", sealed.readline(100)), self._seal()
        if heading and int(heading[1]) > FORMAT:
            raise TenantryError(f"Backup {name} was written by a newer Tenantry. Upgrade this one.")
        for index in count():
            piece = sealed.read(_PIECE_BYTES + Cipher.OVERHEAD)
            is_last = len(piece) < _PIECE_BYTES + Cipher.OVERHEAD
            if (plain := seal.decrypt(piece, f"{self._tenant} {index} {is_last}")) is None:
                raise InputError(
                    f"Backup {name} does not open: it is damaged, or of another tenant or passphrase."
                )
            yield plain
            if is_last:
                return

    def _seal(self) -> Cipher:
        if self._passphrase is None:
            raise InputError("A backup holds the cluster's CAs, and is encrypted. Set `backups.passphrase`.")
        return Cipher(secrets.resolve(self._passphrase, "the backups' passphrase"))

    @contextmanager
    def _store(self, verb: str) -> Iterator[LocalStore | S3Store]:
        settings, outcome = self._settings, "failed"
        try:
            if settings.bucket is None:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                yield LocalStore(self._folder)
            elif any(map(os.environ.get, _AWS_LOGINS)):
                server: S3Config = {"endpoint": settings.endpoint} if settings.endpoint else {}
                client: ClientConfig = {"allow_http": True, "timeout": "10m"}
                yield S3Store.from_url(
                    str(self), config=server, client_options=client, retry_config={"max_retries": 3}
                )
            else:
                raise InputError(
                    f"{settings.bucket} needs a login. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
                )
            outcome = "ok"
        except (BaseError, OSError) as error:
            raise TemporaryError(
                f"Cannot {verb} backups in {self}: {str(error).partition(chr(10))[0]}"
            ) from None
        finally:
            trace("backups", f"{verb} {self}", outcome)


def _pulumis_passphrase() -> SecretRef | None:
    if file := os.environ.get("PULUMI_CONFIG_PASSPHRASE_FILE"):
        return SecretRef(file=Path(file))
    return SecretRef(env="PULUMI_CONFIG_PASSPHRASE") if os.environ.get("PULUMI_CONFIG_PASSPHRASE") else None
