"""Reaches the files of a folder or S3 backend directly. Pulumi cannot open or remove a damaged stack."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from tenantry.automation.engine.state import s3_stamps
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.locks import Holder
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.clients import s3
from tenantry.clients.waiting import TemporaryError

_STACKS, _LOCKS = ".pulumi/stacks/tenantry", ".pulumi/locks/organization/tenantry"
_FORMAT = 3


def read_stack(backend: Backend, stack: str) -> StoredStack | None:
    """Returns the stack's state without its secrets, and spares the start of a Pulumi process.

    None leaves it to Pulumi, which knows every backend and format, and says what is wrong with a stack.
    """
    with suppress(TemporaryError, AttributeError, KeyError, TypeError, ValueError):
        files = StateFiles.of(backend)
        found = files.checkpoints(stack) if files else {}
        # Of a plain and a compressed file, Pulumi takes the newer.
        if len(found) == 1 and (content := json.loads(found[f"{stack}.json"]))["version"] == _FORMAT:
            return StoredStack.of(content["checkpoint"].get("latest"))
    return None


class StateFiles:
    def __init__(self, backend: Backend, store: LocalStore | S3Store) -> None:
        self._backend, self._store = backend, store

    @classmethod
    def of(cls, backend: Backend) -> "StateFiles | None":
        """Returns None for a backend that only Pulumi can reach."""
        if backend.folder:
            return cls(backend, LocalStore(backend.folder)) if backend.folder.is_dir() else None
        parts = urlsplit(backend.url)
        query = dict(parse_qsl(parts.query))
        # Without a login in the environment, the client would look for a login in other places than Pulumi.
        if parts.scheme != "s3" or "profile" in query or not s3.has_login():
            return None
        prefix = "/".join(filter(None, [query.get("prefix", "").strip("/"), parts.path.strip("/")]))
        store = S3Store(
            parts.netloc,
            prefix=prefix or None,
            config=s3_stamps.server_of(query),
            client_options={"allow_http": True},
            retry_config={"max_retries": 3},
        )
        return cls(backend, store)

    def lock_holders(self, stack: str) -> list[Holder]:
        holders = []
        with self._reporting_errors():
            for path in [each["path"] for page in self._store.list(f"{_LOCKS}/{stack}/") for each in page]:
                # A lock may go meanwhile, and Pulumi keeps files of other kinds beside it.
                with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
                    lock = json.loads(self._read(path))
                    since = datetime.fromisoformat(lock["timestamp"])
                    holders.append(Holder(lock["username"], lock["hostname"], lock["pid"], since))
        return holders

    def checkpoints(self, stack: str) -> dict[str, bytes]:
        """Returns the stack's files by their names. It may be kept plain, or compressed."""
        found = {}
        for name in (f"{stack}.json", f"{stack}.json.gz"):
            with self._reporting_errors(), suppress(FileNotFoundError):
                found[name] = self._read(f"{_STACKS}/{name}")
        return found

    def previous_checkpoint(self, stack: str) -> bytes | None:
        """Returns the copy that Pulumi makes of a stack's file before it writes the next."""
        with self._reporting_errors(), suppress(FileNotFoundError):
            return self._read(f"{_STACKS}/{stack}.json.bak")
        return None

    def delete_checkpoint(self, name: str) -> None:
        for path in (f"{_STACKS}/{name}", f"{_STACKS}/{name}.attrs"):
            with self._reporting_errors(), suppress(FileNotFoundError):
                self._store.delete(path)

    def write(self, path: str, content: bytes) -> str:
        """Writes a file in the backend, and returns where it is."""
        with self._reporting_errors():
            self._store.put(path, content)
        if self._backend.folder:
            (self._backend.folder / path).chmod(0o600)
        return f"{self._backend.folder or str(self._backend).rstrip('/')}/{path}"

    def _read(self, path: str) -> bytes:
        return bytes(obstore.get(self._store, path).bytes())

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            first_line = str(error).partition("\n")[0]
            raise TemporaryError(f"Cannot use the files of {self._backend}: {first_line}") from None
