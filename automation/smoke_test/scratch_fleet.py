"""Keeps the throwaway tenant in a fleet of its own, in a private folder.

That fleet has the real one's sites and defaults, and its own state, backups and records. So the test writes
to none of the real fleet's, and its state can hold nothing but the throwaway. Every command works on it with
--fleet. It outlasts a kill, and goes once the site is seen to be clean.
"""

import hashlib
import secrets
import shlex
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, Self

import platformdirs
import yaml
from pydantic import BaseModel

from tenantry.automation import private_files
from tenantry.automation.engine.state import locks
from tenantry.fleet.document import WrittenFraction, WrittenInteger
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.loading.fleet import Fleet, load_fleet

_STATE, _PASSPHRASE, _CLAIM = "state", "passphrase", "claim"


def root() -> Path:
    """Returns the folder for all smoke tests' fleets and reports."""
    return platformdirs.user_data_path("tenantry") / "smoke-tests"


@dataclass(frozen=True)
class ScratchFleet:
    folder: Path
    tenant: str

    @classmethod
    def of(cls, fleet_folder: Path, tenant: str) -> Self:
        fleet = hashlib.sha256(bytes(fleet_folder.resolve())).hexdigest()[:12]
        return cls(root() / f"{tenant}-{fleet}", tenant)

    @property
    def argument(self) -> str:
        """The folder as a word for a shell, to go after --fleet."""
        return shlex.quote(str(self.folder))

    @property
    def has_state(self) -> bool:
        """Whether a run has begun. The runner makes this folder before its first write to the site."""
        return (self.folder / _STATE).exists()

    @property
    def claim(self) -> str:
        """The UID of the test's PersistentVolumeClaim, which is part of its volume's name. Empty if none."""
        path = self.folder / _CLAIM
        return path.read_text() if path.exists() else ""

    def note_claim(self, uid: str) -> None:
        private_files.write(self.folder / _CLAIM, uid)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other smoke tests out of the folder. Afterwards, it goes unless it has a state."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locks.exclusive_lock(str(self.folder), "smoke test"))
            except locks.HeldError:
                raise TenantryError("A smoke test of this fleet is running. Let it finish.") from None
            try:
                yield
            finally:
                if not self.has_state:
                    self.delete()

    def new_report_path(self) -> Path:
        """Returns a place outside the scratch fleet, and outside the real fleet's repository."""
        _make_folders(root())
        return root() / f"{self.tenant}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.md"

    def create(self, fleet: Fleet, tenant_file: str) -> None:
        _make_folders(root(), self.folder, self.folder / "tenants")
        private_files.write(self.folder / _PASSPHRASE, secrets.token_urlsafe(32))
        private_files.write(
            self.folder / "fleet.yaml", yaml.dump(_settings(fleet), Dumper=_Dumper, sort_keys=False)
        )
        self.write_tenant(tenant_file)

    def write_tenant(self, text: str) -> None:
        private_files.write(self.folder / "tenants" / f"{self.tenant}.yaml", text)

    def load(self) -> Fleet:
        return load_fleet(self.folder)

    def delete(self) -> None:
        # The state first, since a folder that has one is taken to be whole.
        for folder in (self.folder / _STATE, self.folder):
            shutil.rmtree(folder, ignore_errors=True)


def _make_folders(*folders: Path) -> None:
    for folder in folders:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None


def _settings(fleet: Fleet) -> dict[str, Any]:
    data = _with_absolute_paths(fleet.document.data, fleet.file.model_copy(update={"sites": fleet.sites}))
    defaults = data.get("defaults") or {}
    # An add-on may act outside its cluster, as external-dns does. With `cni: none`, the first is the network.
    add_ons = islice((defaults.get("addOns") or {}).items(), 1 if fleet.file.defaults.cni == "none" else 0)
    return {
        **data,
        "defaults": {**defaults, "addOns": dict(add_ons)},
        "state": {"backend": f"file://{_STATE}", "passphrase": {"file": _PASSPHRASE}},
        "backups": {"folder": "backups"},
        # The forge stays, so that its token is still withheld from Pulumi.
        "runner": {"forge": (data.get("runner") or {}).get("forge")},
    }


def _with_absolute_paths(written: Any, loaded: object) -> Any:
    """Returns a part of fleet.yaml as it was written, but with each path as it was resolved."""
    if isinstance(loaded, Path):
        return str(loaded)
    if isinstance(loaded, BaseModel):
        loaded = {field.alias: getattr(loaded, name) for name, field in type(loaded).model_fields.items()}
    if isinstance(written, dict) and isinstance(loaded, dict):
        return {key: _with_absolute_paths(value, loaded.get(key)) for key, value in written.items()}
    return written


class _Dumper(yaml.SafeDumper):
    """Writes what Tenantry's parser reads back the same: text is quoted, and a number keeps its spelling."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, WrittenInteger | WrittenFraction):
            return yaml.ScalarNode(self.resolve(yaml.ScalarNode, data.text, (True, False)), data.text)  # type: ignore[no-untyped-call]
        if isinstance(data, str):
            return yaml.ScalarNode(self.DEFAULT_SCALAR_TAG, data, style='"')
        return super().represent_data(data)
