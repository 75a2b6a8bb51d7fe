"""Cuts the Automation API's errors, which are whole transcripts, down to the cause, and adds a remedy."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pulumi import automation

from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.state.locks import HeldError, holders_in
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.health.add_ons import NOT_STARTED

# What the Kubernetes plugin says, and what it most likely means. Each kind of site explains its own plugin.
_REMEDIES = {
    r"cannot re-use a name": (
        "The cluster has that release, but the state lacks it. If the state is outdated, run "
        "`tenantry recover TENANT`. Otherwise, `helm uninstall` the release."
    ),
    r"has no deployed releases": (
        "The state has that release, but the cluster has lost it. Run `tenantry up TENANT --refresh`."
    ),
    r"exists and cannot be imported into the current release": (
        "An object can belong to one release only. To move it to another add-on, remove it from the first "
        "in one run, and add it to the second in the next."
    ),
    # On a site that keeps no record, this is the first sign of a lost state.
    r"runs with another cluster's CA": (
        "If these nodes are this tenant's and its state was lost, run `tenantry recover TENANT`."
    ),
    r"unreachable cluster|cluster is unreachable": (
        "A Kubernetes cluster does not answer. To destroy a tenant whose management cluster is gone for "
        "good, use --forget-controllers."
    ),
}
# The plugin speaks of a timeout whatever the cause is.
_FAILED_RELEASE = re.compile(
    r"(?P<label>Release \S+): .*allocated timeout\. Error: Helm Release \S+: (?P<cause>.*)", re.S
)
_OUT_OF_TIME = re.compile(r"context deadline|timed out waiting")
_FAULT_IN_A_FILE = re.compile(r"/.*\.ya?ml:\d+: ")
# What Pulumi says of a stack's file that is not whole. It starts the same way if it cannot fetch the file.
_UNPARSED_STATE = re.compile(
    r"failed to load checkpoint: (?:place \d: |unmarshalling[^:]*: )*(?:json: )?"
    r"(unexpected end of JSON input|(?:unexpected )?EOF|invalid character|cannot unmarshal|gzip|flate)"
)


class DamagedStateError(TenantryError):
    code = "state-unreadable"

    def __init__(self, tenant: str, cause: str) -> None:
        super().__init__(
            f"The state of {tenant} is damaged or cut short ({cause}), so nothing was changed. "
            f"To rebuild it from the live cluster, run: tenantry recover {tenant}"
        )


class _UnparsedStackError(automation.CommandError):
    """It stays one of the API's errors, for the callers that pass over any stack which they cannot read."""

    def __init__(self, stack: str, cause: str) -> None:
        super().__init__(automation.CommandResult("", cause, 1))
        self.stack, self.cause = stack, cause


@contextmanager
def naming_damage(stack: str) -> Iterator[None]:
    """Notes whose state Pulumi fails to parse, which it does not say, for `explaining`."""
    try:
        yield
    except automation.CommandError as error:
        if unparsed := _UNPARSED_STATE.search(_error_message(error)):
            raise _UnparsedStackError(stack, unparsed[1]) from None
        raise


@contextmanager
def explaining(recorder: Recorder | None = None) -> Iterator[None]:
    """Turns the Automation API's errors into Tenantry's, with the cause that the recorder has seen."""
    try:
        yield
    except automation.ConcurrentUpdateError as error:
        holders = "; ".join(map(str, holders_in(str(error)))) or _error_message(error)
        raise HeldError(
            f"Another run holds this stack ({holders}). If that run is dead, see docs/troubleshooting.md."
        ) from None
    except _UnparsedStackError as error:
        raise DamagedStateError(error.stack, error.cause) from None
    except automation.CommandError as error:
        errors = [_of_a_release(each, recorder.warnings) for each in recorder.errors] if recorder else []
        text = "\n".join(errors) or _error_message(error)
        tenant = recorder.plan.cluster.tenant.name if recorder and recorder.plan else "TENANT"
        remedies = [
            remedy.replace("TENANT", tenant)
            for pattern, remedy in _REMEDIES.items()
            if re.search(pattern, text)
        ]
        kind = InputError if _FAULT_IN_A_FILE.match(text) else TenantryError
        raise kind("\n".join([text, *remedies])) from None


def _of_a_release(error: str, warnings: Sequence[str]) -> str:
    """Puts in the place of Helm's timeout what the program last saw of the release in the cluster."""
    if not (found := _FAILED_RELEASE.fullmatch(error)):
        return error
    if not _OUT_OF_TIME.search(found["cause"]):
        return f"{found['label']}: {found['cause']}"
    heading, opening = (
        f"{found['label']} did not start within `readyTimeout`",
        f"{found['label']}: {NOT_STARTED}",
    )
    if seen := [each.removeprefix(opening) for each in warnings if each.startswith(opening)]:
        return f"{heading}:{seen[-1]}"
    return f"{heading}. `tenantry doctor` says what holds it up."


def _error_message(error: automation.CommandError) -> str:
    text = str(error).rpartition("\n stderr:")[2].strip().removeprefix("error: ")
    if "incorrect passphrase" in text:
        return "The passphrase does not open this stack. Use the one that it was made with."
    return text or "Pulumi stopped without saying why."
