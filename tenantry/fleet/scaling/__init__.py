"""Works out which nodes a pool with `min` and `max` has. Nothing here does I/O."""
