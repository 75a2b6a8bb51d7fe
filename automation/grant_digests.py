"""Digests of the granted secrets, by which the runner's records show that one has changed.

More people can read a record than a secret, and a plain hash of a password can be guessed against. So each
digest is keyed with one of the runner's own credentials, which no tenant and no record has.
"""

import hashlib
import hmac
import os
from contextlib import suppress
from functools import lru_cache

from tenantry.clients import secrets
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.values import SecretRef
from tenantry.sites import kind_of

# For a runner that holds no credential. Each start then runs the tenants that have a grant once more.
_KEY_OF_THIS_PROCESS = os.urandom(32)


def digests_of(values: dict[str, str], fleet: Fleet, passphrase: SecretRef | None) -> dict[str, str]:
    """Returns a digest of each value. `passphrase` is the state's, if it has one."""
    key = _key(fleet, passphrase) if values else b""
    return {
        name: hmac.new(key, f"{name}={value}".encode(), "sha256").hexdigest()[:32]
        for name, value in values.items()
    }


def _key(fleet: Fleet, passphrase: SecretRef | None) -> bytes:
    """Takes the first credential that can be read. Those that change least often come first.

    The management kubeconfig is none of them, since it may be only a path, or name a plugin.
    """
    file = fleet.file
    of_sites = (each for site in fleet.sites.values() for each in kind_of(site).credentials(site).secrets)
    for reference in (
        *(passphrase, file.sops and file.sops.age_key, file.backups.age_key, file.backups.passphrase),
        *of_sites,
    ):
        with suppress(InputError):
            if reference:
                return _stretched(secrets.resolve(reference, "a secret"))
    return _KEY_OF_THIS_PROCESS


@lru_cache(1)
def _stretched(credential: str) -> bytes:
    """Slows down a tenant who knows its own secret, sees its digest, and guesses at the passphrase."""
    raw = credential.encode(errors="surrogateescape")
    return hashlib.scrypt(raw, salt=b"tenantry grants", n=2**14, r=8, p=5)
