"""What happens when a stack's secrets provider is not the fleet's, or does not answer.

Pulumi moves a stack by itself: an update reads the state with the provider that the state names, and writes
all of it with the new one. So a move is atomic, and needs both keys once.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from pulumi import automation

from tenantry.automation.engine.state import passphrases
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.schema.state import is_pulumi_cloud

_NAMES = {"passphrase": "a passphrase", "service": "Pulumi Cloud's key"}
# Go's CDK, through which Pulumi reaches every key service, starts its errors in these ways.
_KEY_SERVICE_ERROR = re.compile(
    r'(?:constructing secrets manager of type "cloud": |(?=open keeper |secrets \(code=))(.*)', re.DOTALL
)
_LOGINS = {
    "hashivault": "VAULT_ADDR and VAULT_TOKEN",
    "awskms": "the AWS_ variables",
    "azurekeyvault": "the AZURE_ variables",
    "gcpkms": "GOOGLE_APPLICATION_CREDENTIALS",
}


def check_move(
    backend: Backend,
    project: automation.LocalWorkspace,
    found: StoredStack,
    tenants: Collection[str],
    warn: Callable[[str], None],
) -> None:
    """Warns that `up` moves the stack to another provider, and refuses a move to a mistyped passphrase."""
    present, wanted = found.secrets_provider, _wanted_by(backend)
    if present in ("", wanted):
        return
    if wanted == "passphrase":
        passphrases.require_shared(backend, project, tenants)
    warn(
        f"its state is encrypted with {_NAMES.get(present, present)}; "
        f"`up` encrypts it again, with {_NAMES.get(wanted, wanted)}"
    )


def keep_salt(backend: Backend, project: Path, tenant: str, found: StoredStack) -> None:
    """Has Pulumi write the state with the key that it reads it with, since deriving one is slow by design.

    In a new project folder it would make up another salt, and derive a second key.
    """
    if found.salt and _wanted_by(backend) == "passphrase":
        (project / f"Pulumi.{tenant}.yaml").write_text(json.dumps({"encryptionsalt": found.salt}))


def _wanted_by(backend: Backend) -> str:
    return backend.key_url or ("service" if is_pulumi_cloud(backend.url) else "passphrase")


@contextmanager
def explaining_keys(tenant: str, key_url: str | None, *, has_passphrase: bool) -> Iterator[None]:
    """Says which key is lacking when Pulumi can open or write no secret of a stack."""
    try:
        yield
    except automation.CommandError as error:
        text = str(error).rpartition("\n stderr:")[2]
        if "incorrect passphrase" in text and not has_passphrase:
            raise InputError(
                f"The state of {tenant} is still encrypted with a passphrase. To move it, set "
                f"`state.passphrase` or PULUMI_CONFIG_PASSPHRASE to that, and run: tenantry up {tenant}"
            ) from None
        if found := _KEY_SERVICE_ERROR.search(text):
            login = _LOGINS.get((key_url or "").partition(":")[0], "the login to the service that has it")
            raise TenantryError(
                f"Cannot use the key that encrypts the state of {tenant}: {' '.join(found[1].split())}\n"
                f"Check {login}. If `state.secretsProvider` has changed, the former key is needed too, "
                "until the tenant has had an `up`."
            ) from None
        raise
