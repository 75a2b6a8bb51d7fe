"""Takes over a cluster that was made by hand, as a tenant of static machines."""
