"""Merges a tenant's file with the profiles that it `extends`, and with the files that they all include."""

from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path, PurePosixPath

from tenantry.fleet.document import Document, Part, value_in
from tenantry.fleet.errors import FileError
from tenantry.fleet.findings import Finding, Location, invalid_file, quoted
from tenantry.fleet.loading.includes import Includer, added_usage
from tenantry.fleet.loading.layout import EXTENDS, PROFILES, SHARED
from tenantry.fleet.loading.merging import merge_settings
from tenantry.fleet.loading.regular_files import read_document, yaml_files_in
from tenantry.fleet.schema.values import source_text
from tenantry.fleet.suggestions import suggestion

MAX_PROFILES = 16


class Composer:
    """Composes the files of one fleet. It reads each profile once, and only if a tenant extends it."""

    def __init__(self, fleet: Path) -> None:
        self._folder, self._includer = fleet / PROFILES, Includer(fleet)
        self._profiles: dict[str, Document | FileError] = {}

    @cached_property
    def profile_files(self) -> dict[str, list[Path]]:
        return {} if self._folder.is_symlink() else yaml_files_in(self._folder)

    def fleet_file(self, document: Document) -> Document:
        """Returns fleet.yaml with the files that its `defaults` include."""
        return document if document.written else self._includer.expanded(document, SHARED, ("defaults",))

    def tenant_file(self, name: str, document: Document) -> Document:
        """Returns a tenant's file as merged, or raises a `FileError`."""
        if document.written:
            return document
        own = self._includer.expanded(document, name)
        if not (profiles := list(self.profiles_of(own).values())):
            return _without_extends(own)
        usage, at = own.usage, own.finding((EXTENDS,), "")
        for profile in profiles:
            usage = added_usage(usage, profile.usage, at)
        layers = [*profiles, own]
        merged = reduce(merge_settings, map(_without_extends, layers), Document(document.file, {}, {}))
        return replace(
            own,
            data=merged.data,
            origins=merged.origins,
            usage=usage,
            profiles=tuple(profiles),
            has_aliases=any(each.has_aliases for each in layers),
            parts=tuple(part for each in layers for part in each.parts),
            warnings=tuple(warning for each in (*layers, merged) for warning in each.warnings),
        )

    def profiles_of(self, document: Document) -> dict[str, Document]:
        """Returns the profiles in the order of merging: each once, and after those that it extends."""
        found: dict[str, Document] = {}

        def visit(extending: Document, chain: tuple[str, ...]) -> None:
            for location, name in _names_in(extending):
                if name in found:
                    continue
                if problem := self._problem_with(name, chain, len(found)):
                    raise FileError([extending.finding(location, problem)])
                visit(profile := self.profile(name), (*chain, name))
                found[name] = profile

        visit(document, ())
        return found

    def profile(self, name: str) -> Document:
        """Returns one profile with the files that it includes, but without those that it extends."""
        if name not in self._profiles:
            try:
                self._profiles[name] = self._read(self.profile_files[name])
            except FileError as error:
                self._profiles[name] = error
        if isinstance(profile := self._profiles[name], FileError):
            raise FileError(profile.findings)
        return profile

    def _problem_with(self, name: str, chain: tuple[str, ...], others: int) -> str | None:
        if self._folder.is_symlink():
            return f"{PROFILES}/ may not be a link; replace it with a folder"
        if name not in self.profile_files:
            remedy = suggestion(PurePosixPath(name).stem, self.profile_files)
            return f"{PROFILES}/ has no {quoted(name)}; {remedy if self.profile_files else 'add its file'}"
        if name in chain:
            circle = " -> ".join([*chain[chain.index(name) :], name])
            return f"the profiles extend each other in a circle, {circle}; remove one of these"
        if others + len(chain) >= MAX_PROFILES:
            return f"a tenant has at most {MAX_PROFILES} profiles, with those that they extend; join some"
        return None

    def _read(self, paths: list[Path]) -> Document:
        if paths[0].is_symlink():
            raise FileError([invalid_file(paths[0], "a profile may not be a link; use `extends` in a file")])
        document = read_document(paths)
        if fault := _fault_of_profile(document):
            raise FileError([fault])
        profile = self._includer.expanded(document, SHARED)
        itself = Part(PurePosixPath(PROFILES, document.file.name), document.source or b"", is_shared=True)
        return replace(profile, parts=(itself, *profile.parts))


def _fault_of_profile(document: Document) -> Finding | None:
    if document.data is None:
        # A file that was cut short must not take its tenants' pools away.
        return document.finding((), "the file is empty; if the profile is meant to set nothing, write {}")
    if not isinstance(document.data, dict):
        return document.finding((), "a profile has the keys of a tenant's file, such as `pools`")
    if document.has(("id",)):
        return document.finding(("id",), "no two tenants share an id; move this to the tenant's own file")
    return None


def _names_in(document: Document) -> list[tuple[Location, str]]:
    """Returns each name under `extends`, with its location."""
    if (written := value_in(document.data, (EXTENDS,))) is None:
        return []
    places: list[Location] = (
        [(EXTENDS, index) for index in range(len(written))] if isinstance(written, list) else [(EXTENDS,)]
    )
    try:
        return [(place, source_text(value_in(document.data, place))) for place in places]
    except ValueError:
        problem = "must be a profile's name, or a list of names such as [base, prod]"
        raise FileError([document.finding((EXTENDS,), problem)]) from None


def _without_extends(document: Document) -> Document:
    if not (isinstance(document.data, dict) and EXTENDS in document.data):
        return document
    return replace(document, data={key: value for key, value in document.data.items() if key != EXTENDS})
