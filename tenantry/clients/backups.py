"""Stores backups in a folder or in S3.

A backup is one file: a line that names the format, then an encrypted tar. The tar is encrypted in pieces.
Each piece is bound to the tenant, to its position and to whether it is the last, so a backup that was
changed, cut short or moved to another tenant does not open.

The keys are never in a file unencrypted. The snapshot has to be, for talosctl, but that file has no name.
"""

import gzip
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
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING

import obstore
import platformdirs
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from tenantry.clients import nameless_files, s3, secrets
from tenantry.clients.encryption import Cipher
from tenantry.clients.pieces import PieceReader, PieceWriter
from tenantry.clients.request_log import trace
from tenantry.clients.talos.node import TalosNode
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.schema.backups import Backups
from tenantry.fleet.schema.values import SecretRef, is_name

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config

FORMAT = 1

_PIECE_BYTES = 4 * 2**20
_FILE_NAME = re.compile(r"(\d{8}T\d{6}Z)-([0-9a-f]{8})-([a-z]+)(\d*)\.backup")
_SECRETS, _SNAPSHOT = "secrets.yaml", "etcd.snapshot"


@dataclass(frozen=True, order=True)
class Backup:
    """Describes a stored backup by what its file's name and size say. Backups sort by age."""

    name: str
    taken: datetime
    # The first eight characters of the fingerprint of its cluster's CA.
    ca: str
    # Why it was taken: manual, scheduled or upgrade.
    occasion: str
    size: int


@dataclass(frozen=True)
class BackupContents:
    """Holds a decrypted backup. The snapshot's file has no name, and is gone once the backup is closed."""

    secrets: ClusterSecrets
    snapshot: Path


