"""Where a fleet's Pulumi state is, and what encrypts it."""

import hashlib
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs

from tenantry.automation import private_files
from tenantry.automation.engine.state import s3_stamps
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.state import backend_problem, is_pulumi_cloud, key_url
from tenantry.fleet.schema.values import SecretRef
from tenantry.fleet.secret_variables import STATE_FILES

# Tells a workspace, and a user of `tenantry env`, the URL of the key that encrypts the stacks.
KEY_URL_VARIABLE = "TENANTRY_SECRETS_PROVIDER"

_STACKS = ".pulumi/stacks/tenantry"
_BACKEND = "PULUMI_BACKEND_URL"
_PASSPHRASE = "PULUMI_CONFIG_PASSPHRASE"
_PASSPHRASE_FILE = "PULUMI_CONFIG_PASSPHRASE_FILE"


@dataclass(frozen=True)
class Backend:
    """A Pulumi backend, with what encrypts the stacks in it."""

    url: str
    # It may be None on Pulumi Cloud, which keeps the key itself, and with a `key_url`.
    passphrase: SecretRef | None
    # The folder that Tenantry chose, because the user named no backend.
    fallback: Path | None = None
    # The owner of the stacks on Pulumi Cloud. With None, Pulumi chooses.
    organization: str | None = None
    # A key in a key service. With it, the passphrase only opens stacks that have yet to move, and backups.
    key_url: str | None = None

    @classmethod
    def throwaway(cls, folder: str) -> "Backend":
        """Returns a backend in an empty folder, for a preview of a stack that does not exist."""
        passphrase = Path(folder, "passphrase")
        private_files.write(passphrase, secrets.token_urlsafe())
        return cls(f"file://{folder}", SecretRef(file=passphrase))

    @cached_property
    def folder(self) -> Path | None:
        return _folder_of(self.url)

    @property
    def identity(self) -> str:
        """Returns a text that tells this set of stacks from any other. It may hold a password."""
        return f"{self.url} {self.organization}" if self.organization else self.url

    @property
    def notice(self) -> str | None:
        if problem := backend_problem(self.url):
            return f"Check the backend's URL: {problem}."
        if self.fallback is None:
            return None
        return (
            f"No backend is set, so the state and its passphrase are in {self.fallback}. They hold "
            "the clusters' CAs: back them up, or set `state` in fleet.yaml."
        )

    def __str__(self) -> str:
        """Returns the URL without a login, since a database's may hold its password."""
        parts = urlsplit(self.url)
        url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        return f"the organization {self.organization} at {url}" if self.organization else url

    def checkpoints_of(self, stack: str) -> list[Path]:
        """Lists where a folder backend may keep the stack: plain, or compressed."""
        if self.folder is None:
            return []
        stacks = self.folder / _STACKS
        return [stacks / f"{stack}.json", stacks / f"{stack}.json.gz"]

    def remote_stamps(self) -> dict[str, str] | None:
        """Returns the stamps of all stacks in a bucket. None means that this backend does not give them."""
        return s3_stamps.read(self.url, _STACKS) if self.url.startswith("s3://") else None

    def stacks(self) -> set[str] | None:
        """Returns the names of its stacks, or None if it cannot list them without Pulumi."""
        if self.folder is None:
            stamps = self.remote_stamps()
            return None if stamps is None else {*stamps}
        found = (path for pattern in self.checkpoints_of("*") for path in pattern.parent.glob(pattern.name))
        return {path.name.partition(".")[0] for path in found}

    def stamp_of(self, stack: str) -> str:
        """Returns a text that changes whenever anyone writes the stack, or "" if none is to be had."""
        if self.folder is None:
            return (self.remote_stamps() or {}).get(stack, "")
        for checkpoint in self.checkpoints_of(stack):
            with suppress(OSError):
                found = checkpoint.stat()
                return f"{found.st_size} {found.st_mtime_ns}"
        return ""

    def variables(self) -> dict[str, str | SecretRef | None]:
        from_environment = self.url == os.environ.get(_BACKEND)
        backend = SecretRef(env=_BACKEND) if from_environment else self.url
        key = {KEY_URL_VARIABLE: self.key_url} if self.key_url else {}
        files = _absolute_login_files()
        return {_BACKEND: backend, _PASSPHRASE: self.passphrase, _PASSPHRASE_FILE: None, **key, **files}

    def prepare(self) -> None:
        """Makes what a first run needs. Commands that only read leave this out."""
        if self.folder is None:
            return
        try:
            for folder in filter(None, [self.fallback, self.folder]):
                folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the state folder {self.folder}: {error.strerror}.") from None
        if self.fallback and self.passphrase == _generated(self.fallback) and not any(self.folder.iterdir()):
            private_files.write(self.fallback / "passphrase", secrets.token_urlsafe(32), keep_existing=True)


