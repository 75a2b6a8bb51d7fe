"""The variables that may hold the runner's own credentials without fleet.yaml naming them."""

API_TOKEN = "TENANTRY_API_TOKEN"
WEBHOOK_SECRET = "TENANTRY_WEBHOOK_SECRET"
# No Pulumi process has a use for these.
RUNNERS_SECRETS = (
    *(API_TOKEN, WEBHOOK_SECRET, "TENANTRY_GIT_TOKEN"),
    *("GITHUB_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN", "FORGEJO_TOKEN"),
)
# With these, Pulumi reaches the state and opens it.
STATE_SECRETS = (
    *("PULUMI_CONFIG_PASSPHRASE", "PULUMI_ACCESS_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("VAULT_TOKEN", "VAULT_SERVER_TOKEN", "AZURE_CLIENT_SECRET", "GOOGLE_OAUTH_ACCESS_TOKEN"),
)
