name: tenantry
description: One stack per tenant, named after its file in stacks/tenants
runtime: python
