"""The one interface between Tenantry and a kind of site.

A kind must implement the abstract methods. Each of the others has a default that suits a site without an
API, so a kind overrides only what it can do. Every command loads every kind's `kind` module to read
fleet.yaml, so a kind imports Pulumi and its vendor's libraries inside the methods that use them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from tenantry.fleet.findings import Finding, Location
from tenantry.fleet.health.readiness import Workload
from tenantry.fleet.plan.prerequisites import Prerequisite
from tenantry.fleet.schema.fleet_file import FleetFile
from tenantry.fleet.schema.secret_templates import SecretTemplate
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import Quota
from tenantry.fleet.schema.values import SecretRef
from tenantry.fleet.tenant import Tenant
from tenantry.sites.adoption import Adoption, SecretReader
from tenantry.sites.inventory import Inventory
from tenantry.sites.machines import Machines, UnmanagedMachines
from tenantry.sites.plans import Claim, PlanContext, SitePlan
from tenantry.sites.reports import Audit, Diagnosis, Leftover, SiteDescription, SiteRecord, SiteReport
from tenantry.sites.scaffolds import Scaffold
from tenantry.sites.state import ResourceType, SiteState, StateRepairs, StoredResource

if TYPE_CHECKING:
    from tenantry.components.site import SiteComponents, SiteComponentsArgs
    from tenantry.provider.resource import Resource

Settings = TypeVar("Settings", bound=SiteSettings)
Snapshot = TypeVar("Snapshot")
Plan = TypeVar("Plan", bound=SitePlan)
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Credentials:
    """What Pulumi's plugins need in order to reach a site."""

    # By variable. None marks one that must be unset.
    environment: Mapping[str, str | SecretRef | None] = field(default_factory=dict)
    # A certificate authority to trust beside the system's.
    ca_file: Path | None = None
    # Takes a credential, and returns the part that must not be found anywhere, even by itself.
    secret_part: Callable[[str], str] = str
    # On a site that has a credential for each tenant: every place where one may be.
    of_tenants: Sequence[SecretTemplate | SecretRef] = ()
    # Files of logins that the kind reads by itself, such as clouds.yaml.
    files: Sequence[Path] = ()
    # Returns each secret that can be read in them, and the tenant whose it is, or nothing for the site's.
    secrets_in_files: Callable[[], Mapping[str, str]] = dict

    @property
    def secrets(self) -> list[SecretRef]:
        return [value for value in self.environment.values() if isinstance(value, SecretRef)]


@dataclass(frozen=True)
class Controllers:
    """A tenant's cloud controllers, as data."""

    # What must be running for the tenant to count as ready. The CCM comes first.
    workloads: Sequence[Workload] = ()
    # The namespace and name of each Helm release that they need inside the tenant's cluster.
    tenant_releases: Sequence[tuple[str, str]] = ()
    # Takes a workload and its recent log, and says whether that shows it to be cut off from the site.
    judge_log: Callable[[Workload, Sequence[str]], Finding] | None = None
    # How far back to read the log of a workload that repeats a lasting failure often, and logs no success.
    log_seconds: Mapping[Workload, int] = field(default_factory=dict)


