"""The component resources: `TenantCluster` for users' own programs, and `program` for a tenant's stack."""
