"""What the shared planning knows of a tenant, whatever its cloud."""

from tenantry.fleet.tenant import Tenant
from tenantry.sites.cloud.settings import CloudSettings, ProjectSettings

CloudTenant = Tenant[CloudSettings]
ProjectTenant = Tenant[ProjectSettings]
