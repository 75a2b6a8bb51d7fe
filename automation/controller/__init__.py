"""`tenantry run`: events, a queue of names, and the workers that reconcile them."""
