"""Reads commits as data. Nothing is checked out, so no hook, filter or program of the repository runs."""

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

_TIMEOUT_SECONDS = 120
_SYMLINK_MODE, _FILE_MODE_PREFIX = "120000", "100"
_MAX_FILES = 20_000
_MAX_DEPTH = 3


class GitError(InputError):
    pass


@dataclass(frozen=True)
class Repository:
    """Runs `git` on one repository, which may be bare."""

    path: Path

    @classmethod
    def containing(cls, folder: Path) -> tuple[Self, str]:
        """Returns the repository that contains a folder, and the folder's path within it."""
        try:
            top, subfolder = (
                cls(folder)._text("rev-parse", "--show-toplevel", "--show-prefix").split("\n")[:2]
            )
        except GitError:
            raise InputError(f"{folder} is not in a Git repository.") from None
        return cls(Path(top)), subfolder.rstrip("/")

    @classmethod
    def mirror(cls, path: Path) -> Self:
        """Returns a bare repository to fetch into, and creates it if need be."""
        path.mkdir(parents=True, exist_ok=True)
        cls(path)._text("init", "--quiet", "--bare")
        return cls(path)

    def fetch(self, url: str, reference: str) -> str:
        """Fetches the newest commit of a branch, or of HEAD, and returns its id."""
        try:
            self._text("fetch", "--quiet", "--no-tags", "--depth=1", "--", url, f"+{reference}:refs/fleet")
        except GitError as error:
            raise TemporaryError(str(error)) from None
        return self.commit("refs/fleet")

    def tracks(self, subfolder: str) -> bool:
        """Says whether Git tracks any file in the folder."""
        return bool(self._text("ls-files", "--", subfolder or "."))

    def upstream(self) -> tuple[str, str]:
        """Returns the URL and the reference that the current branch pulls from.

        A repository that has no remote is its own upstream.
        """
        branch = self._text("rev-parse", "--symbolic-full-name", "HEAD").strip()
        tracked = "--format=%(upstream:remotename) %(upstream:remoteref)"
        if len(found := self._text("for-each-ref", tracked, branch).split()) != 2 or found[0] == ".":
            if self._text("remote").strip():
                # A branch that is only local may be anyone's unreviewed work.
                raise InputError(
                    f"The branch of {self.path} pulls from no remote. Switch, or give --repository."
                )
            return str(self.path), branch
        url = self._text("remote", "get-url", found[0]).strip()
        return url if ":" in url else str(self.path / url), found[1]

    def commit(self, reference: str) -> str:
        """Returns the id of the commit that a reference names."""
        try:
            return self._text("rev-parse", "--verify", "--end-of-options", f"{reference}^{{commit}}").strip()
        except GitError:
            raise InputError(f"{self.path} has no commit {reference!r}. In CI, fetch it first.") from None

    def merged(self, base: str, head: str) -> str:
        """Returns the tree that merging `head` into `base` would give.

        Comparing with `head` itself would make a branch that is behind seem to undo the commits that it
        lacks.
        """
        try:
            return self._text("merge-tree", "--write-tree", "--no-messages", base, head).strip()
        except GitError as error:
            raise InputError(
                f"{head[:12]} cannot be merged into {base[:12]}. Resolve its conflicts, and fetch the whole "
                f"history; this takes Git 2.38. {error}"
            ) from None

    def has_uncommitted_changes(self, subfolder: str) -> bool:
        """Says whether the folder in the working tree differs from HEAD."""
        return bool(self._text("status", "--porcelain", "--", subfolder or "."))

    def export(self, tree: str, subfolder: str, target: Path) -> None:
        """Writes the files of a commit's or a tree's folder to `target`.

        A symbolic link is written as a link to itself, so it leads nowhere. A file that is too large is
        written as an empty one just over the limit. The loader then refuses both by name.
        """
        listed = self._text("ls-tree", "-r", "-l", "-z", tree, "--", f"{subfolder}/" if subfolder else ".")
        rows = [re.split(r"\s+", row, maxsplit=4) for row in listed.split("\0") if row]
        if len(rows) > _MAX_FILES:
            raise InputError(
                f"{subfolder or '.'} holds more than {_MAX_FILES:,} files; keep the fleet apart."
            )
        small = [
            name
            for mode, _, name, size, _ in rows
            if mode.startswith(_FILE_MODE_PREFIX) and int(size) <= MAX_BYTES
        ]
        contents = self._blobs(small)
        target.mkdir(parents=True, exist_ok=True)
        for mode, _, name, _, listed_path in rows:
            relative = PurePosixPath(listed_path).relative_to(subfolder)
            if ".." in relative.parts or len(relative.parts) > _MAX_DEPTH:
                continue
            (path := target / relative).parent.mkdir(parents=True, exist_ok=True)
            if mode == _SYMLINK_MODE:
                path.symlink_to(path.name)
            elif mode.startswith(_FILE_MODE_PREFIX):
                with path.open("xb") as file:
                    if name in contents:
                        file.write(contents[name])
                    else:
                        file.truncate(MAX_BYTES + 1)

    def _blobs(self, names: list[str]) -> dict[str, bytes]:
        """Reads the blobs with these ids, all in one process."""
        unique = list(dict.fromkeys(names))
        stream, blobs = io.BytesIO(self._run("cat-file", "--batch", stdin="\n".join(unique))), {}
        for name in unique:
            blobs[name] = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
        return blobs

    def _text(self, *arguments: str) -> str:
        return os.fsdecode(self._run(*arguments))

    def _run(self, *arguments: str, stdin: str = "") -> bytes:
        try:
            process = subprocess.run(
                ["git", "--literal-pathspecs", *_config_options(), "-C", self.path, *arguments],
                input=stdin.encode(),
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
            )
        except FileNotFoundError:
            raise InputError("git is not on PATH. Install it.") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"`git {arguments[0]}` did not end within {_TIMEOUT_SECONDS} s.") from None
        trace("git", arguments[0], process.returncode)
        if process.returncode:
            stderr = re.sub(r"://[^/\s]*@", "://", process.stderr.decode(errors="replace").strip())
            raise GitError(f"`git {arguments[0]}` failed. {stderr}".strip())
        return process.stdout


def _config_options() -> list[str]:
    """Returns the `-c` options of every call.

    The credential helper reads the token from its environment, so that it is in no process's arguments.
    """
    helper = f'!f() {{ printf "username=oauth2\\npassword=%s\\n" "${TOKEN_VARIABLE}"; }}; f'
    login = ["credential.helper=", f"credential.helper={helper}"] if os.environ.get(TOKEN_VARIABLE) else []
    settings = ("gc.autoDetach=false", "maintenance.autoDetach=false", *login)
    return [word for each in settings for word in ("-c", each)]
