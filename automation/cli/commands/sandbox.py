import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from pydantic import ValidationError

from tenantry.automation import exit_codes, terminal
from tenantry.automation.engine import variables
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.loading.fleet import load_fleet
from tenantry.sandbox.faults import Fault
from tenantry.sandbox.handle import Sandbox
from tenantry.sandbox.record import Options, SandboxError
from tenantry.sandbox.sites import kinds
from tenantry.sites import kind_named, kind_of
from tenantry.toolchain import tools

_dir_option = click.option(
    "--dir",
    "root",
    type=click.Path(file_okay=False, path_type=Path),
    default=".tenantry/sandbox",
    envvar="TENANTRY_SANDBOX",
    help="The sandbox's folder. Default: TENANTRY_SANDBOX, or .tenantry/sandbox.",
)

kind = click.option(
    "--kind",
    type=click.Choice(kinds.names()),
    default="proxmox",
    show_default=True,
    help="The kind of site.",
)
owner = click.option("--owner", type=int, metavar="PID", help="Stop the sandbox when this process ends.")


@contextmanager
def _reraise_as(error_type: type[TenantryError]) -> Iterator[None]:
    """Raises a SandboxError as one of Tenantry's errors, which decides the exit code."""
    try:
        yield
    except SandboxError as error:
        raise error_type(str(error)) from None


def own_programs(kind: str) -> list[Path]:
    return kinds.own_programs(kind, terminal.say)


def start(root: Path, options: Options) -> Sandbox:
    """Starts a sandbox, and sets a bare site up with the very commands that `site-setup` prints."""
    if sys.platform != "linux":
        raise TenantryError("The sandbox needs Linux, where all of 127.0.0.0/8 is loopback.")
    with _reraise_as(TenantryError):
        programs = [*tools.server_programs(terminal.say), *own_programs(options.kind)]
        started = Sandbox.start(root, options, programs)
        try:
            if kinds.description_of(options.kind).TAKES_SETUP_SCRIPT:
                site = load_fleet(started.folder.fleet).sites["dc1"]
                started.set_up(kind_of(site).setup_script(site))
        except BaseException:
            started.stop()
            raise
    return started


def environment(running: Sandbox) -> dict[str, str]:
    """Returns the variables with which `tenantry` and `pulumi` work on a sandbox."""
    authority, has_tls = running.folder.authority, running.endpoint.startswith("https:")
    kind = running.record.options.kind
    installed = tools.install(terminal.say, sandbox=True).with_plugins(kind_named(kind).plugins, terminal.say)
    folders = (*installed.folders, *own_programs(kind))
    return {
        **running.environment(),
        **({"SSL_CERT_FILE": str(variables.bundle_with(authority))} if has_tls else {}),
        **replace(installed, folders=folders).environment(),
    }


def how_to_use(root: Path) -> str:
    option = f"--dir {shlex.quote(str(root))}"
    return f'Use it:   eval "$(tenantry sandbox env {option})"\nStop it:  tenantry sandbox down {option}'


def _require_running(root: Path) -> Sandbox:
    if found := Sandbox.find(root):
        return found
    raise InputError(
        f"No sandbox runs in {root}. Start one with: tenantry sandbox up --dir {shlex.quote(str(root))}"
    )


@click.group()
def sandbox() -> None:
    """Pulumi and the Kubernetes control planes are real. The site, Talos, the CCM and CSI are simulated."""


@sandbox.command()
@_dir_option
@kind
@click.option(
    "--proxmox", type=click.Choice(["8.4", "9"]), default="9", show_default=True, help="The version."
)
@click.option("--hosts", type=click.IntRange(1, 32), default=3, show_default=True, help="How many hosts.")
@click.option("--management/--no-management", default=True, help="Whether to start a management cluster.")
@click.option(
    "--equipped",
    is_flag=True,
    help="Add GPUs, data storages, a volume class and a second network, and grant them to tenant acme.",
)
@click.option("--octavia/--no-octavia", default=True, help="Whether an OpenStack site has load balancers.")
@owner
def up(root: Path, **options: Any) -> None:
    """Start a site, and write a fleet for it to DIR/stacks."""
    source_of = click.get_current_context().get_parameter_source
    for other in (kinds.description_of(each) for each in kinds.names() if each != options["kind"]):
        for name in other.OPTIONS:
            if source_of(name) is not ParameterSource.DEFAULT:
                site = f"{'an' if other.TITLE[0] in 'AEIOU' else 'a'} {other.TITLE} site"
                raise InputError(f"--{name} is for {site}. Leave it out, or choose that --kind.")
    started = start(root, Options(**options))
    terminal.show(f"Site dc1 runs at {started.endpoint}. Tenant files go in {root / 'stacks/tenants'}.")
    terminal.show(how_to_use(root))


