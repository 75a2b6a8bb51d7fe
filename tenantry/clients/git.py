"""Reads commits as data. Nothing is checked out, so no hook, filter or program of the repository runs."""

import io
import os
import re
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from tenantry.clients.request_log import trace
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.document import MAX_BYTES
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading import layout
from tenantry.fleet.loading.regular_files import SUFFIXES

TOKEN_VARIABLE = "TENANTRY_GIT_TOKEN"

_TIMEOUT_SECONDS = 120
_SYMLINK_MODE, _FOLDER_MODE, _FILE_MODE_PREFIX = "120000", "040000", "100"
_MAX_FILES = 20_000
_MAX_DEPTH = 3
# In all the folders of files/ together.
_MAX_INCLUDABLE_FILES = 200_000
# A mode, a name and an id.
_MAX_TREE_ENTRY_BYTES = 300
_MAX_LINK_BYTES = 300
# A relative path that goes up and then down. One with detours could take long to resolve.
_DIRECT_PATH = re.compile(r"(\.\.?/)*(?!/)(?!.*/\.\.?(/|$))[^\0]+")
_MAX_NAME_BYTES = 255
_FOLDERS_PER_CALL = 200


class GitError(InputError):
    pass


class _Entry(NamedTuple):
    """A file, link, folder or submodule of a tree."""

    mode: str
    id: str
    size: int
    # From the folder that is exported.
    path: PurePosixPath

    @property
    def is_file(self) -> bool:
        return self.mode.startswith(_FILE_MODE_PREFIX)

    @property
    def is_to_be_listed(self) -> bool:
        """Says whether it is a folder, other than one that a tenant has put in the place of its file."""
        is_a_tenants = (
            self.path.parent.parts in ((layout.TENANTS,), (layout.SECRETS,))
            and self.path.suffix.lower() in SUFFIXES
        )
        return self.mode == _FOLDER_MODE and not is_a_tenants

    @property
    def is_a_folder_of_includes(self) -> bool:
        return self.mode == _FOLDER_MODE and self.path.parent.parts == (layout.FILES,)

    @property
    def is_link_in_files(self) -> bool:
        return self.mode == _SYMLINK_MODE and layout.FILES in self.path.parent.parts[:1]

    @property
    def is_to_be_read(self) -> bool:
        return (
            self.size <= MAX_BYTES if self.is_file else self.is_link_in_files and self.size <= _MAX_LINK_BYTES
        )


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

        A symbolic link is written as a link to itself, so it leads nowhere, unless it stays within files/. A
        file that is too large is written as an empty one just over the limit. A submodule, or a folder that
        is named like a tenant's file, is written as an empty folder, and a folder in files/ that is too full
        as an empty file. The loader then refuses each by name.
        """
        entries = self._entries_within(tree, subfolder)
        includes, too_full = self._includes(tree, subfolder, entries)
        entries += includes
        contents = self._blobs([each.id for each in entries if each.is_to_be_read])
        target.mkdir(parents=True, exist_ok=True)
        for entry in entries:
            try:
                if entry.path in too_full:
                    (target / entry.path).touch(exist_ok=False)
                else:
                    _write(entry, contents.get(entry.id), target / entry.path)
            except OSError as error:
                raise InputError(f"Cannot export {entry.path} from Git: {error.strerror}.") from None
        # Where a link leads is known only once the links on its way are there.
        links = [each.path for each in entries if each.is_link_in_files]
        for path in [target / each for each in links if not layout.resolved_in_files(target, each)]:
            path.unlink()
            path.symlink_to(path.name)

    def _entries_within(self, tree: str, subfolder: str) -> list[_Entry]:
        """Lists a folder level by level, since a few small trees can expand to a billion files."""
        entries: list[_Entry] = []
        folders = [PurePosixPath()]
        for _ in range(_MAX_DEPTH):
            known = len(entries)
            for first in range(0, len(folders), _FOLDERS_PER_CALL):
                entries += self._entries_in(tree, subfolder, folders[first : first + _FOLDERS_PER_CALL])
                files = sum(each.mode != _FOLDER_MODE for each in entries)
                if files > _MAX_FILES or len(entries) > _MAX_FILES * _MAX_DEPTH:
                    raise InputError(
                        f"{subfolder or '.'} holds more than {_MAX_FILES:,} files; keep the fleet apart."
                    )
            folders = [
                each.path
                for each in entries[known:]
                if each.is_to_be_listed and not each.is_a_folder_of_includes
            ]
        return entries

    def _includes(
        self, tree: str, subfolder: str, above: list[_Entry]
    ) -> tuple[list[_Entry], set[PurePosixPath]]:
        """Lists the folders in files/, and returns apart those that are too full.

        Each has a limit of its own, so that no tenant can stop the export by filling its folder.
        """
        found, too_full = defaultdict[PurePosixPath, list[_Entry]](list), set[PurePosixPath]()
        folders, tree_bytes = (
            [each for each in above if each.is_a_folder_of_includes],
            Counter[PurePosixPath](),
        )
        for _ in range(layout.MAX_PATH_STEPS - 2):
            # Many folders can be one huge tree, so each is measured before it is listed.
            for folder, size in zip(folders, self._sizes([each.id for each in folders]), strict=True):
                tree_bytes[_top_of(folder.path)] += size
            limit = layout.MAX_FOLDER_ENTRIES * _MAX_TREE_ENTRY_BYTES
            too_full.update(top for top, size in tree_bytes.items() if size > limit)
            paths, folders = [each.path for each in folders if _top_of(each.path) not in too_full], []
            for first in range(0, len(paths), _FOLDERS_PER_CALL):
                for entry in self._entries_in(tree, subfolder, paths[first : first + _FOLDERS_PER_CALL]):
                    found[_top_of(entry.path)].append(entry)
                    if entry.is_to_be_listed:
                        folders.append(entry)
                if sum(map(len, found.values())) > _MAX_INCLUDABLE_FILES:
                    problem = f"holds more than {_MAX_INCLUDABLE_FILES:,} files"
                    raise InputError(f"{PurePosixPath(subfolder, layout.FILES)} {problem}; remove some.")
            too_full.update(
                top for top in found if not layout.is_within_limits([each.size for each in found[top]])
            )
            for top in too_full:
                found.pop(top, None)
        return [entry for entries in found.values() for entry in entries], too_full

    def _entries_in(self, tree: str, subfolder: str, folders: list[PurePosixPath]) -> list[_Entry]:
        listed = self._text("ls-tree", "-l", "-z", tree, "--", *(f"{subfolder / each}/" for each in folders))
        entries, parents = [], set(folders)
        for row in filter(None, listed.split("\0")):
            details, _, name = row.partition("\t")
            mode, _, object_id, size = details.split()
            path = PurePosixPath(name).relative_to(subfolder)
            # Git takes longer names than a disk does. No such name is a tenant's.
            if (
                path.parent in parents
                and path.name != ".."
                and len(os.fsencode(path.name)) <= _MAX_NAME_BYTES
            ):
                entries.append(_Entry(mode, object_id, int(size) if size.isdigit() else 0, path))
        return entries

    def _sizes(self, names: list[str]) -> list[int]:
        """Returns the sizes of the objects with these ids."""
        sizes = self._run("cat-file", "--batch-check=%(objectsize)", stdin="\n".join(names)) if names else b""
        return list(map(int, sizes.split()))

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


def _top_of(path: PurePosixPath) -> PurePosixPath:
    """Returns the folder in files/ that a path lies in."""
    return PurePosixPath(*path.parts[:2])


def _write(entry: _Entry, content: bytes | None, path: Path) -> None:
    if entry.mode == _SYMLINK_MODE:
        leads_to = os.fsdecode(content or b"") if entry.is_to_be_read else ""
        path.symlink_to(leads_to if _DIRECT_PATH.fullmatch(leads_to) else path.name)
    elif not entry.is_file:
        path.mkdir()
    else:
        with path.open("xb") as file:
            if content is None:
                file.truncate(MAX_BYTES + 1)
            else:
                file.write(content)


def _config_options() -> list[str]:
    """Returns the `-c` options of every call.

    The credential helper reads the token from its environment, so that it is in no process's arguments.
    """
    helper = f'!f() {{ printf "username=oauth2\\npassword=%s\\n" "${TOKEN_VARIABLE}"; }}; f'
    login = ["credential.helper=", f"credential.helper={helper}"] if os.environ.get(TOKEN_VARIABLE) else []
    settings = ("gc.autoDetach=false", "maintenance.autoDetach=false", *login)
    return [word for each in settings for word in ("-c", each)]
