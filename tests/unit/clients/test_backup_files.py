"""The encrypted file that holds a backup."""

from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tenantry.clients import backups
from tenantry.clients.backups import BackupStore
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.schema.backups import Backups


@pytest.fixture(scope="module")
def shelved(tmp_path_factory):
    """A backup of several pieces."""
    folder = tmp_path_factory.mktemp("backups")
    (folder / "passphrase").write_text("one")
    place = Backups.model_validate({"folder": folder, "passphrase": {"file": folder / "passphrase"}})
    node = SimpleNamespace(snapshot=lambda path: path.write_bytes(bytes(range(256)) * 4))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backups, "_PIECE_BYTES", 100)
        backup_store = BackupStore(place, "acme")
        name = backup_store.take(node, SimpleNamespace(text="the keys", fingerprint="0" * 32), "manual")
        yield backup_store, (path := folder / "acme" / name), path.read_bytes()


def test_a_backup_opens_whole_and_shows_nothing_in_the_clear(shelved):
    backup_store, path, content = shelved
    with backup_store.open(path.name) as opened:
        assert (opened.secrets.text, opened.snapshot.read_bytes()) == ("the keys", bytes(range(256)) * 4)
    assert content.startswith(b"tenantry-backup 1\n") and b"\x1f\x8b\x08" not in content[:100]


@settings(max_examples=8)
@given(place=st.integers(18, 500), is_cut=st.booleans())
@example(place=18 + 144, is_cut=True)
def test_one_that_was_changed_or_cut_short_does_not(shelved, place, is_cut):
    backup_store, path, content = shelved
    path.write_bytes(
        content[:place] + (b"" if is_cut else bytes([content[place] ^ 1]) + content[place + 1 :])
    )
    with pytest.raises(InputError, match="does not open"), backup_store.open(path.name):
        pass


def test_one_of_a_newer_format_is_refused(shelved):
    backup_store, path, content = shelved
    path.write_bytes(content.replace(b" 1\n", b" 2\n", 1))
    with pytest.raises(TenantryError, match="newer Tenantry"), backup_store.open(path.name):
        pass
