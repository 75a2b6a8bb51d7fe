"""Runs a tenant's program against a throwaway stack and read-only plugins, and returns what that stores."""

import json
import secrets
import shutil
from dataclasses import replace
from pathlib import Path

from tenantry.automation.engine import run_folders
from tenantry.automation.engine.events import Change, Recorder
from tenantry.automation.engine.explanations import explaining
from tenantry.automation.engine.rebuild.adopter import Adopter
from tenantry.automation.engine.rebuild.plugins import read_only_plugins
from tenantry.automation.engine.rebuild.widening import POOLS_VARIABLE, Pools
from tenantry.automation.engine.runner import Runner
from tenantry.automation.engine.state import deployments
from tenantry.automation.engine.state.backend import Backend
from tenantry.automation.engine.state.deployments import Deployment
from tenantry.automation.engine.workspace import deployment_of, stack_in
from tenantry.fleet.run_variables import NODES_VARIABLE, PLACEMENT_VARIABLE
from tenantry.fleet.scaling import current
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.tenant import Tenant
from tenantry.provider.talos import Serial
from tenantry.sites.plans import SitePlan

_PROGRAM = Path(__file__).with_name("program.py")


def live_deployment(
    runner: Runner, tenant: Tenant[SiteSettings], plan: SitePlan, pools: Pools, adopter: Adopter
) -> Deployment:
    """Returns the plan's resources that exist, with their secrets in plain text."""
    recorder = Recorder(_Silence())
    settings = {
        PLACEMENT_VARIABLE: json.dumps(plan.placement),
        NODES_VARIABLE: current.encode(tenant.current_nodes or {}),
        POOLS_VARIABLE: json.dumps(pools),
        # It is never written down, so whatever a kill leaves of the throwaway stack cannot be opened.
        "PULUMI_CONFIG_PASSPHRASE": secrets.token_urlsafe(),
    }
    with run_folders.new() as folder:
        scratch = replace(runner, backend=Backend(f"file://{folder}", None), settings=settings)
        with scratch.workspace_for(tenant) as project, explaining(recorder):
            shutil.copy(_PROGRAM, Path(project.work_dir, "__main__.py"))
            project.create_stack(tenant.name)
            stack = stack_in(project, tenant.name)
            with read_only_plugins(project, adopter):
                stack.up(on_event=recorder, show_secrets=False)
            deployment = deployments.without(deployment_of(stack, secrets=True), adopter.absent)
    for resource in deployment["resources"]:
        # The run that applies the difference must raise the serial, or this state would never be outdated.
        if adopter.differs and resource["type"] == Serial.type_token:
            resource["outputs"]["digest"] = ""
    return deployment


class _Silence:
    """Shows no progress. Pulumi would report that it creates each resource."""

    def began(self, action: str, cause: str) -> None: ...
    def started(self, change: Change) -> None: ...
    def ended(self, change: Change, seconds: float, *, ok: bool) -> None: ...
    def note(self, message: str) -> None: ...
