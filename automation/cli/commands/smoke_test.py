import re
import shlex
import sys
from functools import partial
from pathlib import Path

import click

from tenantry.automation import exit_codes, terminal
from tenantry.automation.cli import options
from tenantry.automation.cli.commands.doctor import examine
from tenantry.automation.engine.state.backend import is_ephemeral
from tenantry.automation.redaction import Redactor
from tenantry.automation.smoke_test import ownership, session, workload
from tenantry.automation.smoke_test.execution import execute
from tenantry.automation.smoke_test.notes import NoteFilter
from tenantry.automation.smoke_test.procedure import Outcome, Step
from tenantry.automation.smoke_test.report import Report
from tenantry.automation.smoke_test.scratch_fleet import ScratchFleet
from tenantry.automation.smoke_test.throwaway import Request, id_warning
from tenantry.fleet.errors import InputError
from tenantry.fleet.findings import Finding
from tenantry.fleet.loading.fleet import Fleet, load_fleet
from tenantry.fleet.schema.tenant_file import HIGHEST_ID
from tenantry.fleet.schema.values import NAME_RULE, Release, is_name, parse_release
from tenantry.fleet.suggestions import suggestion

_DEFAULT_NAME = "smoke-test"
_CI_WARNING = (
    "warning: the test's state is in a local folder, which in CI is lost with the job. If the test is killed "
    "or its destroy fails, the tenant must be removed by hand, unless `tenantry smoke-test --clean-up --yes` "
    "succeeds in this job. See docs/first-site.md."
)


