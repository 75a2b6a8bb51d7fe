"""Cuts the Automation API's errors, which are whole transcripts, down to the cause, and adds a remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pulumi import automation

from tenantry.automation.engine.events import Recorder
from tenantry.automation.engine.state.locks import HeldError, holders_in
from tenantry.fleet.errors import InputError, TenantryError

# What the Kubernetes plugin says, and what it most likely means. Each kind of site explains its own plugin.
_REMEDIES = {
    r"cannot re-use a name": "The cluster has that release, but the state lacks it. `helm uninstall` it.",
    r"unreachable cluster|cluster is unreachable": (
        "A Kubernetes cluster does not answer. To destroy a tenant whose management cluster is gone for "
        "good, use --forget-controllers."
    ),
}
_FAULT_IN_A_FILE = re.compile(r"/.*\.ya?ml:\d+: ")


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
    except automation.CommandError as error:
        text = "\n".join(recorder.errors if recorder else ()) or _error_message(error)
        remedies = [remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, text)]
        kind = InputError if _FAULT_IN_A_FILE.match(text) else TenantryError
        raise kind("\n".join([text, *remedies])) from None


def _error_message(error: automation.CommandError) -> str:
    text = str(error).rpartition("\n stderr:")[2].strip().removeprefix("error: ")
    if "incorrect passphrase" in text:
        return "The passphrase does not open this stack. Use the one that it was made with."
    return text or "Pulumi stopped without saying why."
