"""The `tenantry` command."""

import atexit
import gc
import importlib
import inspect
import sys
from typing import Any

import click

from tenantry.automation import exit_codes, terminal
from tenantry.fleet.errors import TenantryError
from tenantry.toolchain.cache import ToolchainError

# In the order of --help. The summaries are here so that --help imports no command.
COMMANDS = {
    "demo": "Bring up two tenants on a simulated site, and show them.",
    "init": "Start a fleet's repository.",
    "new": "Add a tenant file, with the next free id.",
    "import": "Take over a Talos cluster, or convert a Claudie manifest.",
    "validate": "Check the fleet's files. Needs no network or credential.",
    "show": "Print a tenant's settings, with defaults, profiles and included files merged.",
    "schema": "Print the JSON Schema of the files, for editors.",
    "site-setup": "Print what the operator sets up, for a site or a tenant.",
    "doctor": "Check a live site and its tenants, and say how to mend what is wrong.",
    "smoke-test": "Try a site with a throwaway tenant, and write a report that is fit for a bug.",
    "preview": "Show what `up` would change.",
    "up": "Make tenants match their files, and wait until they are ready.",
    "scale": "Set the size of a pool that has `min` and `max`.",
    "run": "Follow a Git repository, and keep the tenants as it says.",
    "drift": "Show what was changed by hand.",
    "status": "Show whether each tenant is ready, and why not.",
    "audit": "Show who reaches what, and fail on anything beyond a tenant's scope.",
    "kubeconfig": "Print a kubeconfig, for the operator or for one of a tenant's admins.",
    "talosconfig": "Print a tenant's admin talosconfig.",
    "backup": "Save a tenant's etcd and CAs.",
    "restore": "Rebuild a tenant's control plane from a backup.",
    "recover": "Rebuild a tenant's lost, outdated or damaged state from its live cluster.",
    "rotate": "Replace the tokens of a tenant's controllers, or its CAs.",
    "destroy": "Delete tenants. Their volumes are kept.",
    "env": "Print the exports with which plain `pulumi` works on a tenant.",
    "tools": "Install Pulumi, its plugins and talosctl, and show where they are.",
    "sandbox": "Run a simulated site on loopback.",
}
_RUN_PULUMI = ("destroy", "preview", "recover", "restore", "rotate", "up")


class _LazyCommands(click.Group):
    """Imports a command only when it is used, and turns Tenantry's errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Starts the warm process first, so that it makes its imports while the command makes its own."""
        if args[0] in _RUN_PULUMI and not (ctx.resilient_parsing or {*args} & {*ctx.help_option_names}):
            from tenantry.automation.engine.warm.process import WARM_PROCESS

            WARM_PROCESS.ensure_started()
        return super().resolve_command(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # `import` is a keyword, so no module can have that name.
        name = "import_cluster" if cmd_name == "import" else cmd_name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"{__package__}.commands.{name}"), name)
        # A command's docstring is the rest of its help, after the summary.
        command.help = "\n\n".join(filter(None, [COMMANDS[cmd_name], inspect.getdoc(command.callback)]))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        # A loaded fleet is many long-lived objects. By default the garbage collector would scan them often,
        # and once more at exit.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except (TenantryError, ToolchainError) as error:
            terminal.say(str(error))
            sys.exit(exit_codes.of(error))
        except KeyboardInterrupt:
            terminal.say("Interrupted. Run the same command to go on.")
            sys.exit(exit_codes.FAILED)


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tenantry")
def main() -> None:
    """Kubernetes as a service on Proxmox VE, Hetzner, OpenStack, CloudStack or KubeVirt, driven from Git.

    The exit code is 0 for success, 1 for a failed operation or check, 2 for bad input, and 3 if --check
    found changes.
    """
