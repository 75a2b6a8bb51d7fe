"""BackupStore in a folder, with a stand-in for the node that gives the snapshot."""

import errno
import os
import pty
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from types import SimpleNamespace

import pyrage
import pytest

from tenantry.clients import age, backup_format
from tenantry.clients.backups import BackupStore
from tenantry.clients.encryption import Cipher
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.schema.backups import Backups
from tests.support import release
from tests.support.secret_tools import program
from tests.support.site import REPOSITORY, run

CHUNK_BYTES = 64 * 1024
ENCRYPTED_CHUNK_BYTES = CHUNK_BYTES + 16
# Random, so that it is still several chunks long once it is compressed.
SNAPSHOT = random.Random(1).randbytes(4 * CHUNK_BYTES)
CA, EARLIER_CA = "0a0a0a0a", "0b0b0b0b"
KEYS = {name: str(pyrage.x25519.Identity.generate()) for name in ("one", "two")}


@pytest.fixture
def make_store(tmp_path, monkeypatch):
    monkeypatch.setattr(age, "_WORK_FACTOR", 4)

    def make(tenant="acme", passphrase="one", key=None, **settings):
        for field, value in {"passphrase": passphrase, "ageKey": KEYS.get(key, key)}.items():
            if value:
                monkeypatch.setenv(field.upper(), value)
                settings[field] = {"env": field.upper()}
        # The provider gets its settings in this way.
        encoded = Backups.model_validate({"folder": tmp_path, **settings}).encode()
        return BackupStore(Backups.model_validate_json(encoded), tenant)

    return make


@pytest.fixture(params=["passphrase", "key"])
def stored(request, make_store, tmp_path):
    """The file of a backup of acme that has several chunks. `passphrase` and `key` "one" open it."""
    return tmp_path / "acme" / take(make_store(key="one" if request.param == "key" else None))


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
    assert read(make_store(key="one"), backup.name) == ("the keys", SNAPSHOT)


def test_only_the_header_is_in_the_clear_and_the_folder_is_private(stored):
    content = stored.read_bytes()
    assert content.startswith(b"age-encryption.org/v1\n")
    assert SNAPSHOT[:16] not in content and b"the keys" not in content
    assert stored.parent.stat().st_mode & 0o777 == 0o700


def test_the_decrypted_snapshot_has_no_name_and_is_gone_on_closing(make_store, stored):
    with make_store(key="one").open(stored.name) as contents:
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
    "header changed": lambda header, chunks: [header[:-30], header[-30:].swapcase(), *chunks],
    "first chunk changed": lambda header, chunks: [header, flip_a_bit(chunks[0]), *chunks[1:]],
    "last chunk changed": lambda header, chunks: [header, *chunks[:-1], flip_a_bit(chunks[-1])],
    "chunks swapped": lambda header, chunks: [header, chunks[1], chunks[0], *chunks[2:]],
    "a chunk left out": lambda header, chunks: [header, chunks[0], *chunks[2:]],
    "cut inside a chunk": lambda header, chunks: [header, chunks[0], chunks[1][:100]],
    "cut between chunks": lambda header, chunks: [header, *chunks[:2]],
    "cut after the header": lambda header, chunks: [header],
    "cut inside the header": lambda header, chunks: [header[:50]],
    "empty": lambda header, chunks: [],
    "bytes appended": lambda header, chunks: [header, *chunks, b"more"],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_backup_does_not_open(make_store, stored, damage):
    content = stored.read_bytes()
    # The header's last line holds its MAC, and the payload's nonce follows.
    start = content.index(b"\n--- ") + len("\n--- ") + 44 + 16
    chunks = [
        content[at : at + ENCRYPTED_CHUNK_BYTES] for at in range(start, len(content), ENCRYPTED_CHUNK_BYTES)
    ]
    assert len(chunks) == 5
    stored.write_bytes(b"".join(DAMAGE[damage](content[:start], chunks)))
    with pytest.raises(InputError, match="does not open"):
        read(make_store(key="one"), stored.name)


def test_a_backup_does_not_open_for_another_tenant(make_store, stored, tmp_path):
    shutil.copytree(stored.parent, tmp_path / "globex")
    with pytest.raises(InputError, match="does not name globex"):
        read(make_store("globex", key="one"), stored.name)


def test_a_backup_does_not_open_with_another_passphrase_or_key(make_store, stored):
    with pytest.raises(InputError, match=r"does not open.* of another (passphrase|key)\."):
        read(make_store(passphrase="two", key="two"), stored.name)


def test_what_would_open_a_backup_is_named(make_store):
    with_passphrase, with_key = take(make_store()), take(make_store(key="one"), "scheduled")
    with pytest.raises(InputError, match=r"Set `backups\.passphrase` to it"):
        read(make_store(passphrase=None, key="one"), with_passphrase)
    with pytest.raises(InputError, match=r"Set `backups\.ageKey` to it"):
        read(make_store(), with_key)


def test_the_first_key_encrypts_and_each_decrypts(make_store):
    earlier = take(make_store(key="one"))
    both = make_store(passphrase=None, key=f"# created: today\r\n{KEYS['two']}\r\n\r\n{KEYS['one']}\r\n")
    later = take(both, "scheduled")
    assert read(both, earlier) == read(both, later) == ("the keys", SNAPSHOT)
    with pytest.raises(InputError, match="another key"):
        read(make_store(key="one"), later)


