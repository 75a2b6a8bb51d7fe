"""A last guard for what is stored, logged or posted: the secrets that this process holds are taken out."""

import os
from contextlib import suppress

from tenantry.automation.engine.variables import RUNNERS_SECRETS
from tenantry.clients import secrets
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import Fleet
from tenantry.fleet.schema.values import SecretRef
from tenantry.fleet.secret_scanning import redact_secrets
from tenantry.sites import kind_of

# A shorter one would be found by chance.
_SHORTEST = 8
_OF_THE_STATE = ("PULUMI_CONFIG_PASSPHRASE", "PULUMI_ACCESS_TOKEN", "AWS_SECRET_ACCESS_KEY")


class Redactor:
    def __init__(self, fleet: Fleet) -> None:
        forge = fleet.file.runner.forge
        found = {os.environ.get(name, "") for name in (*RUNNERS_SECRETS, *_OF_THE_STATE)}
        found |= {
            _value_of(each)
            for each in (
                fleet.file.state.passphrase,
                fleet.file.backups.passphrase,
                forge.token if forge else None,
            )
        }
        for site in fleet.sites.values():
            credentials = kind_of(site).credentials(site)
            found |= {credentials.secret_part(_value_of(each)) for each in credentials.secrets}
        self._secrets = sorted((each for each in found if len(each) >= _SHORTEST), key=len, reverse=True)
        # A fault names the file as the repository has it, not the copy that was read.
        self._copy = f"{fleet.folder}/" if fleet.origin.home else None

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return redact_secrets(text.replace(self._copy, "") if self._copy else text)


def _value_of(reference: object) -> str:
    with suppress(InputError):
        return secrets.resolve(reference, "a secret") if isinstance(reference, SecretRef) else ""
    return ""
