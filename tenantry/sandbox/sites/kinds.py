"""The kinds of site that the sandbox simulates. They are found by their packages' names.

Each has three modules. `fleet` is a Description, which is light enough for every command. Only the sandbox's
process loads the other two: `site` has the class `Site`, a SimulatedSite, and `controllers.programs` has
PROGRAMS, the simulators of what its vendor publishes for Kubernetes. A kind that runs real programs of its
own has a fourth, `installation`, whose `programs` installs them. One that takes a setup script has `setup`,
whose `run` carries it out.
"""

import pkgutil
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from ipaddress import IPv4Network
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from tenantry.sandbox.record import Folder, Options, SandboxRecord

if TYPE_CHECKING:
    from tenantry.sandbox.handle import Sandbox
    from tenantry.sandbox.kubernetes.containers import Programs
    from tenantry.sandbox.sites.interface import SimulatedSite


class Description(Protocol):
    TITLE: str
    # The fields of `Options` that only this kind has.
    OPTIONS: tuple[str, ...]
    # Whether it starts bare, and is prepared by the very commands that `site-setup` prints.
    TAKES_SETUP_SCRIPT: bool
    # What it adds to `defaults` in fleet.yaml.
    DEFAULTS: dict[str, str]

    def endpoint(self, record: SandboxRecord) -> str: ...

    def settings(self, record: SandboxRecord) -> str:
        """Returns the site's lines in fleet.yaml."""

    def environment(self, folder: Folder, record: SandboxRecord) -> dict[str, str]:
        """Returns the variables that those settings name, and those that help to look at the site."""


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if module.ispkg]


def description_of(kind: str) -> Description:
    return cast(Description, import_module(f"{__package__}.{kind}.fleet"))


def own_programs(kind: str, report: Callable[[str], None]) -> list[Path]:
    """Installs the programs that only this kind runs, and returns their folders."""
    module = f"{__package__}.{kind}.installation"
    return [import_module(module).programs(report)] if find_spec(module) else []


def setup_of(kind: str) -> Callable[["Sandbox", str], None]:
    return cast(Callable[["Sandbox", str], None], import_module(f"{__package__}.{kind}.setup").run)


def simulate(folder: Folder, options: Options, subnet: IPv4Network) -> "SimulatedSite":
    site: SimulatedSite = import_module(f"{__package__}.{options.kind}.site").Site(folder, options, subnet)
    return site


def controller_programs() -> "Programs":
    """Returns those of every kind, since one management cluster may serve several sandboxes."""
    modules = (import_module(f"{__package__}.{kind}.controllers.programs") for kind in names())
    return {image: program for module in modules for image, program in module.PROGRAMS.items()}
