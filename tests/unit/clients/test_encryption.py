import pytest

from tenantry.clients.encryption import Cipher


@pytest.fixture(scope="module")
def cipher():
    """A key takes long to derive, so the tests share one."""
    return Cipher("one")


def test_a_text_decrypts_only_with_its_passphrase_and_label(cipher):
    encrypted = cipher.encrypt_text("kubeconfig", "acme")
    assert Cipher("one").decrypt_text(encrypted, "acme") == "kubeconfig"
    assert Cipher("two").decrypt_text(encrypted, "acme") is None
    assert cipher.decrypt_text(encrypted, "globex") is None


@pytest.mark.parametrize("length", [0, 21, 24, 50, 52])
def test_a_text_that_was_cut_short_does_not_decrypt(cipher, length):
    assert cipher.decrypt_text(cipher.encrypt_text("kubeconfig", "acme")[:length], "acme") is None


def test_a_change_to_any_byte_after_the_salt_is_detected(cipher):
    encrypted = cipher.encrypt(b"plain", "acme")
    for index in range(16, len(encrypted)):
        changed = bytearray(encrypted)
        changed[index] ^= 1
        assert cipher.decrypt(bytes(changed), "acme") is None


def test_the_salt_is_reused_but_the_nonce_never_is(cipher):
    encrypted = [cipher.encrypt(b"plain", "acme") for _ in range(20)]
    assert len({each[:16] for each in encrypted}) == 1
    assert len({each[16:28] for each in encrypted}) == 20


@pytest.mark.parametrize("plain", [b"", b"plain"])
def test_a_ciphertext_is_longer_by_exactly_the_overhead(cipher, plain):
    encrypted = cipher.encrypt(plain, "acme")
    assert len(encrypted) == len(plain) + Cipher.OVERHEAD
    assert cipher.decrypt(encrypted, "acme") == plain
