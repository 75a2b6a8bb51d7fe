"""What `tenantry init` needs to know of a kind of site, to start a fleet that has one."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FirstSite:
    """Holds the options of `init` that go into fleet.yaml."""

    kind: str
    site: str
    endpoint: str
    ca_file: Path | None
    cidr: str
    gateway: str | None
    dns: Sequence[str]
    backend: str | None


@dataclass(frozen=True)
class Scaffold:
    title: str
    # The default of --endpoint.
    endpoint: str
    # Makes the site's lines in fleet.yaml, or refuses an option that has no meaning there.
    settings: Callable[[FirstSite], str]
    # By CI job, `apply` or `preview`: the lines of its `env` that hold the site's credentials.
    job_secrets: Mapping[str, Sequence[str]]
    # What to run once fleet.yaml is edited.
    first_commands: str = "site-setup, doctor, and new NAME"
    # The name that --ca-file gets in the fleet's folder.
    ca_file: str = "ca.pem"
    # Further lines of the fleet's `defaults`.
    defaults: Sequence[str] = ()
    # Whether its tenants have controllers and control planes in the management cluster by default.
    needs_hosting: bool = False
    # What pip must install besides.
    extra: str = ""
    # Says what in the options is valid, but probably a mistake.
    warnings: Callable[[FirstSite], Sequence[str]] = lambda _: ()


def yaml_scalar(text: str) -> str:
    """Quotes a text for YAML, unless it is plain enough to need no quotes."""
    return text if re.fullmatch(r"\w[-\w./]*", text, re.ASCII) else json.dumps(text)