def backend_of(fleet: Fleet) -> Backend:
    """Chooses the fleet's backend: from fleet.yaml, else from the environment, else a local folder."""
    settings = fleet.file.state
    backend = settings.backend or os.environ.get(_BACKEND)
    if settings.organization and not is_pulumi_cloud(backend or ""):
        raise InputError(
            "`state.organization` is set in fleet.yaml, but the backend is not Pulumi Cloud. "
            "Set `state.backend` to its URL, such as https://api.pulumi.com, or remove the organization."
        )
    if not backend:
        return _fallback(fleet)
    if "://" not in backend:
        raise InputError(f"{_BACKEND} is not a URL such as s3://bucket or file:///srv/state.")
    if folder := _folder_of(backend):
        base = fleet.home if settings.backend else Path()
        backend = f"file://{(base / folder).absolute()}{''.join(backend.partition('?')[1:])}"
    if settings.secrets_provider == "passphrase" and is_pulumi_cloud(backend):
        raise InputError(
            "On Pulumi Cloud, `state.secretsProvider` cannot be `passphrase`. Give it a key's URL, such as "
            "hashivault://tenantry, or remove it to use Pulumi Cloud's own key."
        )
    passphrase, key = settings.passphrase or _passphrase_in_environment(), key_url(settings.secrets_provider)
    if not (passphrase or key or backend.startswith("https://")):
        raise InputError(
            "The state holds the clusters' CAs, and needs a passphrase. Set `state.passphrase` or "
            f"`state.secretsProvider` in fleet.yaml, or the variable {_PASSPHRASE}."
        )
    return Backend(backend, passphrase, organization=settings.organization, key_url=key)


def is_ephemeral() -> bool:
    """Says whether this machine's disk goes with the job."""
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


def _fallback(fleet: Fleet) -> Backend:
    if is_ephemeral():
        raise InputError(
            "No backend is set, and in CI a local state would be lost with the job, along with the "
            f"clusters' CAs. Set `state.backend` in fleet.yaml, or the variable {_BACKEND}."
        )
    path = fleet.home.resolve()
    name = f"{path.parent.name}-{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    folder = platformdirs.user_data_path("tenantry") / "fleets" / name
    settings = fleet.file.state
    return Backend(
        f"file://{folder / 'state'}",
        settings.passphrase or _generated(folder),
        folder,
        key_url=key_url(settings.secrets_provider),
    )


def _generated(folder: Path) -> SecretRef:
    return SecretRef(file=folder / "passphrase")


def _passphrase_in_environment() -> SecretRef | None:
    if os.environ.get(_PASSPHRASE):
        return SecretRef(env=_PASSPHRASE)
    return SecretRef(file=Path(os.environ[_PASSPHRASE_FILE])) if os.environ.get(_PASSPHRASE_FILE) else None


def _absolute_login_files() -> dict[str, str]:
    """Returns the login's variables that hold a relative path, for Pulumi, which works in another folder."""
    named = {name: Path(os.environ[name]) for name in STATE_FILES if os.environ.get(name)}
    relative = {name: path for name, path in named.items() if not path.is_absolute()}
    # A variable may hold the secret itself by mistake, and `tenantry env` prints these.
    return {name: str(path.absolute()) for name, path in relative.items() if os.access(path, os.F_OK)}


def _folder_of(backend: str) -> Path | None:
    is_local = backend.startswith("file://")
    return Path(backend.removeprefix("file://").partition("?")[0]).expanduser() if is_local else None
