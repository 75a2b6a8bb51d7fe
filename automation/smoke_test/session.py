"""Runs one smoke test from the fleet's files to its report."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tenantry.automation import private_files, terminal
from tenantry.automation.smoke_test import surroundings, throwaway
from tenantry.automation.smoke_test.anonymizer import Anonymizer, names_in_image
from tenantry.automation.smoke_test.procedure import Procedure, Step, StepResult
from tenantry.automation.smoke_test.report import Report
from tenantry.automation.smoke_test.scratch_fleet import ScratchFleet
from tenantry.automation.smoke_test.steps import Doctor, Steps
from tenantry.automation.smoke_test.throwaway import Request
from tenantry.automation.smoke_test.workload import DEFAULT_IMAGE
from tenantry.fleet.loading.fleet import Fleet
from tenantry.sites import kind_of
from tenantry.sites.machines import UnmanagedMachines
from tenantry.toolchain import tools


def run(
    fleet: Fleet,
    request: Request,
    scratch: ScratchFleet,
    doctor: Doctor,
    confirm: Callable[[str], None],
    out: Path,
) -> Report:
    """Writes the report to `out`, and returns it. `confirm` is told what the test will do, and may raise."""
    site, started = fleet.sites[request.site], datetime.now(UTC)
    survey = partial(surroundings.survey, fleet, request.site, tools.install(terminal.say))
    found = survey()
    if isinstance(kind_of(site).machines(fleet.stand_in(request.name, request.site, 1)), UnmanagedMachines):
        reason = f"a {site.kind} site makes no machines, so it can have no throwaway tenant"
        results = [StepResult(step, detail=reason) for step in Step]
        return _written(Report(started, found.versions, found.shape, results), out)
    tenant = throwaway.plan(fleet, request, found.live_ids)
    steps = Steps(fleet, tenant, scratch, doctor, request.image, request.timeout)
    procedure = Procedure(steps, tenant.skipped)
    names = found.private_names | ({} if request.image == DEFAULT_IMAGE else names_in_image(request.image))

    def save() -> Report:
        nonlocal found
        # A site that did not answer at first may have named its hosts to a step since.
        if not found.is_whole:
            found = survey()
            names.update(found.private_names)
        anonymize = Anonymizer(names, keep=tenant.name)
        versions, results = found.versions | tenant.version_ranges, list(procedure.results.values())
        report = Report(started, versions, found.shape, results, steps.findings, steps.logs)
        return _written(report.cleaned(lambda text: anonymize(steps.redact(text))), out)

    procedure.run(lambda: confirm(tenant.announcement(keep=request.keep)), save, keep=request.keep)
    return save()


def _written(report: Report, out: Path) -> Report:
    private_files.write(out, report.as_markdown())
    return report
