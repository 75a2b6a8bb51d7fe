"""Takes a request to its handler: finds the route, checks the permissions and verifies the parameters."""