@sandbox.command()
@_dir_option
def down(root: Path) -> None:
    """Stop the site and all its clusters. The tenant files and the logs stay."""
    if found := Sandbox.find(root):
        found.stop()
    terminal.say(f"Stopped the sandbox in {root}." if found else f"No sandbox runs in {root}.")


@sandbox.command()
@_dir_option
@terminal.for_eval()
def env(root: Path) -> None:
    """Print the exports for `eval`."""
    for name, value in environment(_require_running(root)).items():
        click.echo(f"export {name}={shlex.quote(value)}")


@sandbox.command()
@_dir_option
@click.option("--request", metavar="REGEX", help="Strike the requests that match, such as 'POST /pools'.")
@click.option("--task", metavar="TYPE", help="Strike the tasks of a type, such as qmcreate or download.")
@click.option(
    "--host", metavar="NAME", help="Take a host offline, with its VMs. On Hetzner, sell out a location."
)
@click.option("--machine", metavar="ADDRESS", help="Make the machine with this address hang.")
@click.option("--stage", type=click.Choice(["boot", "join"]), help="Make this take each node --delay longer.")
@click.option("--container", metavar="NAME", help="Keep the containers of this name from running.")
@click.option(
    "--network-policy",
    type=click.Choice(["ignored"]),
    help="Make the management cluster enforce no NetworkPolicy.",
)
@click.option(
    "--effect",
    type=click.Choice(["fail", "delay", "lose-reply", "ignore", "cut-off"]),
    help="Fail it (the default), only delay it, do it and lose the reply, or claim success and do nothing. "
    "With cut-off, a host is offline to its peers but still answers, a machine never registers, "
    "and a container runs but gets no traffic.",
)
@click.option("--status", type=int, help="The HTTP status of a failure. Default: 500.")
@click.option("--message", help="The text of a failure.")
@click.option("--delay", type=float, metavar="SECONDS", help="Wait this long first.")
@click.option("--times", type=int, help="Strike only this often.")
@click.option("--clear", is_flag=True, help="End all faults.")
def fault(root: Path, clear: bool, **given: Any) -> None:
    """Make something go wrong, until --clear."""
    fields = {name: value for name, value in given.items() if value is not None}
    try:
        wanted = Fault(**fields) if fields or not clear else None
    except ValidationError as error:
        problem = error.errors()[0]
        option = "".join(f"--{name}: " for name in problem["loc"])
        raise InputError(f"{option}{problem['msg'].removeprefix('Value error, ')}. See --help.") from None
    with _reraise_as(InputError):
        if clear:
            _require_running(root).clear_faults()
        if wanted:
            _require_running(root).inject(wanted)


@sandbox.command()
@_dir_option
@click.argument("address")
def machine(root: Path, address: str) -> None:
    """Plug in a static machine, which waits in Talos maintenance mode."""
    with _reraise_as(InputError):
        _require_running(root).add_machine(address)


@sandbox.command()
@_dir_option
@click.argument("sender", metavar="FROM")
@click.argument("dest", metavar="TO")
@click.argument("port", type=click.IntRange(0, 65535))
@click.option("--protocol", type=click.Choice(["tcp", "udp", "icmp"]), default="tcp", show_default=True)
@click.option("--as", "source", metavar="ADDRESS", default="", help="Send from this address instead.")
def reach(root: Path, **connection: Any) -> None:
    """Say whether the firewalls would let one address connect to another. Nothing is dialled."""
    with _reraise_as(InputError):
        passes = _require_running(root).connects(**connection)
    terminal.show("passes" if passes else "dropped")
    sys.exit(exit_codes.OK if passes else exit_codes.FAILED)


@sandbox.command()
@_dir_option
def shell(root: Path) -> None:
    """Run the lines on stdin as a Proxmox host's root: pvesh, and the commands that Tenantry prints."""
    with _reraise_as(InputError):
        click.echo(_require_running(root).as_root(sys.stdin.read()), nl=False)
