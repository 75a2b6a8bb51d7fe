"""The variables by which the runner, or a user of plain `pulumi`, sets up one run of the program."""

# The `placement` of the runner's own plan, as JSON.
PLACEMENT_VARIABLE = "TENANTRY_PLACEMENT"
# If it is set, the controllers get new credentials.
ROTATE_VARIABLE = "TENANTRY_ROTATE"
# Any text. The cluster's CAs are replaced once for each new value.
ROTATE_CA_VARIABLE = "TENANTRY_ROTATE_CA"
# Only for a run outside the tenant's windows: a file with the settings that take the place of the files'.
IN_FORCE_VARIABLE = "TENANTRY_IN_FORCE"
# The runner's own `Tenant.current_nodes`, as JSON, so that an order which comes later changes nothing.
NODES_VARIABLE = "TENANTRY_NODES"
# Only for a run that scales: the nodes from before it, which may be down, with commas between them.
EXCUSED_VARIABLE = "TENANTRY_EXCUSED"
