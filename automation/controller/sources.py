"""Where the fleet comes from. Each version of it gets a folder that nothing changes while a run reads it."""

import os
from abc import ABC, abstractmethod
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from tenantry.clients.git import TOKEN_VARIABLE, Repository
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading import layout
from tenantry.fleet.loading.digests import digest
from tenantry.fleet.loading.regular_files import SUFFIXES, read_limited, yaml_files_in


class Source(ABC):
    is_git: bool

    @abstractmethod
    def newest(self, scratch: Path) -> str:
        """Returns the name of the newest version: a commit, or a digest of a folder's files."""

    @abstractmethod
    def export(self, version: str, scratch: Path, target: Path) -> None:
        """Writes that version's files into `target`."""


class GitSource(Source):
    is_git = True

    def __init__(self, url: str, reference: str, inside: str) -> None:
        if "://" in url and urlsplit(url).password:
            raise InputError(f"The repository's URL holds a password. Put that in {TOKEN_VARIABLE} instead.")
        self._url = url if ":" in url else str(Path(url).absolute())
        self._reference, self._inside = reference, inside.strip("/").removeprefix("./").removesuffix(".")

    def __str__(self) -> str:
        # A token can stand in the place of the user's name.
        url = (
            f"{self._url.partition('://')[0]}://{self._url.rpartition('@')[2]}"
            if "://" in self._url and "@" in self._url
            else self._url
        )
        return f"{self._inside or '.'} on {self._reference.removeprefix('refs/heads/')} of {url}"

    def newest(self, scratch: Path) -> str:
        mirror = scratch / "mirror"
        return (Repository(mirror) if mirror.exists() else Repository.mirror(mirror)).fetch(
            self._url, self._reference
        )

    def export(self, version: str, scratch: Path, target: Path) -> None:
        Repository(scratch / "mirror").export(version, self._inside, target)


class FolderSource(Source):
    is_git = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __str__(self) -> str:
        return f"the folder {self._folder}"

    def newest(self, scratch: Path) -> str:
        try:
            return digest(
                [
                    (path, found.st_size, found.st_mtime_ns, found.st_mode)
                    for path in (*self._files(), *self._includes())
                    if (found := path.lstat())
                ]
            )
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def export(self, version: str, scratch: Path, target: Path) -> None:
        (target / layout.TENANTS).mkdir(parents=True)
        try:
            for path in self._files():
                _copy(path, _place_for(path, self._folder, target))
            for path, is_too_full in self._includes().items():
                copy = _place_for(path, self._folder, target)
                if is_too_full:
                    copy.touch()
                elif path.is_symlink():
                    # The copy must not lead back into the original.
                    leads_to = layout.resolved_in_files(self._folder, PurePosixPath(copy.relative_to(target)))
                    copy.symlink_to(
                        os.path.relpath(target / leads_to, copy.parent) if leads_to else copy.name
                    )
                else:
                    _copy(path, copy)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def _files(self) -> list[Path]:
        """Lists the YAML files. A link in the place of a folder is listed for the loader to refuse."""
        profiles, secrets = self._folder / layout.PROFILES, self._folder / layout.SECRETS
        links = [each for each in (profiles, secrets) if each.is_symlink()]
        paths = [*self._folder.glob("fleet.*"), *self._folder.glob(f"{layout.TENANTS}/*")]
        if profiles not in links:
            paths += profiles.glob("*")
        if secrets not in links:
            # Any other file there may be a credential of the operator's, which must not be copied.
            tenants = self._tenants()
            paths += (each for each in secrets.glob("*") if each.stem in tenants)
        return sorted([*links, *(path for path in paths if path.suffix.lower() in SUFFIXES)])

    def _includes(self) -> dict[Path, bool]:
        """Lists what tenants may include, each parent first, and says of each if it is too full to copy."""
        if (top := self._folder / layout.FILES).is_symlink():
            return {top: False}
        found: dict[Path, bool] = {}
        owners = {layout.SHARED, *self._tenants()}
        for folder in sorted(each for each in top.glob("*") if each.name in owners):
            if folder.is_symlink() or folder.is_dir():
                entries = layout.entries_in(folder)
                found |= {folder: entries is None} | dict.fromkeys(entries or (), False)
        return found

    def _tenants(self) -> set[str]:
        return set(yaml_files_in(self._folder / layout.TENANTS))


def _place_for(path: Path, folder: Path, target: Path) -> Path:
    copy = target / path.relative_to(folder)
    copy.parent.mkdir(exist_ok=True)
    return copy


def _copy(path: Path, copy: Path) -> None:
    """Copies as much of a file as the loader reads.

    What cannot be read gets a stand-in that the loader refuses, so that it fails only its own tenant.
    """
    if path.is_symlink():
        copy.symlink_to(path.readlink())
    elif not path.is_file():
        # Raises if it is gone since it was listed, and the next poll tries again.
        path.lstat()
        copy.mkdir()
    elif not os.access(path, os.R_OK):
        copy.touch(mode=0)
    else:
        copy.write_bytes(read_limited(path))


def source_for(folder: Path, url: str | None, branch: str | None, inside: str) -> Source:
    """Returns the URL's repository, or else what the fleet's checkout pulls from, or else the folder."""
    reference = branch and f"refs/heads/{branch}"
    if url:
        return GitSource(url, reference or "HEAD", inside)
    try:
        repository, inside = Repository.containing(folder)
    except InputError:
        return FolderSource(folder)
    if not repository.tracks(inside):
        return FolderSource(folder)
    url, tracked = repository.upstream()
    return GitSource(url, reference or tracked, inside)
