"""Stores backups in a folder or in S3.

The keys are never in a file unencrypted. The snapshot has to be, for talosctl, but that file has no name.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

import obstore
import platformdirs
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from tenantry.clients import age, backup_format, nameless_files, s3, secrets
from tenantry.clients.request_log import trace
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.backups import Backups
from tenantry.fleet.schema.values import SecretRef, is_name

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config

_UPLOADED_BYTES = 4 * 2**20
_FILE_NAME = re.compile(r"(\d{8}T\d{6}Z)-([0-9a-f]{8})-([a-z]+)(\d*)\.backup")
_NO_KEY = (
    "A backup holds the cluster's CAs, and is encrypted. Set `backups.passphrase` or `backups.ageKey` in "
    "fleet.yaml."
)


class SnapshotSource(Protocol):
    """A control-plane node, or a hosted etcd."""

    def snapshot(self, target: Path) -> None: ...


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

    def take(self, source: SnapshotSource, cluster: ClusterSecrets, occasion: str, spare: str = "") -> str:
        """Stores a snapshot of etcd with the cluster's secrets, and returns the backup's name.

        It then prunes the oldest backups of the same cluster and occasion. Those of an earlier cluster of
        this tenant are never deleted, and nor is the one named `spare`.
        """
        ca = cluster.fingerprint[:8]
        key = self._keys() if self._settings.age_key else age.Passphrase(self._read_passphrase(_NO_KEY))
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{ca}-{occasion}.backup"
        with _temporary_files() as (snapshot, encrypted):
            source.snapshot(nameless_files.path_of(snapshot))
            backup_format.write(encrypted, key, self._tenant, cluster.text, snapshot)
            encrypted.seek(0)
            with self._connect("write") as store:
                obstore.put(store, name, iter(partial(encrypted.read, _UPLOADED_BYTES), b""))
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
            no_passphrase = f"Backup {name} is encrypted with a passphrase. Set `backups.passphrase` to it."
            text = backup_format.read(
                encrypted,
                snapshot,
                name=name,
                tenant=self._tenant,
                keys=self._keys,
                passphrase=partial(self._read_passphrase, no_passphrase),
            )
            yield BackupContents(ClusterSecrets(text), nameless_files.path_of(snapshot))

    def _keys(self) -> age.Keys:
        if (reference := self._settings.age_key) is None:
            raise InputError("This backup is encrypted with an age key. Set `backups.ageKey` to it.")
        purpose = "the backups' age key"
        return age.Keys(secrets.resolve(reference, purpose), f"{purpose} from {reference}")

    def _read_passphrase(self, error_without_one: str) -> str:
        if self._passphrase is None:
            raise InputError(error_without_one)
        return secrets.resolve(self._passphrase, "the backups' passphrase")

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


def has_recent(backups: Iterable[Backup], cluster: ClusterSecrets, occasion: str, now: datetime) -> bool:
    """Says whether an earlier attempt has taken this backup, which another would push towards its pruning."""
    ending = f"{cluster.fingerprint[:8]}-{occasion}.backup"
    return any(each.name.endswith(ending) and now - each.taken < timedelta(days=1) for each in backups)


@contextmanager
def _temporary_files() -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Yields the two files in which a backup is made, and says so if their disk fails."""
    try:
        with tempfile.TemporaryFile() as snapshot, tempfile.TemporaryFile() as encrypted:
            yield snapshot, encrypted
    except OSError as error:
        raise TemporaryError(
            f"Cannot make a backup in {tempfile.gettempdir()}: {error.strerror or error}. "
            "It needs room there for twice the size of etcd."
        ) from None


def _pulumi_passphrase() -> SecretRef | None:
    if file := os.environ.get("PULUMI_CONFIG_PASSPHRASE_FILE"):
        return SecretRef(file=Path(file))
    return SecretRef(env="PULUMI_CONFIG_PASSPHRASE") if os.environ.get("PULUMI_CONFIG_PASSPHRASE") else None