class BackupStore:
    """Takes, lists and opens one tenant's backups."""

    def __init__(self, settings: Backups, tenant: str, state_passphrase: SecretRef | None = None) -> None:
        self._settings, self._tenant = settings, tenant
        self._passphrase = settings.passphrase or state_passphrase or _pulumi_passphrase()
        self._folder = (settings.folder or platformdirs.user_data_path("tenantry") / "backups") / tenant

    def __str__(self) -> str:
        bucket = self._settings.bucket
        return f"{bucket.rstrip('/')}/{self._tenant}".rstrip("/") if bucket else str(self._folder)

    @classmethod
    def tenants_in(cls, settings: Backups) -> list[str]:
        """Lists the tenants that have a place for their backups, whether or not they still exist."""
        root = cls(settings, "")
        if not (settings.bucket or root._folder.exists()):
            return []
        with root._connect("list") as store:
            return sorted(filter(is_name, obstore.list_with_delimiter(store)["common_prefixes"]))

    def list_backups(self) -> list[Backup]:
        """Lists the tenant's backups, oldest first."""
        if not (self._settings.bucket or self._folder.exists()):
            return []
        with self._connect("list") as store:
            files = [
                (_FILE_NAME.fullmatch(each["path"]), each["size"])
                for page in obstore.list(store)
                for each in page
            ]
        return sorted(
            Backup(found[0], datetime.fromisoformat(found[1]), found[2], found[3], size)
            for found, size in files
            if found
        )

    def take(self, node: TalosNode, cluster: ClusterSecrets, occasion: str, spare: str = "") -> str:
        """Stores a snapshot of the node's etcd with the cluster's secrets, and returns the backup's name.

        It then prunes the oldest backups of the same cluster and occasion. Those of an earlier cluster of
        this tenant are never deleted, and nor is the one named `spare`.
        """
        ca, cipher = cluster.fingerprint[:8], self._cipher()
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{ca}-{occasion}.backup"
        with tempfile.TemporaryFile() as snapshot, tempfile.TemporaryFile() as encrypted:
            node.snapshot(nameless_files.path_of(snapshot))
            encrypted.write(f"tenantry-backup {FORMAT}\n".encode())

            def encrypt(piece: bytes, index: int, is_last: bool) -> None:
                encrypted.write(cipher.encrypt(piece, self._label(index, is_last)))

            with (
                PieceWriter(_PIECE_BYTES, encrypt) as plain,
                gzip.GzipFile(fileobj=plain, mode="wb", compresslevel=1) as compressed,
                tarfile.open(fileobj=compressed, mode="w|") as archive,
            ):
                _add_to(archive, _SECRETS, io.BytesIO(cluster.text.encode()))
                _add_to(archive, _SNAPSHOT, snapshot)
            encrypted.seek(0)
            with self._connect("write") as store:
                obstore.put(store, name, iter(partial(encrypted.read, _PIECE_BYTES), b""))
        # The occasion of an upgrade ends in a number, but all upgrades are pruned together.
        self._prune(ca, occasion.rstrip("0123456789"), spare)
        return name

    def _prune(self, ca: str, occasion: str, spare: str) -> None:
        same_series = [each for each in self.list_backups() if (each.ca, each.occasion) == (ca, occasion)]
        for old in (each for each in same_series[: -self._settings.keep] if each.name != spare):
            with self._connect("delete") as store:
                obstore.delete(store, old.name)

    @contextmanager
    def open(self, name: str) -> Iterator[BackupContents]:
        """Downloads a backup, and decrypts all of it."""
        if name not in [each.name for each in self.list_backups()]:
            raise InputError(
                f"{self} has no backup {name!r}. To list them: tenantry backup {self._tenant} --list"
            )
        with tempfile.TemporaryFile() as encrypted, tempfile.TemporaryFile() as snapshot:
            with self._connect("read") as store:
                encrypted.writelines(obstore.get(store, name).stream())
            encrypted.seek(0)
            pieces, text = self._decrypt(name, encrypted), io.BytesIO()
            with tarfile.open(fileobj=io.BufferedReader(PieceReader(pieces)), mode="r|gz") as archive:
                for member in archive:
                    if target := {_SECRETS: text, _SNAPSHOT: snapshot}.get(member.name):
                        shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), target)
            # The archive may end before the last piece, which alone shows that none is missing.
            for _ in pieces:
                pass
            snapshot.flush()
            yield BackupContents(ClusterSecrets(text.getvalue().decode()), nameless_files.path_of(snapshot))

    def _decrypt(self, name: str, encrypted: IO[bytes]) -> Iterator[bytes]:
        header, cipher = re.fullmatch(rb"tenantry-backup (\d+)\n", encrypted.readline(100)), self._cipher()
        if header and int(header[1]) > FORMAT:
            raise TenantryError(f"Backup {name} was written by a newer Tenantry. Upgrade this one.")
        for index in count():
            piece = encrypted.read(_PIECE_BYTES + Cipher.OVERHEAD)
            is_last = len(piece) < _PIECE_BYTES + Cipher.OVERHEAD
            if (plain := cipher.decrypt(piece, self._label(index, is_last))) is None:
                raise InputError(
                    f"Backup {name} does not open: it is damaged, or of another tenant or passphrase."
                )
            yield plain
            if is_last:
                return

    def _label(self, index: int, is_last: bool) -> str:
        """Returns what a piece is bound to. It is part of the stored format, and must not change."""
        return f"{self._tenant} {index} {is_last}"

    def _cipher(self) -> Cipher:
        if self._passphrase is None:
            raise InputError("A backup holds the cluster's CAs, and is encrypted. Set `backups.passphrase`.")
        return Cipher(secrets.resolve(self._passphrase, "the backups' passphrase"))

    @contextmanager
    def _connect(self, verb: str) -> Iterator[LocalStore | S3Store]:
        """Opens the folder or the bucket for one logged operation. A failure is a TemporaryError."""
        settings, outcome = self._settings, "failed"
        try:
            if settings.bucket is None:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                yield LocalStore(self._folder)
            elif s3.has_login():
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
            first_line = str(error).partition("\n")[0]
            raise TemporaryError(f"Cannot {verb} backups in {self}: {first_line}") from None
        finally:
            trace("backups", f"{verb} {self}", outcome)


def _add_to(archive: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = content.seek(0, os.SEEK_END), 0o600
    content.seek(0)
    archive.addfile(member, content)


def _pulumi_passphrase() -> SecretRef | None:
    if file := os.environ.get("PULUMI_CONFIG_PASSPHRASE_FILE"):
        return SecretRef(file=Path(file))
    return SecretRef(env="PULUMI_CONFIG_PASSPHRASE") if os.environ.get("PULUMI_CONFIG_PASSPHRASE") else None
