"""The servers around the real API server: webhooks, an aggregated API, and a front that logs requests."""
