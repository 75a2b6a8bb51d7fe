"""Turns the engine's events into a run's changes, progress and errors."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pulumi.automation import DiagnosticEvent, EngineEvent, StepEventMetadata

from tenantry.automation.engine.windows import Forecast
from tenantry.fleet.plan.effects import Effect
from tenantry.sites import kind_declaring
from tenantry.sites.plans import SitePlan
from tenantry.sites.state import ResourceType

# What each of the engine's operations is to a user. The others change nothing, or are half of a replacement.
_ACTIONS = {"create": "create", "update": "update", "delete": "delete", "create-replacement": "replace"}
_BOOKKEEPING = (
    "pulumi:",
    "tenantry:talos:Roster",
    "tenantry:talos:SecretValues",
    "tenantry:talos:Serial",
    "tenantry:talos:Software",
    "tenantry:talos:StaticMachines",
)
# Of the types that no kind of site declares, those whose loss costs data or service.
_CRITICAL = ("tenantry:talos:Secrets", "kubernetes:core/v1:Namespace", "kubernetes:helm.sh/v3:Release")
_NEEDS_NO_LABEL = re.compile(
    r"(pulumi:pulumi:Stack|tenantry:talos:(Secrets|SecretValues|Serial|Software|Rollout|StaticMachines))::"
)
# A `pulumi` that came without its Python host warns of the one that Tenantry supplies.
_LANGUAGE_HOST_WARNING = "using pulumi-language-python from $PATH"
_PENDING = "pending operations from previous deployment"
_COLOURS = re.compile(r"<\{%.*?%\}>|\x1b\[[0-9;]*m")
# These only repeat an error that is also reported by itself.
_REPEATED_ERRORS = re.compile(
    r"(update|preview) failed|an unhandled error occurred: [Pp]rogram exited.*|sdk-v2/.*"
    r'|Helm release "\S+" was created but has a failed status.*',
    re.S,
)
# The Kubernetes plugin's own progress, which names no object, and its log of a watch that it ended.
_PLUGIN_CHATTER = re.compile(
    r"Skipping await logic|Resource scheduled for deletion"
    r'|E\d{4} .*\] "Unexpected error when reading response body" err="context canceled"'
)
# In a preview that plugin tries a dry run, and does without if it lacks the right. A read-only login always
# lacks it, and so does any in a namespace that is yet to be made.
_REFUSED_DRY_RUN = re.compile(r'Retry #\d+; creation failed: .* is forbidden: User "[^"]+" cannot .*')
_PREAMBLES = re.compile(r"1 error occurred:\s+\* |All attempts fail:\s+#1: |updating urn:\S+ ")


@dataclass(frozen=True)
class Change:
    action: str
    kind: str
    name: str
    fields: tuple[str, ...] = ()
    # As in `ResourceType`.
    is_machine: bool = False
    is_critical: bool = False

    def as_json(self) -> dict[str, object]:
        return {"action": self.action, "kind": self.kind, "name": self.name, "fields": self.fields}

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def doing(action: str) -> str:
    """Returns the action in progress, such as "creating"."""
    return "backing up" if action == "backup" else f"{action.removesuffix('e')}ing"


def tally(changes: Sequence[Change]) -> str:
    """Sums the changes up, such as "2 created, 1 deleted"."""
    counts = {
        action: sum(each.action == action for each in changes)
        for action in ("create", "update", "replace", "delete")
    }
    return ", ".join(f"{count} {action}d" for action, count in counts.items() if count) or "no changes"


class Listener(Protocol):
    """Is told of a run's progress as it happens."""

    def began(self, action: str, cause: str) -> None: ...
    def started(self, change: Change) -> None: ...
    def ended(self, change: Change, seconds: float, *, ok: bool) -> None: ...
    def note(self, message: str) -> None: ...


