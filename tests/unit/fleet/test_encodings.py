"""Files and secrets, in the encodings in which editors and shells save them."""

import codecs
from pathlib import Path

import pytest

from tenantry.clients import secrets
from tenantry.fleet.document import parse
from tenantry.fleet.errors import FileError, InputError
from tenantry.fleet.loading import new_tenant
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.fleet.schema.values import SecretRef
from tests.support import fleets

FILE = Path("acme.yaml")
ENCODINGS = {
    "utf-8": (b"", "utf-8"),
    "utf-8 with BOM": (codecs.BOM_UTF8, "utf-8"),
    "utf-16-le": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16-be": (codecs.BOM_UTF16_BE, "utf-16-be"),
}


@pytest.fixture(params=[(name, end) for name in ENCODINGS for end in ("\n", "\r\n")], ids=repr)
def encode(request):
    name, line_end = request.param
    bom, encoding = ENCODINGS[name]
    return lambda text: bom + text.replace("\n", line_end).encode(encoding)


def error_in(raw):
    with pytest.raises(FileError) as raised:
        parse(FILE, raw)
    return str(raised.value)


def test_a_file_has_the_same_data_and_lines_in_every_encoding(encode):
    document = parse(FILE, encode("id: 1\n# Zoë\nnote: |\n  café 🚀\n  two\nsite: dc1\n"))
    assert document.data == {"id": 1, "note": "café 🚀\ntwo\n", "site": "dc1"}
    assert document.lines == {(): 1, ("id",): 1, ("note",): 3, ("site",): 6}


def test_a_no_break_space_is_pointed_out_in_every_encoding(encode):
    assert error_in(encode("id: 1\nccm:\xa0false\ncsi: false\n")).startswith(
        "acme.yaml:2: this line has a no-break space"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_doubled_bom_changes_nothing(encoding):
    raw = "\ufeff\ufeffid: 1\nsite: dc1\n".encode(encoding)
    assert parse(FILE, raw).data == {"id": 1, "site": "dc1"}


def test_a_control_character_is_reported_on_its_line(encode):
    assert error_in(encode("id: 1\n# Zoë\nsite: \x1bdc1\n")) == (
        "acme.yaml:3: the file holds control characters; remove them, or save it as UTF-8 text"
    )


@pytest.mark.parametrize("comment", ["# café", "# café au lait", "# €"])
@pytest.mark.parametrize("padding", [0, 9000])
def test_a_legacy_encoding_is_reported_on_its_line(comment, padding):
    text = "id: 1\n" + "# a\n" * padding + f"{comment}\nsite: dc1\n"
    expected = f"acme.yaml:{padding + 2}: this is not UTF-8; save the file as UTF-8"
    assert error_in(text.encode("cp1252")) == expected
    assert parse(FILE, text.encode()).data == {"id": 1, "site": "dc1"}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_utf_32_and_utf_16_without_a_bom_are_told_to_use_utf_8(encoding):
    assert "save it as UTF-8" in error_in("id: 1\n".encode(encoding))


@pytest.mark.parametrize("secret", ["x", "pässword", " a: #b\x1b"])
def test_a_secret_file_is_read_in_every_encoding(tmp_path, encode, secret):
    (tmp_path / "token").write_bytes(encode(f"{secret}\n"))
    assert secrets.resolve(SecretRef(file=tmp_path / "token"), "the token") == secret


def test_a_secret_file_that_is_not_text_is_refused(tmp_path):
    (tmp_path / "token").write_bytes("pässword".encode("latin-1"))
    with pytest.raises(InputError, match="it is not text"):
        secrets.resolve(SecretRef(file=tmp_path / "token"), "the token")


def test_a_new_tenant_avoids_the_id_of_a_broken_file_in_every_encoding(tmp_path, encode):
    fleet = load_fleet(fleets.write(tmp_path, {"broken": encode("id: 7\npools: [\n")}))
    number, _ = new_tenant.file_for(fleet, "acme", "dc1", {"control_plane": 1, "workers": 0}, None)
    assert number == 8


def test_it_avoids_that_of_a_file_in_a_legacy_encoding_too(tmp_path):
    fleet = load_fleet(fleets.write(tmp_path, {"broken": "# café\nid: 7\n".encode("latin-1")}))
    assert new_tenant.file_for(fleet, "acme", "dc1", {"control_plane": 1, "workers": 0}, None)[0] == 8
