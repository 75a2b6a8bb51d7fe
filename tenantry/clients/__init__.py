"""Thin clients with typed results and errors, for every service that is not a site's own API."""