class Recorder:
    """Takes the engine's events, keeps the run's changes, warnings and errors, and tells a listener."""

    def __init__(self, listener: Listener) -> None:
        self.changes: list[Change] = []
        self.effects: list[Effect] = []
        self.warnings: list[str] = []
        self.errors: list[str] = []
        self.plan: SitePlan | None = None
        # What a run has left for the tenant's next window, and what a preview expects to be left.
        self.deferred: list[str] = []
        self.forecast: Forecast | None = None
        # Hides the tenant's own secrets, which an error from Helm or the cluster may quote.
        self.conceal: Callable[[str], str] = str
        self.listener = listener
        self._began: dict[Change, float] = {}
        self._is_planning = False

    def __call__(self, event: EngineEvent) -> None:
        if event.diagnostic_event:
            self._diagnostic(event.diagnostic_event)
        if event.resource_pre_event:
            self._is_planning = bool(event.resource_pre_event.planning)
        step = event.resource_pre_event or event.res_outputs_event or event.res_op_failed_event
        change = step and _change(step.metadata)
        if not change:
            return
        if event.resource_pre_event and event.resource_pre_event.planning:
            self.changes.append(change)
        elif event.resource_pre_event:
            self._began[change] = time.monotonic()
            self.listener.started(change)
        elif change in self._began:
            succeeded = event.res_op_failed_event is None
            self.listener.ended(change, time.monotonic() - self._began.pop(change), ok=succeeded)
            self.changes += [change] if succeeded else []

    def note(self, message: str) -> None:
        self.listener.note(self.conceal(message))

    def warn(self, message: str) -> None:
        self._add_warning(self.conceal(message))

    def began(self, action: str, cause: str) -> None:
        self.listener.began(action, cause)

    def _diagnostic(self, event: DiagnosticEvent) -> None:
        text = _PREAMBLES.sub("", _COLOURS.sub("", event.message)).strip()
        if (
            not text
            or event.severity == "debug"
            or _REPEATED_ERRORS.fullmatch(text)
            or _LANGUAGE_HOST_WARNING in text
        ):
            return
        if event.severity not in ("error", "warning") and self._is_noise(text):
            return
        if "tenantry:index:TenantCluster" in (event.urn or "") and (effect := Effect.parse(text)):
            self.effects.append(effect)
            return
        if _PENDING in text:
            text = "the state has operations pending: a run is under way, or was killed. `up` picks them up"
        # Only now, since a tenant could choose a secret that hides an effect from the preview.
        text = self.conceal(text)
        if event.urn and not (event.ephemeral or _NEEDS_NO_LABEL.search(event.urn)):
            resource_type, name = _type_and_name(event.urn)
            text = f"{resource_type.label} {name}: {text}"
        if event.severity == "error":
            self.errors += [] if text in self.errors else [text]
        elif event.severity == "warning":
            self._add_warning(text)
        else:
            self.listener.note(text)

    def _is_noise(self, text: str) -> bool:
        return bool(
            _PLUGIN_CHATTER.fullmatch(text) or (self._is_planning and _REFUSED_DRY_RUN.fullmatch(text))
        )

    def _add_warning(self, concealed: str) -> None:
        self.warnings.append(concealed)
        self.listener.note(f"warning: {concealed}")


def _change(step: StepEventMetadata) -> Change | None:
    state = step.new or step.old
    if step.op.value not in _ACTIONS or not (state and state.custom) or step.type.startswith(_BOOKKEEPING):
        return None
    resource_type, name = _type_and_name(step.urn)
    fields = tuple(each for each in step.diffs or () if each not in resource_type.bookkeeping_fields)
    if step.diffs and not fields:
        return None
    return Change(
        _ACTIONS[step.op.value],
        resource_type.label,
        name,
        fields,
        is_machine=resource_type.is_machine,
        is_critical=resource_type.is_critical,
    )


def _type_and_name(urn: str) -> tuple[ResourceType, str]:
    _, _, types, name = urn.split("::", 3)
    token = types.rpartition("$")[2]
    if kind := kind_declaring(token):
        return kind.resource_types[token], name
    return ResourceType(token.rpartition(":")[2], is_critical=token in _CRITICAL), name
