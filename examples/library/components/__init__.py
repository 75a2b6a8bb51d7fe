"""The program's own components. Tenantry does not need this name for itself."""
