"""Reads commits as data. Nothing is checked out, so no hook, filter or program of theirs runs."""

import io
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from tenantry.clients.request_log import trace
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.document import MAX_BYTES
from tenantry.fleet.errors import InputError

TOKEN_VARIABLE = "TENANTRY_GIT_TOKEN"

_SECONDS = 120
_LINK, _FILE = "120000", "100"
_MOST_FILES = 20_000


class GitError(InputError):
    pass


@dataclass(frozen=True)
class Repository:
    path: Path

    @classmethod
    def containing(cls, folder: Path) -> tuple[Self, str]:
        """With the folder's path inside it."""
        try:
            top, inside = cls(folder)._text("rev-parse", "--show-toplevel", "--show-prefix").split("\n")[:2]
        except GitError:
            raise InputError(f"{folder} is not in a Git repository.") from None
        return cls(Path(top)), inside.rstrip("/")

    @classmethod
    def mirror(cls, path: Path) -> Self:
        path.mkdir(parents=True, exist_ok=True)
        cls(path)._text("init", "--quiet", "--bare")
        return cls(path)

    def fetch(self, url: str, reference: str) -> str:
        """The newest commit of a branch, or of HEAD."""
        try:
            self._text("fetch", "--quiet", "--no-tags", "--depth=1", "--", url, f"+{reference}:refs/fleet")
        except GitError as error:
            raise TemporaryError(str(error)) from None
        return self.commit("refs/fleet")

    def tracks(self, inside: str) -> bool:
        return bool(self._text("ls-files", "--", inside or "."))

    def upstream(self) -> tuple[str, str]:
        """The URL and the reference that the current branch pulls from, or with no remote, the branch."""
        branch = self._text("rev-parse", "--symbolic-full-name", "HEAD").strip()
        tracked = "--format=%(upstream:remotename) %(upstream:remoteref)"
        if len(found := self._text("for-each-ref", tracked, branch).split()) != 2 or found[0] == ".":
            if self._text("remote").strip():
                # It may be anyone's unreviewed work.
                raise InputError(
                    f"The branch of {self.path} pulls from no remote. Switch, or give --repository."
                )
            return str(self.path), branch
        url = self._text("remote", "get-url", found[0]).strip()
        return url if ":" in url else str(self.path / url), found[1]

    def commit(self, reference: str) -> str:
        try:
            return self._text("rev-parse", "--verify", "--end-of-options", f"{reference}^{{commit}}").strip()
        except GitError:
            raise InputError(f"{self.path} has no commit {reference!r}. In CI, fetch it first.") from None

    def merged(self, base: str, head: str) -> str:
        """The tree that merging would give. A branch that is behind must not seem to undo what it lacks."""
        try:
            return self._text("merge-tree", "--write-tree", "--no-messages", base, head).strip()
        except GitError as error:
            raise InputError(
                f"{head[:12]} cannot be merged into {base[:12]}. Resolve its conflicts, and fetch the whole "
                f"history; this takes Git 2.38. {error}"
            ) from None

    def has_uncommitted_changes(self, inside: str) -> bool:
        """Whether the working tree's folder is other than HEAD has it."""
        return bool(self._text("status", "--porcelain", "--", inside or "."))

    def export(self, tree: str, inside: str, target: Path) -> None:
        """A link comes out leading nowhere, and a file that is too large, empty but for its size."""
        listed = self._text("ls-tree", "-r", "-l", "-z", tree, "--", f"{inside}/" if inside else ".")
        rows = [re.split(r"\s+", row, maxsplit=4) for row in listed.split("\0") if row]
        if len(rows) > _MOST_FILES:
            raise InputError(f"{inside or '.'} holds more than {_MOST_FILES:,} files; keep the fleet apart.")
        small = [name for mode, _, name, size, _ in rows if mode.startswith(_FILE) and int(size) <= MAX_BYTES]
        contents = self._blobs(small)
        target.mkdir(parents=True, exist_ok=True)
        for mode, _, name, _, written in rows:
            relative = PurePosixPath(written).relative_to(inside)
            if ".." in relative.parts or len(relative.parts) > 3:
                continue
            (path := target / relative).parent.mkdir(parents=True, exist_ok=True)
            if mode == _LINK:
                path.symlink_to(path.name)
            elif mode.startswith(_FILE):
                with path.open("xb") as file:
                    file.write(contents[name]) if name in contents else file.truncate(MAX_BYTES + 1)

    def _blobs(self, names: list[str]) -> dict[str, bytes]:
        unique = list(dict.fromkeys(names))
        stream, blobs = io.BytesIO(self._run("cat-file", "--batch", given="\n".join(unique))), {}
        for name in unique:
            blobs[name] = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
        return blobs

    def _text(self, *arguments: str) -> str:
        return os.fsdecode(self._run(*arguments))

    def _run(self, *arguments: str, given: str = "") -> bytes:
        try:
            done = subprocess.run(
                ["git", "--literal-pathspecs", *_settings(), "-C", self.path, *arguments],
                input=given.encode(),
                capture_output=True,
                timeout=_SECONDS,
                env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
            )
        except FileNotFoundError:
            raise InputError("git is not on PATH. Install it.") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"`git {arguments[0]}` did not end within {_SECONDS} s.") from None
        trace("git", arguments[0], done.returncode)
        if done.returncode:
            said = re.sub(r"://[^/\s]*@", "://", done.stderr.decode(errors="replace").strip())
            raise GitError(f"`git {arguments[0]}` failed. {said}".strip())
        return done.stdout


def _settings() -> list[str]:
    """The helper reads the token from its environment, so that it is in no process's arguments."""
    helper = f'!f() {{ printf "username=oauth2\\npassword=%s\\n" "${TOKEN_VARIABLE}"; }}; f'
    login = ["credential.helper=", f"credential.helper={helper}"] if os.environ.get(TOKEN_VARIABLE) else []
    settings = ("gc.autoDetach=false", "maintenance.autoDetach=false", *login)
    return [word for each in settings for word in ("-c", each)]
