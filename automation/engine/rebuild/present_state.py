"""Reads the state that `recover` may replace, keeps a copy of it, and puts another in its place."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import platformdirs
from pulumi import automation

from tenantry.automation import private_files
from tenantry.automation.engine import run_folders
from tenantry.automation.engine.explanations import DamagedStateError, explaining
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state import passphrases
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.deployments import Deployment
from tenantry.automation.engine.state.files import StateFiles
from tenantry.automation.engine.state.locks import HeldError, StaleLockBreaker
from tenantry.automation.engine.state.stored import StoredStack
from tenantry.automation.engine.workspace import deployment_of, stack_in, store
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant

_KEPT_IN = ".tenantry/replaced"


@dataclass(frozen=True)
class PresentState:
    """A tenant's state as `recover` found it."""

    runner: Runner
    tenant: Tenant[SiteSettings]
    lock_breaker: StaleLockBreaker
    # With its secrets. None if it is damaged.
    stored: StoredStack | None

    @classmethod
    def read(
        cls, runner: Runner, tenant: Tenant[SiteSettings], lock_breaker: StaleLockBreaker
    ) -> "PresentState":
        """Refuses a stack that a run may be working on, since its state and its cluster are on the move."""
        files = StateFiles.of(runner.backend)
        holders = files.lock_holders(tenant.name) if files else []
        if alive := [str(each) for each in holders if not lock_breaker.is_dead(each)]:
            raise HeldError(
                f"Another run holds this stack ({'; '.join(alive)}). "
                "If that run is dead, see docs/troubleshooting.md."
            )
        try:
            return cls(runner, tenant, lock_breaker, runner.stored(tenant))
        except DamagedStateError:
            return cls(runner, tenant, lock_breaker, None)

    def previous(self) -> StoredStack:
        """Returns the state as it was before Pulumi's last write, or an empty one if that cannot be had."""
        files, name = StateFiles.of(self.runner.backend), self.tenant.name
        if not (files and (content := files.previous_checkpoint(name))):
            return StoredStack()
        with run_folders.new() as folder, suppress(TenantryError):
            copy = replace(self.runner, backend=Backend(f"file://{folder}", self.runner.backend.passphrase))
            checkpoint = copy.backend.checkpoints_of(name)[0]
            checkpoint.parent.mkdir(parents=True)
            checkpoint.write_bytes(content)
            (folder / ".pulumi/meta.yaml").write_text("version: 1\n")
            return copy.stored(self.tenant)
        return StoredStack()

    def replace_with(self, deployment: Deployment) -> str | None:
        """Stores the deployment, and returns where the former state is kept, if there was one.

        A kill leaves the former state, none, or the new one.
        """
        runner, name = self.runner, self.tenant.name
        if self.read(runner, self.tenant, self.lock_breaker).stored != self.stored:
            raise HeldError(
                "Another run has written this stack meanwhile, so nothing was changed. Run again."
            )
        runner.backend.prepare()
        with runner.workspace_for(self.tenant) as project, explaining():
            stack, kept = stack_in(project, name), None
            if not (self.stored and self.stored.exists):
                passphrases.require_shared(runner.backend, project, runner.fleet.names())
                kept = self.set_aside() if self.stored is None else None
                project.create_stack(name)
            former = deployment_of(stack, secrets=False)
            if former.get("resources"):
                kept = self._keep(f"{name}.json", json.dumps({"version": 3, "deployment": former}).encode())
            encrypted = {**deployment, "secrets_providers": _encryption_of(stack, former)}
            self.lock_breaker.retry_after_stale_lock(stack, partial(store, stack, encrypted))
        return kept

    def set_aside(self) -> str | None:
        """Moves a damaged state out of Pulumi's way, and returns where it is kept."""
        name, kept = self.tenant.name, None
        if (files := StateFiles.of(self.runner.backend)) is None:
            raise TenantryError(
                f"Pulumi cannot replace a damaged stack, and Tenantry cannot reach the files of "
                f"{self.runner.backend}. Move .pulumi/stacks/tenantry/{name}.json out of it, and run again."
            )
        # It may be all that holds the CAs, and Pulumi's next write replaces it.
        if previous := files.previous_checkpoint(name):
            self._keep(f"{name}.json.bak", previous)
        for file_name, content in files.checkpoints(name).items():
            kept = self._keep(file_name, content)
            files.delete_checkpoint(file_name)
        return kept

    def _keep(self, file_name: str, content: bytes) -> str:
        """Writes a copy beside the state, or else on this machine. Its secrets are still encrypted."""
        dated = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{file_name}"
        if files := StateFiles.of(self.runner.backend):
            return files.write(f"{_KEPT_IN}/{dated}", content)
        folder = platformdirs.user_data_path("tenantry") / "replaced"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        private_files.write(folder / dated, content.decode())
        return str(folder / dated)


def _encryption_of(stack: automation.Stack, deployment: Deployment) -> object:
    """Returns how the stack encrypts its secrets. One that was never written gets that from a refresh."""
    if not deployment.get("secrets_providers"):
        stack.refresh(show_secrets=False)
        deployment = deployment_of(stack, secrets=False)
    return deployment["secrets_providers"]
