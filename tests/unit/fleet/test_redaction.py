"""No part of a key or of a known secret survives redaction, however it is written."""

import base64
import json
import random
import textwrap
from urllib.parse import quote, quote_plus

import pytest

from tenantry.fleet.secret_scanning import redact_secrets

BODY = textwrap.wrap(base64.b64encode(random.Random(1).randbytes(152)).decode(), 64)
KEY = "\n".join(["-----BEGIN EC PRIVATE KEY-----", *BODY, "-----END EC PRIVATE KEY-----", ""])
CERTIFICATE = KEY.replace("EC PRIVATE KEY", "CERTIFICATE")
# Its base64 has a + or a / at every alignment.
PASSPHRASE = 'c0rrect "h~~~rse"???/bättery+>>>'
TOKEN = "ccm@pve!acme=0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f"


def encoded(text, encode=base64.b64encode):
    return encode(text.encode()).decode()


def pieces_of(text, length=8):
    return {text[at : at + length] for at in range(len(text) - length + 1)}


LAYOUTS = {
    "plain": str,
    "indented": lambda text: textwrap.indent(text, " " * 8),
    "in a diff": lambda text: textwrap.indent(text, "+    "),
    "quoted": lambda text: textwrap.indent(text, "> "),
    "with CRLF": lambda text: text.replace("\n", "\r\n"),
    "on one line": lambda text: text.replace("\n", " "),
    "in JSON": json.dumps,
    "in JSON twice, with CRLF": lambda text: json.dumps(json.dumps(text.replace("\n", "\r\n"))),
    "as a list of lines": lambda text: str(text.splitlines()),
    "percent-encoded": lambda text: quote(text, safe=""),
    "in a form": quote_plus,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_private_key_is_removed_wherever_it_is_cut_off(layout):
    secret = {piece for line in BODY for piece in pieces_of(line)}
    cuts = range(35, len(KEY) - 35, 7)
    for part in (KEY, *(KEY[:at] for at in cuts), *(KEY[at:] for at in cuts)):
        shown = redact_secrets(f"It failed: {LAYOUTS[layout](part)}\nSo try again.")
        assert not secret & pieces_of(shown), shown
        assert shown.startswith("It failed:") and shown.endswith("So try again.")


@pytest.mark.parametrize("label", ["", "RSA ", "ED25519 ", "OPENSSH ", "ENCRYPTED "])
def test_each_key_becomes_one_placeholder_and_the_text_between_stays(label):
    key = KEY.replace("EC ", label)
    assert redact_secrets(f"{key}and\n{CERTIFICATE}{key}") == f"[secret]\nand\n{CERTIFICATE}[secret]\n"


@pytest.mark.parametrize("before", ["", "a", "ab", CERTIFICATE])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])
def test_a_key_in_base64_is_removed_and_a_certificate_stays(before, encode):
    key, certificate = encoded(before + KEY, encode).strip(), encoded(CERTIFICATE)
    config = "client-key-data: {}\n  crt: {}\n"
    assert redact_secrets(config.format(key, certificate)) == config.format("[secret]", certificate)
    assert redact_secrets(json.dumps(f"key:\n{key[:-60]}...")) == '"key:\\n[secret]..."'


def test_a_kubeconfig_inside_a_kubernetes_secret_is_removed():
    assert redact_secrets(f"config: {encoded(f'client-key-data: {encoded(KEY)}')}") == "config: [secret]"


def test_the_other_secrets_of_a_talos_config_are_removed():
    config = "token: {}\nsecret: {}\nsecretboxEncryptionSecret: {}\n"
    values = "abc123.0123456789abcdef", encoded("s" * 32), encoded("b" * 32)
    assert redact_secrets(config.format(*values)) == config.format(*["[secret]"] * 3)


def test_a_proxmox_token_in_base64_and_the_signature_of_a_ticket_are_removed():
    assert redact_secrets(f"token: {encoded(TOKEN)}") == "token: [secret]"
    assert redact_secrets(f"cookie PVE:ops@pve:65A1B2C3::{BODY[0]}== ends") == "cookie [secret] ends"


@pytest.mark.parametrize("before", ["", "a", "ab"])
@pytest.mark.parametrize("after", ["", "y", "yz"])
def test_a_known_secret_is_removed_in_base64_at_every_alignment(before, after):
    text = before + PASSPHRASE + after
    for form in (encoded(text), encoded(text, base64.urlsafe_b64encode), quote(encoded(text), safe="")):
        assert redact_secrets(f"Basic {form} was refused", [PASSPHRASE]) == "Basic [secret] was refused"


@pytest.mark.parametrize(
    "form",
    [
        PASSPHRASE,
        quote(PASSPHRASE),
        quote(PASSPHRASE, safe="").replace("%2F", "%2f"),
        quote_plus(PASSPHRASE),
        json.dumps(PASSPHRASE)[1:-1],
    ],
)
def test_a_known_secret_is_removed_when_it_is_escaped(form):
    assert redact_secrets(f"?key={form}&page=2", [PASSPHRASE]) == "?key=[secret]&page=2"


def test_ordinary_text_stays():
    text = f"/srv/fleet/tenants/acme.yaml: image factory.talos.dev/installer/{'37' * 32}:v1.12.6 is 100% new"
    assert redact_secrets(text, [PASSPHRASE, "", "acme"]) == text


@pytest.mark.parametrize(
    "unit",
    ["-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----", "A", "A" * 64 + "\n", "\\", "%2B", " "],
)
def test_a_long_repetitive_text_is_redacted(unit):
    """Work that grew with the square of the size would not end."""
    shown = redact_secrets(f"{KEY[:100]}{unit * (150_000 // len(unit))}{KEY[-100:]} the end", [PASSPHRASE])
    assert BODY[0] not in shown and shown.endswith("the end")
