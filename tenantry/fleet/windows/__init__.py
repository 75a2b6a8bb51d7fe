"""Works out what a tenant is while its disruptive changes wait for a window. Nothing here does I/O."""