class SiteKind(ABC, Generic[Settings, Snapshot, Plan]):
    """A kind of site. `observe` gives a Snapshot, `plan` turns it into a Plan, and `declare` builds that."""

    # The model of a site of this kind in fleet.yaml.
    settings_model: type[Settings]
    # Every Pulumi type that `declare` can register, apart from components and providers.
    resource_types: ClassVar[Mapping[str, ResourceType]] = {}
    # The codes of its findings that end without anyone's help, so that a refused run is soon tried again.
    transient_codes: ClassVar[frozenset[str]] = frozenset()
    # Patterns for the errors of a run that another attempt is likely to get past, such as a lock's timeout.
    transient_failures: ClassVar[tuple[str, ...]] = ()
    # Patterns for the errors of a run in which the site had no room for a machine.
    no_room_failures: ClassVar[tuple[str, ...]] = ()
    # The optional Pulumi plugins that its resources need, by their names in the toolchain's pins.
    plugins: ClassVar[tuple[str, ...]] = ()
    # With one, `tenantry init --kind` offers this kind.
    scaffold: ClassVar[Scaffold | None] = None

    # From the files alone. These use no network and no secret.

    @abstractmethod
    def check_tenant(self, tenant: Tenant[Settings]) -> Iterable[Finding]:
        """Says why the site cannot hold the tenant."""

    def check_site(self, site: Settings, fleet: FleetFile) -> Iterable[Finding]:
        """Says what does not fit between the site and the rest of fleet.yaml."""
        return ()

    def site_warnings(self, site: Settings) -> Iterable[tuple[Location, str]]:
        """Says what in the site's settings is valid, but probably a mistake."""
        return ()

    def tenant_warnings(self, tenant: Tenant[Settings]) -> Iterable[Finding]:
        """Says, by file and line, what in a tenant's files is valid but will not work on this site."""
        return ()

    @abstractmethod
    def claims(self, tenant: Tenant[Settings]) -> Iterable[Claim]:
        """Lists what the tenant must have to itself."""

    @abstractmethod
    def tenants_named(self, site: Settings) -> Iterable[tuple[Location, str]]:
        """Lists each place in the site's settings that names a tenant, which ties it to this site."""

    @abstractmethod
    def inputs(self, tenant: Tenant[Settings]) -> object:
        """Returns the site's settings that bear on the tenant. When they change, it is applied again."""

    def quota(self, tenant: Tenant[Settings]) -> Quota:
        """Returns the operator's cap on the tenant's machines."""
        return Quota()

    def credentials(self, site: Settings) -> Credentials:
        """Returns what all of the site's tenants share, and where their own credentials are."""
        return Credentials()

    def tenant_credentials(self, tenant: Tenant[Settings]) -> Credentials:
        """Returns what one tenant's run gets. Only the tenant's name and id may choose a secret."""
        return self.credentials(tenant.site)

    def controllers(self, tenant: Tenant[Settings]) -> Controllers:
        return Controllers()

    @abstractmethod
    def prerequisites(self, tenant: Tenant[Settings]) -> list[Prerequisite]:
        """Lists what the operator must provide before the tenant's first run."""

    @abstractmethod
    def setup_script(self, site: Settings) -> str:
        """Returns what the site's administrator runs once."""

    # A run of the Pulumi program.

    def working_endpoint(self, site: Settings, environment: Mapping[str, str]) -> Mapping[str, str]:
        """On a site with several endpoints, returns the variables that point the plugins at one that works.

        They override those of `credentials`. The endpoint that `environment` names is kept while it works.
        """
        return {}

    @abstractmethod
    def observe(self, tenant: Tenant[Settings], *, to_write: bool) -> Snapshot:
        """Reads all that `plan` needs, and refuses a site that cannot be used. It writes nothing."""

    @abstractmethod
    def plan(self, tenant: Tenant[Settings], snapshot: Snapshot, context: PlanContext) -> Plan:
        """Decides everything that the tenant consists of. It is a pure function."""

    @abstractmethod
    def declare(self, plan: Plan, args: "SiteComponentsArgs") -> "SiteComponents":
        """Registers the tenant's network and machines with Pulumi."""

    def provider_resources(self) -> "Sequence[type[Resource]]":
        """Lists the kind's resources that Tenantry's own provider serves."""
        return ()

    def machines(self, tenant: Tenant[Settings]) -> Machines:
        """Connects to the tenant's machines, with the credential that fleet.yaml names."""
        return UnmanagedMachines()

    def machines_at(self, tenant: str, connection: Mapping[str, str]) -> Machines:
        """Does the same inside the provider, which has the state and `credentials`, but not the files."""
        return UnmanagedMachines()

    # Around a run, for the runner.

    def read_state(self, resources: Sequence[StoredResource]) -> SiteState:
        """Picks out of a stack's state what the kind's own resources hold."""
        return SiteState()

    def record(self, tenant: Tenant[Settings], *, to_write: bool) -> SiteRecord | None:
        """Reads what the site knows of the tenant. Returns None if the tenant is not on the site."""
        return None

    def adoption(self, plan: Plan, snapshot: Snapshot, read_secret: SecretReader) -> Adoption:
        """Finds the plan's resources that exist already, for `recover`. It writes nothing."""
        return Adoption()

    def delete_record(self, tenant: Tenant[Settings]) -> None:
        """Deletes the site's record of a tenant that never got a machine."""

    def wait_for_tasks(self, tenant: Tenant[Settings], progress: Progress) -> None:
        """Waits for whatever the site is still doing for an earlier run."""

    def state_repairs(
        self, tenant: Tenant[Settings], plan: Plan | None, resources: Sequence[StoredResource]
    ) -> StateRepairs:
        """Says what the state needs before this plan is applied, or without a plan, before a destroy."""
        return StateRepairs()

    def leftovers(self, tenant: Tenant[Settings], plan: Plan | None) -> list[Leftover]:
        """Lists what bears the tenant's mark, but is not in the plan. After a destroy there is no plan."""
        return []

    def delete_leftover(self, tenant: Tenant[Settings], leftover: Leftover, progress: Progress) -> None:
        """Deletes one of `leftovers`, if it still bears the mark."""

    def kept_volumes(self, tenant: Tenant[Settings], last: SiteRecord | None, *, delete: bool) -> list[str]:
        """Lists the volumes that a destroyed tenant left behind, and deletes them if asked."""
        return []

    def remedies(self, tenant: Tenant[Settings], failure: str) -> list[str]:
        """Says what to do about a run that failed with this text."""
        return []

    # Reports on a whole site. These write nothing.

    def inventory(self, site: Settings) -> Inventory[Settings]:
        """Reads all tenants in bulk, in a number of requests that does not grow with them."""
        return Inventory({}, knows_its_tenants=False)

    def tenant_inventory(self, tenant: Tenant[Settings]) -> Inventory[Settings]:
        """Reads enough to show one tenant, which may be a stand-in, or to prove it absent.

        A site with a credential for each tenant cannot be read in bulk, so it has only this.
        """
        return self.inventory(tenant.site)

    def diagnose(self, site: Settings, tenants: Sequence[Tenant[Settings]]) -> SiteReport[Diagnosis]:
        """Checks the site for `doctor`. Whatever goes wrong is a finding, not an exception."""
        return SiteReport([], {tenant.name: Diagnosis([]) for tenant in tenants})

    def describe(self, site: Settings) -> SiteDescription:
        """Describes the site for a bug report. It leaves out what it cannot read, and raises nothing."""
        return SiteDescription()

    @abstractmethod
    def audit(self, site: Settings, tenants: Sequence[Tenant[Settings]]) -> SiteReport[Audit]:
        """Finds what each tenant can reach, for `audit`. It has no default, since silence would be a pass."""
