"""The fields that every site in fleet.yaml has. Each kind of site adds its own."""

from typing import Annotated, ClassVar

from pydantic import Field

from tenantry.fleet.schema.hardware import Hardware
from tenantry.fleet.schema.values import Model, Whole


class Limits(Model):
    """How much may be under way on a site at once, in all stacks together."""

    disk_work: Annotated[Whole, Field(ge=1, le=1000)] = 8
    disk_work_per_storage: Annotated[Whole, Field(ge=1, le=1000)] = 4
    access_writes: Annotated[Whole, Field(ge=1, le=1000)] = 2


class SiteSettings(Model):
    kind: str
    limits: Limits = Field(default_factory=Limits)

    # The keys that say where its secrets are, and where they are sent. A pull request cannot change these.
    connection_keys: ClassVar[tuple[str, ...]] = ("kind",)
    # The keys whose change reboots nodes, and so waits for a window, as dotted paths. `{tenant}` is the
    # tenant's name, and `*` that of each further network that its pools use.
    reboot_keys: ClassVar[tuple[str, ...]] = ()
    # Whether a tenant on it can have a cloud controller and a CSI driver.
    has_controllers: ClassVar[bool] = False
    # Whether it makes a load balancer for each of a tenant's listeners. Elsewhere MetalLB serves them.
    has_load_balancers: ClassVar[bool] = False
    # Whether a control plane is hosted unless the tenant's file says otherwise.
    is_hosted_by_default: ClassVar[bool] = False
    # The fields of `Hardware` that it can give to a pool's machines.
    hardware_fields: ClassVar[tuple[str, ...]] = ()

    @property
    def management_tenant(self) -> str | None:
        """The tenant that the site's own settings name as the management cluster."""
        return None

    @property
    def hosts_out_of_use(self) -> object:
        """The hosts that are being emptied, or are off. No run may go by an older list of them."""
        return ()

    def offers_csi(self, tenant: str) -> bool:
        """Says whether a tenant that has a cloud controller can have a CSI driver too."""
        return True

    @classmethod
    def unavailable_hardware(cls) -> set[str]:
        return Hardware.model_fields.keys() - cls.hardware_fields
