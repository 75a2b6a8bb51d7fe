name: Apply
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  # A comment on a commit takes this.
  contents: write
  statuses: write
# One at a time. Of those that wait, only the newest is kept.
concurrency:
  group: apply
jobs:
  apply:
    runs-on: self-hosted
    # Keep the secrets in this environment, and allow it only on the default branch.
    environment: apply
    steps:
      - uses: actions/checkout@v4
        with:
          # The newest, also when an old run is repeated.
          ref: main
          persist-credentials: false
      - name: Install Tenantry
        run: python3 -m venv .venv && .venv/bin/pip install --quiet --requirement requirements.txt
      - run: .venv/bin/tenantry up --report
        env:
          GITHUB_TOKEN: ${{ github.token }}
          # SITE SECRETS FOR apply
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          MANAGEMENT_KUBECONFIG: ${{ secrets.MANAGEMENT_KUBECONFIG }}