def _release(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Release | None:
    try:
        return None if text is None else parse_release(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a full version, such as 1.12.5") from None


@click.command()
@click.argument("site", required=False)
@options.fleet
@click.option("--name", metavar="TENANT", default=_DEFAULT_NAME, show_default=True, help="The tenant's name.")
@click.option(
    "--id",
    "tenant_id",
    type=click.IntRange(1, HIGHEST_ID),
    help="Its id, which gives its network. Default: the next that is free.",
)
@click.option(
    "--from-talos", metavar="VERSION", callback=_release, help="Default: the release before the fleet's."
)
@click.option(
    "--from-kubernetes", metavar="VERSION", callback=_release, help="Default: the minor before the fleet's."
)
@click.option(
    "--image",
    metavar="IMAGE",
    default=workload.DEFAULT_IMAGE,
    help=f"For the pod that uses the volume. It needs a shell. Default: {workload.DEFAULT_IMAGE}",
)
@click.option("--hosted", is_flag=True, help="Host its control plane in the management cluster.")
@click.option("--keep", is_flag=True, help="Leave the tenant running, to look into it.")
@click.option("--clean-up", is_flag=True, help="Only destroy what a test left, after --keep or a kill.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the report. Default: a new file under ~/.local/share/tenantry.",
)
@options.timeout
@options.yes
@options.json
@options.verbose
def smoke_test(
    site: str | None,
    folder: Path,
    name: str,
    tenant_id: int | None,
    from_talos: Release | None,
    from_kubernetes: Release | None,
    image: str,
    hosted: bool,
    keep: bool,
    clean_up: bool,
    out: Path | None,
    timeout: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """It makes a tenant of two small nodes, attaches a volume, resizes and upgrades, and destroys it again.

    First it lists what you must supply, checks the site, and asks. It changes no other tenant, and none of
    the fleet's files, state or backups.
    """
    if not is_name(name):
        raise InputError(f"--name {name!r} is not {NAME_RULE}.")
    if not re.fullmatch(r"[A-Za-z0-9][-_./:@A-Za-z0-9]*", image):
        raise InputError(f"--image {image!r} is not a container image, such as {workload.DEFAULT_IMAGE}.")
    if clean_up and (keep or out):
        raise InputError("--clean-up runs no test, so it takes neither --keep nor --out.")
    if keep and is_ephemeral():
        raise InputError(
            "--keep is refused in CI: the test's state would be lost with the job, and Tenantry could not "
            "destroy the tenant. Leave it out, or run the test on a machine that keeps its disk."
        )
    scratch = ScratchFleet.of(folder, name)
    with scratch.held():
        if clean_up:
            _clean_up(scratch, folder, site, yes=yes, as_json=as_json)
            return
        if scratch.has_state:
            raise InputError(
                f"An earlier test has left its tenant. First run: {_clean_up_command(folder, name)}"
            )
        fleet = load_fleet(folder)
        seconds = fleet.file.timeout(timeout)
        request = Request(
            name, _site_of(fleet, site), tenant_id, from_talos, from_kubernetes, image, seconds, keep, hosted
        )
        out = out or scratch.new_report_path()
        report = session.run(fleet, request, scratch, _doctor, partial(_confirm, name, yes=yes), out)
        _show(report, out, as_json)
        if scratch.has_state:
            terminal.say(
                f"\nTenant {name} may still be there. To look into it:\n"
                f"  tenantry kubeconfig --fleet {scratch.argument}\n"
                f"To destroy it and its volume:\n  {_clean_up_command(folder, name)}\n"
                f"{id_warning(scratch.load().tenant(name).spec.id)}"
            )
    sys.exit(exit_codes.OK if report.ok else exit_codes.FAILED)


def _site_of(fleet: Fleet, asked: str | None) -> str:
    """Here the site is an argument, not --site."""
    if not asked and len(fleet.sites) != 1:
        raise InputError(f"Name one of the fleet's sites; {suggestion('', fleet.sites)}")
    return fleet.site_name(asked)


def _doctor(fleet: Fleet, name: str) -> list[Finding]:
    return [finding for section in examine(fleet, [name], 1) for finding in section.findings]


def _confirm(name: str, announcement: str, *, yes: bool) -> None:
    terminal.say(f"\n{announcement}\n")
    if is_ephemeral():
        terminal.say(f"{_CI_WARNING}\n")
    if not yes:
        terminal.confirm(name, f"If all that is listed above is in place, tenant {name} can be made", "made")


def _show(report: Report, out: Path, as_json: bool) -> None:
    if as_json:
        terminal.show_json(report.as_json())
    else:
        terminal.show("\n".join(["", *report.step_lines(), "", f"Smoke test: {report.verdict}"]))
    if any(each.step is Step.CHECK and each.outcome is Outcome.FAILED for each in report.steps):
        terminal.say(
            "Nothing was made, since the site did not pass the check. Correct the failures above, and run "
            f"the test again.\nThe report is in {out}. If you think that the check is wrong, read the report "
            "and post it."
        )
    else:
        terminal.say(f"The report is in {out}. Read it before you post it.")


def _clean_up(scratch: ScratchFleet, folder: Path, site: str | None, *, yes: bool, as_json: bool) -> None:
    name = scratch.tenant
    if has_state := scratch.has_state:
        fleet = scratch.load()
        made_on = fleet.tenant(name).spec.site
        if site not in (None, made_on):
            raise InputError(f"The test's tenant {name} is on site {made_on}. Name that site, or none.")
        if not yes:
            terminal.confirm(
                name, f"This destroys the test's tenant {name} on {made_on}, and its volume", "destroyed"
            )
        shows = NoteFilter(lambda: scratch.claim)
        execute(Step.DESTROY, partial(ownership.destroy, scratch), Redactor(fleet), shows)
        execute(Step.LEFTOVERS, partial(ownership.confirm_gone, scratch), Redactor(fleet), shows)
    if as_json:
        terminal.show_json({"ok": True, "tenant": name, "destroyed": has_state})
    elif has_state:
        terminal.show(f"{name}: destroyed")
    else:
        terminal.show(
            f"There is nothing to clean up: no smoke test of the fleet in {folder.absolute()} has left a "
            f"tenant {name}. Only your own tests on this machine are known here."
        )


def _clean_up_command(folder: Path, name: str) -> str:
    named = [] if name == _DEFAULT_NAME else ["--name", name]
    return shlex.join(["tenantry", "smoke-test", "--clean-up", *named, "--fleet", str(folder.absolute())])
