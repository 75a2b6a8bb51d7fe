"""The kinds of site that the sandbox simulates.

Each is a package here with two modules. `site` has the class `Site`, a SimulatedSite, which only the
sandbox's process loads. `fleet` is a Description, which is light enough for every command.
"""

from importlib import import_module
from ipaddress import IPv4Network
from typing import TYPE_CHECKING, Protocol, cast

from tenantry.sandbox.record import Folder, Kind, Options, SandboxRecord

if TYPE_CHECKING:
    from tenantry.sandbox.sites.interface import SimulatedSite


class Description(Protocol):
    TITLE: str

    def endpoint(self, record: SandboxRecord) -> str: ...

    def settings(self, record: SandboxRecord) -> str:
        """Returns the site's lines in fleet.yaml."""

    def environment(self, folder: Folder, record: SandboxRecord) -> dict[str, str]:
        """Returns the variables that those settings name, and those that help to look at the site."""


def description_of(kind: Kind) -> Description:
    return cast(Description, import_module(f"{__package__}.{kind}.fleet"))


def simulate(folder: Folder, options: Options, subnet: IPv4Network) -> "SimulatedSite":
    site: SimulatedSite = import_module(f"{__package__}.{options.kind}.site").Site(folder, options, subnet)
    return site
