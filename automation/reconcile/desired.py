"""A fleet at one commit, with the digests that show whether a tenant has to be run."""

import hashlib
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import tenantry
from tenantry.automation import grant_digests
from tenantry.automation.engine.runner import Runner
from tenantry.automation.reconcile.record import Inputs
from tenantry.clients import secrets, tenant_secrets
from tenantry.clients.connections import certificates_in
from tenantry.clients.kubernetes.client import kubeconfig_of
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.digests import digest, fingerprint, own_fingerprint, shared_files_digest
from tenantry.fleet.plan import secret_uses
from tenantry.sites import kind_of
from tenantry.sites.credentials import are_per_tenant, own_secrets

# These have no say in what a tenant consists of. Any other part of the package does.
_OUTSIDE_THE_PROGRAM = ("automation", "sandbox", "toolchain")


class DesiredFleet:
    def __init__(self, runner: Runner, commit: str) -> None:
        """Takes the fleet from the runner. `commit` is empty for files that Git does not have."""
        self.runner, self.commit = runner, commit
        self.fleet, self.settings = runner.fleet, runner.fleet.file.runner
        self._inputs: dict[str, Inputs] = {}
        self._access = self._read_access_digest()
        self._granted = tenant_secrets.readable_grants(self.fleet.file)
        self._own_credentials = self._read_credential_digests()

    def inputs_of(self, name: str) -> Inputs | None:
        """Returns the digests of the tenant's inputs, or None if its file is broken or gone."""
        if name not in self._inputs and (tenant := self.fleet.tenants.get(name)):
            variables = kind_of(tenant.site).credentials(tenant.site).environment.values()
            addresses = [each for each in variables if isinstance(each, str)]
            key_url = filter(None, [self.runner.backend.key_url])
            management = self._access if tenant.has_ccm or tenant.is_hosted else ""
            access = digest([management, addresses, *key_url])
            whole = [fingerprint(tenant), access, self._ca_digests[tenant.spec.site], program_version()]
            whole += [self._grant_digests.get(each, "") for each in secret_uses.granted(tenant)]
            own = own_fingerprint(tenant)
            # Its controllers fail once the old credential is revoked, so a new one waits for no wave.
            if credential := self._own_credentials.get(name):
                own, access = digest([own, credential]), digest([access, credential])
                whole.append(credential)
            self._inputs[name] = Inputs(own=own, whole=digest(whole), access=access)
        return self._inputs.get(name)

    def intent_for(self, name: str) -> object:
        """Returns what a run aims at. The run is stopped if this changes, so no other tenant affects it."""
        return self.inputs_of(name), self.settings.policy_for(name).paused, name in self.settings.destroy

    @cached_property
    def fleet_digest(self) -> str:
        """Returns a digest of everything that can change many tenants at once."""
        shared = {key: value for key, value in self.fleet.document.data.items() if key != "runner"}
        return digest(
            [
                shared,
                shared_files_digest(self.fleet.folder),
                self._access,
                self._ca_digests,
                program_version(),
                *self._grant_digests.values(),
            ]
        )

    @property
    def has_stale_secrets(self) -> bool:
        """Returns whether the management kubeconfig, a grant or a tenant's credential has changed."""
        granted = tenant_secrets.readable_grants(self.fleet.file)
        now = self._read_access_digest(), granted, self._read_credential_digests()
        return now != (self._access, self._granted, self._own_credentials)

    def _read_credential_digests(self) -> dict[str, str]:
        """Returns one for each tenant with a credential of its own. Those are too long to be guessed."""
        found = {}
        sites = {name for name, site in self.fleet.sites.items() if are_per_tenant(site)}
        for name, tenant in self.fleet.tenants.items():
            with suppress(InputError):  # the run that needs it says so
                if tenant.spec.site in sites and (
                    values := [secrets.resolve(each, "a secret") for each in own_secrets(tenant)]
                ):
                    found[name] = digest(values)
        return found

    @cached_property
    def _grant_digests(self) -> dict[str, str]:
        return grant_digests.digests_of(self._granted, self.fleet, self.runner.backend.passphrase)

    def _read_access_digest(self) -> str:
        with suppress(InputError):  # the run that needs it says so
            return digest(kubeconfig_of(self.fleet.file.management)) if self.fleet.file.management else ""
        return ""

    @cached_property
    def _ca_digests(self) -> dict[str, str]:
        found = dict.fromkeys(self.fleet.sites, "")
        for name, site in self.fleet.sites.items():
            with suppress(InputError):
                found[name] = (
                    digest(certificates_in(ca)) if (ca := kind_of(site).credentials(site).ca_file) else ""
                )
        return found


@cache
def program_version() -> str:
    """Returns a digest of the program's source, since a checkout changes without its version number."""
    return source_digest(Path(tenantry.__file__).parent)


def source_digest(package: Path) -> str:
    whole = hashlib.sha256()
    # Part by part, because in a checkout some are links, which a recursive glob would not follow.
    for part in sorted(package.iterdir()):
        if part.name not in _OUTSIDE_THE_PROGRAM:
            for path in (part, *sorted(part.rglob("*"))):
                if path.suffix in (".py", ".yaml", ".tpl"):
                    whole.update(path.read_bytes())
    return whole.hexdigest()[:16]
