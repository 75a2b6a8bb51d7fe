"""BackupStore in a folder, with a stand-in for the node that gives the snapshot."""

import random
import shutil
import sys
import tarfile
from functools import cache
from types import SimpleNamespace

import pytest

from tenantry.clients import backups
from tenantry.clients.backups import BackupStore
from tenantry.clients.encryption import Cipher
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.schema.backups import Backups
from tests.support import release
from tests.support.site import REPOSITORY, run

HEADER = b"tenantry-backup 1\n"
PIECE_BYTES = 200
ENCRYPTED_PIECE_BYTES = PIECE_BYTES + Cipher.OVERHEAD
# Random, so that it is still several pieces long once it is compressed.
SNAPSHOT = random.Random(1).randbytes(4 * PIECE_BYTES)
CA, EARLIER_CA = "0a0a0a0a", "0b0b0b0b"

# A key takes long to derive, so the tests share one cipher for each passphrase.
shared_cipher = cache(Cipher)
shared_cipher.OVERHEAD = Cipher.OVERHEAD


@pytest.fixture
def make_store(tmp_path, monkeypatch):
    monkeypatch.setattr(backups, "Cipher", shared_cipher)

    def make(tenant="acme", passphrase="one", **settings):
        monkeypatch.setenv(variable := f"PASSPHRASE_{passphrase.upper()}", passphrase)
        fields = {"folder": tmp_path, "passphrase": {"env": variable}, **settings}
        return BackupStore(Backups.model_validate(fields), tenant)

    return make


@pytest.fixture
def stored(make_store, tmp_path, monkeypatch):
    """The file of a backup of acme that has several pieces."""
    monkeypatch.setattr(backups, "_PIECE_BYTES", PIECE_BYTES)
    path = tmp_path / "acme" / take(make_store())
    assert path.stat().st_size > len(HEADER) + 4 * ENCRYPTED_PIECE_BYTES
    return path


def take(store, occasion="manual", snapshot=lambda path: path.write_bytes(SNAPSHOT), **options):
    secrets = SimpleNamespace(text="the keys", fingerprint=CA * 4)
    return store.take(SimpleNamespace(snapshot=snapshot), secrets, occasion, **options)


def read(store, name):
    with store.open(name) as contents:
        return contents.secrets.text, contents.snapshot.read_bytes()


def names_in(store):
    return [backup.name for backup in store.list_backups()]


def add_old_backups(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).touch()


def test_a_backup_is_listed_and_opens_whole(make_store, stored):
    (backup,) = make_store().list_backups()
    assert (backup.name, backup.ca, backup.occasion) == (stored.name, CA, "manual")
    assert backup.size == stored.stat().st_size
    assert read(make_store(), backup.name) == ("the keys", SNAPSHOT)


def test_only_the_header_is_in_the_clear_and_the_folder_is_private(stored):
    content = stored.read_bytes()
    assert content.startswith(HEADER)
    assert SNAPSHOT[:16] not in content and b"\x1f\x8b\x08" not in content[:100]
    assert stored.parent.stat().st_mode & 0o777 == 0o700


def test_the_decrypted_snapshot_has_no_name_and_is_gone_on_closing(make_store, stored):
    with make_store().open(stored.name) as contents:
        assert contents.snapshot.stat().st_nlink == 0
    assert not contents.snapshot.exists()


def test_listing_makes_no_folder_and_ignores_other_files(make_store, tmp_path):
    assert (names_in(make_store()), list(tmp_path.iterdir())) == ([], [])
    older, newer = f"20200101T000000Z-{EARLIER_CA}-upgrade3.backup", f"20200102T000000Z-{CA}-manual.backup"
    add_old_backups(tmp_path / "acme", newer, "notes.txt", f"{newer}.part", older)
    assert names_in(make_store()) == [older, newer]


@pytest.mark.parametrize(
    ("occasion", "earlier"),
    [("scheduled", ["scheduled"] * 3), ("upgrade4", ["upgrade1", "upgrade2", "upgrade3"])],
)
def test_only_the_oldest_of_the_same_cluster_and_occasion_are_pruned(make_store, tmp_path, occasion, earlier):
    series = [f"2020010{day}T000000Z-{CA}-{each}.backup" for day, each in enumerate(earlier, 1)]
    others = [f"20190101T000000Z-{EARLIER_CA}-{occasion}.backup", f"20190102T000000Z-{CA}-manual.backup"]
    add_old_backups(tmp_path / "acme", *series, *others)
    add_old_backups(tmp_path / "globex", *series)
    newest = take(make_store(keep=2), occasion)
    assert names_in(make_store()) == [*others, series[-1], newest]
    assert names_in(make_store("globex")) == series


