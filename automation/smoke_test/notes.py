"""Chooses which notes of a test's runs are shown, since each run warns as if it were the only one."""

from collections.abc import Callable

from tenantry.clients.waiting import WARNING

# The Kubernetes plugin's status of an object. It names none, and "deleting ..." has been shown already.
_DELETION_STATUS = "Resource scheduled for deletion"


class NoteFilter:
    def __init__(self, claim: Callable[[], str]) -> None:
        """`claim` returns the UID of the test's PersistentVolumeClaim, or "" while it has none."""
        self._claim = claim
        self._warnings: set[str] = set()

    def __call__(self, note: str) -> bool:
        """Returns whether to show the note."""
        if not note.startswith(WARNING):
            return note != _DELETION_STATUS
        is_new = note not in self._warnings
        self._warnings.add(note)
        return is_new and not self._lists_only_own_volume(note)

    def _lists_only_own_volume(self, warning: str) -> bool:
        """A destroy warns that the volume stays, but the test deletes it next."""
        claim, items = self._claim(), warning.splitlines()[1:]
        return bool(claim and items) and all(claim in each for each in items)
