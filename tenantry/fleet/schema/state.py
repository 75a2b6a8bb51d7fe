"""`state` in fleet.yaml: where the stacks are kept, and what encrypts their secrets."""

from typing import Annotated, Self

from pydantic import model_validator

from tenantry.fleet.schema.backups import Backups
from tenantry.fleet.schema.values import Model, SecretRef, Text, matching

Backend = Annotated[Text, matching(r"[a-z0-9]+://\S+", "a backend such as s3://bucket or file://./state")]
_BACKEND_SCHEMES = ("s3", "gs", "azblob", "postgres", "file", "https", "http")
Organization = Annotated[Text, matching(r"[A-Za-z0-9][-_.A-Za-z0-9]*", "the name of a Pulumi organization")]
SecretsProvider = Annotated[
    Text,
    matching(
        r"default|passphrase|(awskms|azurekeyvault|gcpkms|hashivault)://[!-~]+",
        "a secrets provider: a key's URL that starts with hashivault://, awskms://, azurekeyvault:// or "
        "gcpkms://, or else passphrase or default",
    ),
]


def backend_problem(backend: str) -> str | None:
    """Says what is probably wrong with a backend's URL. A later Pulumi may know more schemes."""
    scheme = backend.partition("://")[0]
    if scheme in _BACKEND_SCHEMES:
        return None
    return f"Pulumi takes {scheme}:// for Pulumi Cloud; use one of {', '.join(_BACKEND_SCHEMES)}"


def is_pulumi_cloud(backend: str) -> bool:
    """Says whether a backend's URL is that of Pulumi Cloud, which may be self-hosted."""
    return backend.startswith(("https://", "http://"))


def key_url(secrets_provider: str | None) -> str | None:
    """Returns the URL of the key in a key service, or None if the backend's default encrypts."""
    return secrets_provider if secrets_provider and "://" in secrets_provider else None


class State(Model):
    backend: Backend | None = None
    organization: Organization | None = None
    passphrase: SecretRef | None = None
    secrets_provider: SecretsProvider | None = None

    @model_validator(mode="after")
    def _has_an_organization_only_on_pulumi_cloud(self) -> Self:
        if self.organization and self.backend and not is_pulumi_cloud(self.backend):
            raise ValueError("only Pulumi Cloud has an `organization`, and `backend` is another; remove it")
        return self

    def backups_problem(self, backups: Backups) -> str | None:
        """Says so if the secrets provider has taken the place of the only key that backups had."""
        if key_url(self.secrets_provider) and not (self.passphrase or backups.passphrase or backups.age_key):
            return (
                "this does not encrypt backups, and every upgrade takes one first; "
                "set `backups.ageKey` or `backups.passphrase`"
            )
        return None
