"""The flags that a tenant's patches may give its hosted servers.

Those servers run in the operator's cluster. So no flag here names a file, an address or a credential, and
each value has a form that leaves no room for one.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenantry.fleet.document import value_in
from tenantry.fleet.schema.values import source_text
from tenantry.fleet.tenant import Tenant

_MAX_LENGTH = 2000
_UNITS = {"h": 3600, "m": 60, "s": 1}
# Of the plugins that are off by default, those that need no file and dial nothing.
_ADMISSION_PLUGINS = (
    *("AlwaysPullImages", "DenyServiceExternalIPs", "ExtendedResourceToleration"),
    *("LimitPodHardAntiAffinityTopology", "NamespaceAutoProvision", "NamespaceExists", "NodeRestriction"),
    *("OwnerReferencesPermissionEnforcement", "PodNodeSelector", "PodTolerationRestriction"),
)
DELETION = {"$patch": "delete"}


@dataclass(frozen=True)
class Form:
    """The values that a flag may have."""

    description: str
    matches: Callable[[str], object]

    def accepts(self, value: object) -> bool:
        text = source_text(value) if isinstance(value, str | int | float) else ""
        return 0 < len(text) <= _MAX_LENGTH and bool(self.matches(text))


def _list_of(item: str, description: str) -> Form:
    return Form(description, re.compile(rf"(?:{item})(?:,(?:{item}))*").fullmatch)


def _number(least: int, most: int) -> Form:
    return Form(
        f"a whole number from {least} to {most}",
        # Go reads a number that starts with 0 as octal.
        lambda text: re.fullmatch("0|[1-9][0-9]{0,8}", text) and least <= int(text) <= most,
    )


def _duration(least: str, most: str) -> Form:
    return Form(
        f"a time from {least} to {most}",
        lambda text: (
            re.fullmatch("([0-9]{1,6}[hms]){1,3}", text)
            and _seconds(least) <= _seconds(text) <= _seconds(most)
        ),
    )


def _seconds(text: str) -> int:
    return sum(int(count) * _UNITS[unit] for count, unit in re.findall("([0-9]+)([hms])", text))


def _is_port_range(text: str) -> bool:
    found = re.fullmatch("([1-9][0-9]{0,4})-([1-9][0-9]{0,4})", text)
    return found is not None and int(found[1]) < int(found[2]) <= 65535


_GATES = _list_of("[A-Z][A-Za-z0-9]*=(?:true|false)", "a list such as GateOne=true,GateTwo=false")
# By each server's key under `cluster` in a patch.
ALLOWED: dict[str, dict[str, Form]] = {
    "apiServer": {
        "default-not-ready-toleration-seconds": _number(0, 86400),
        "default-unreachable-toleration-seconds": _number(0, 86400),
        "enable-admission-plugins": _list_of(
            "|".join(_ADMISSION_PLUGINS), f"a list, with commas, of {', '.join(_ADMISSION_PLUGINS)}"
        ),
        "event-ttl": _duration("1m", "24h"),
        "feature-gates": _GATES,
        # Workers cannot do without the APIs that are on by default.
        "runtime-config": _list_of(
            r"[a-z][-.a-z0-9]*/v[0-9][a-z0-9]*(?:/[a-z]+)?=true",
            "a list of APIs to turn on, such as resource.k8s.io/v1beta2=true",
        ),
        "service-node-port-range": Form("a range of ports such as 30000-32767", _is_port_range),
    },
    "controllerManager": {
        "feature-gates": _GATES,
        "horizontal-pod-autoscaler-downscale-stabilization": _duration("0s", "1h"),
        "horizontal-pod-autoscaler-sync-period": _duration("5s", "10m"),
        "node-monitor-grace-period": _duration("20s", "1h"),
        "terminated-pod-gc-threshold": _number(1, 12500),
    },
    "scheduler": {"feature-gates": _GATES},
}


def extra_flags(tenant: Tenant[Any]) -> dict[str, dict[str, str]]:
    """Returns each server's flags from the tenant's patches. The file checks refuse all that is left out."""
    flags: dict[str, dict[str, str]] = {server: {} for server in ALLOWED}
    for patch in tenant.settings.patches:
        for server, forms in ALLOWED.items():
            for name, form in forms.items():
                value = value_in(patch, ("cluster", server, "extraArgs", name))
                if value == DELETION:
                    flags[server].pop(name, None)
                elif form.accepts(value):
                    flags[server][name] = source_text(value)
    return flags