@pytest.mark.parametrize("text", ["# nothing", "age1planted", f"{KEYS['one']}planted"], ids=range(3))
def test_what_is_no_private_key_is_refused_and_not_shown(make_store, text):
    with pytest.raises(InputError, match="AGE-SECRET-KEY-1, as") as refusal:
        take(make_store(key=text))
    assert "planted" not in str(refusal.value)


def test_a_newer_format_is_refused(make_store, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(backup_format, "FORMAT", backup_format.FORMAT + 1)
        name = take(make_store())
    with pytest.raises(TenantryError, match="newer Tenantry"):
        read(make_store(), name)


def real_age(*arguments, typed=()):
    """Runs the program on a terminal of its own, and answers each of its prompts."""
    ours, theirs = pty.openpty()
    command = [program("age"), *arguments]
    with subprocess.Popen(
        command, stdin=theirs, stderr=theirs, preexec_fn=lambda: os.login_tty(0)
    ) as process:
        os.close(theirs)
        for answer in typed:
            while b"passphrase" not in os.read(ours, 1000):
                pass
            os.write(ours, f"{answer}\n".encode())
    os.close(ours)
    assert process.returncode == 0


def test_ages_own_program_opens_a_backup(stored, tmp_path):
    (key := tmp_path / "key.txt").write_text(KEYS["one"])
    has_passphrase = stored.read_bytes().startswith(age.PASSPHRASE_START)
    options, typed = ([], ["one"]) if has_passphrase else (["--identity", key], [])
    real_age("--decrypt", *options, "--output", tmp_path / "backup.tar.gz", stored, typed=typed)
    run("tar", "xzf", "backup.tar.gz", cwd=tmp_path)
    assert (tmp_path / "backup.json").read_text() == '{"format": 2, "tenant": "acme"}'
    assert (tmp_path / "secrets.yaml").read_text() == "the keys"
    assert (tmp_path / "etcd.snapshot").read_bytes() == SNAPSHOT


@pytest.mark.parametrize("size", [0, CHUNK_BYTES, CHUNK_BYTES + 1])
def test_another_implementation_agrees_on_where_the_last_chunk_is(make_store, size):
    age.Passphrase("naïve").encrypt(BytesIO(SNAPSHOT[:size]), encrypted := BytesIO())
    assert pyrage.passphrase.decrypt(encrypted.getvalue(), "naïve") == SNAPSHOT[:size]


def test_a_backup_that_ages_program_gave_another_passphrase_opens(make_store, tmp_path):
    (key := tmp_path / "key.txt").write_text(KEYS["one"])
    file, plain = tmp_path / "acme" / take(make_store(key="one")), tmp_path / "plain"
    real_age("--decrypt", "--identity", key, "--output", plain, file)
    real_age("--passphrase", "--output", file, plain, typed=["two", "two"])
    assert read(make_store(passphrase="two"), file.name) == ("the keys", SNAPSHOT)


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
settings = Backups.model_validate({"folder": folder, "passphrase": {"env": "PASSPHRASE"}})
node = SimpleNamespace(snapshot=lambda path: shutil.copy(snapshot, path))
print(Shelf(settings, "acme").take(node, SimpleNamespace(text="the keys", fingerprint="0" * 32), "manual"))
print(Seal("one").seal_text("kubeconfig", "acme"))
"""


def test_what_the_release_encrypted_still_opens(make_store, tmp_path):
    store, source, archive = make_store(key="one"), tmp_path / "release", tmp_path / "release.tar"
    run("git", "archive", f"--output={archive}", release.COMMIT, "clients", "fleet", cwd=REPOSITORY)
    with tarfile.open(archive) as files:
        files.extractall(source, filter="data")
    # It is longer than one real piece, whose size is part of the format.
    (snapshot := tmp_path / "snapshot").write_bytes(random.Random(1).randbytes(4 * 2**20 + 1))
    name, encrypted = run(
        sys.executable, "-c", WITH_THE_RELEASE, tmp_path, snapshot, cwd=source
    ).stdout.split()
    assert read(store, name) == ("the keys", snapshot.read_bytes())
    shutil.copytree(tmp_path / "acme", tmp_path / "globex")
    with pytest.raises(InputError, match="does not open"):
        read(make_store("globex"), name)
    os.truncate(tmp_path / "acme" / name, len("tenantry-backup 1\n") + 4 * 2**20 + Cipher.OVERHEAD)
    with pytest.raises(InputError, match="does not open"):
        read(store, name)
    assert Cipher("one").decrypt_text(encrypted, "acme") == "kubeconfig"


class SmallDisk(BytesIO):
    def __init__(self, room):
        super().__init__()
        self._room = room

    def write(self, data):
        if self.tell() + len(data) > self._room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return super().write(data)


@pytest.mark.parametrize("key", [None, "one"])
@pytest.mark.parametrize("missing_bytes", [200, CHUNK_BYTES])
def test_a_backup_that_a_full_disk_cuts_short_is_not_stored(make_store, monkeypatch, key, missing_bytes):
    store = make_store(key=key, keep=1)
    name = take(store)
    files = [tempfile.TemporaryFile(), SmallDisk(store.list_backups()[0].size - missing_bytes)]  # noqa: SIM115
    monkeypatch.setattr(tempfile, "TemporaryFile", iter(files).__next__)
    with pytest.raises(TemporaryError, match="No space left on device"):
        take(store, "scheduled")
    assert names_in(store) == [name]