def test_the_backup_of_an_unfinished_restore_is_not_pruned(make_store, tmp_path):
    series = [f"2020010{day}T000000Z-{CA}-scheduled.backup" for day in (1, 2)]
    add_old_backups(tmp_path / "acme", *series)
    newest = take(make_store(keep=1), "scheduled", spare=series[0])
    assert names_in(make_store()) == [series[0], newest]


def test_a_snapshot_that_fails_stores_and_prunes_nothing(make_store, tmp_path):
    def fail(path):
        path.write_bytes(b"half")
        raise TemporaryError("etcd went away")

    existing = [f"2020010{day}T000000Z-{CA}-manual.backup" for day in (1, 2)]
    add_old_backups(tmp_path / "acme", *existing)
    with pytest.raises(TemporaryError, match="etcd went away"):
        take(make_store(keep=1), snapshot=fail)
    assert names_in(make_store()) == existing


def flip_a_bit(piece):
    return piece[:-1] + bytes([piece[-1] ^ 1])


DAMAGE = {
    "first piece changed": lambda pieces: [flip_a_bit(pieces[0]), *pieces[1:]],
    "last piece changed": lambda pieces: [*pieces[:-1], flip_a_bit(pieces[-1])],
    "pieces swapped": lambda pieces: [pieces[1], pieces[0], *pieces[2:]],
    "a piece left out": lambda pieces: [pieces[0], *pieces[2:]],
    "cut inside a piece": lambda pieces: [pieces[0], pieces[1][:100]],
    "cut between pieces": lambda pieces: pieces[:2],
    "cut after the header": lambda pieces: [],
    "bytes appended": lambda pieces: [*pieces, b"more"],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_backup_does_not_open(make_store, stored, damage):
    body = stored.read_bytes().removeprefix(HEADER)
    pieces = [body[at : at + ENCRYPTED_PIECE_BYTES] for at in range(0, len(body), ENCRYPTED_PIECE_BYTES)]
    stored.write_bytes(HEADER + b"".join(DAMAGE[damage](pieces)))
    with pytest.raises(InputError, match="does not open"):
        read(make_store(), stored.name)


def test_a_backup_does_not_open_for_another_tenant(make_store, stored, tmp_path):
    shutil.copytree(stored.parent, tmp_path / "globex")
    with pytest.raises(InputError, match="does not open"):
        read(make_store("globex"), stored.name)


def test_a_backup_does_not_open_with_another_passphrase(make_store, stored):
    with pytest.raises(InputError, match="does not open"):
        read(make_store(passphrase="two"), stored.name)


def test_a_newer_format_is_refused(make_store, stored):
    stored.write_bytes(stored.read_bytes().replace(HEADER, b"tenantry-backup 2\n", 1))
    with pytest.raises(TenantryError, match="newer Tenantry"):
        read(make_store(), stored.name)


def test_a_name_that_is_not_listed_is_refused(make_store, stored):
    with pytest.raises(InputError, match="has no backup"):
        read(make_store("globex"), f"../acme/{stored.name}")


def test_without_a_passphrase_no_snapshot_is_taken(tmp_path):
    snapshots = []
    with pytest.raises(InputError, match=r"Set `backups\.passphrase`"):
        take(BackupStore(Backups.model_validate({"folder": tmp_path}), "acme"), snapshot=snapshots.append)
    assert (snapshots, list(tmp_path.iterdir())) == ([], [])


WITH_THE_RELEASE = """
import shutil, sys
from types import SimpleNamespace

from clients.backups import Shelf
from clients.sealing import Seal
from fleet.backup_settings import Backups

folder, snapshot = sys.argv[1:]
settings = Backups.model_validate({"folder": folder, "passphrase": {"env": "PASSPHRASE_ONE"}})
node = SimpleNamespace(snapshot=lambda path: shutil.copy(snapshot, path))
print(Shelf(settings, "acme").take(node, SimpleNamespace(text="the keys", fingerprint="0" * 32), "manual"))
print(Seal("one").seal_text("kubeconfig", "acme"))
"""


def test_what_the_release_encrypted_still_opens(make_store, tmp_path):
    store, source, archive = make_store(), tmp_path / "release", tmp_path / "release.tar"
    run("git", "archive", f"--output={archive}", release.COMMIT, "clients", "fleet", cwd=REPOSITORY)
    with tarfile.open(archive) as files:
        files.extractall(source, filter="data")
    # It is longer than one real piece, whose size is part of the format.
    (snapshot := tmp_path / "snapshot").write_bytes(random.Random(1).randbytes(4 * 2**20 + 1))
    name, encrypted = run(
        sys.executable, "-c", WITH_THE_RELEASE, tmp_path, snapshot, cwd=source
    ).stdout.split()
    assert read(store, name) == ("the keys", snapshot.read_bytes())
    assert Cipher("one").decrypt_text(encrypted, "acme") == "kubeconfig"
