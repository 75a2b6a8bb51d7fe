# Gitea and Forgejo have no environments, so whoever can push any branch of this repository can read every secret.
# Give tenants read access only, and have them work in forks.
#
# A fork's job may ask for this job's runner. So that it cannot take the runner over and read these secrets, give no
# runner a `:host` label, and set this in each one's config. act_runner's default mounts the Docker socket into jobs.
#   container: {docker_host: "-", privileged: false, valid_volumes: []}
# Such a job still runs in the runner's network. The controller, `tenantry run`, is the safer way to apply.
name: Apply
on:
  push:
    branches: [main]
  workflow_dispatch:
# One at a time. A server that ignores this, as Gitea does before 1.26, kills a running apply at the next push, which
# leaves its stacks locked. There, delete this file and let `tenantry run` apply.
concurrency:
  group: apply
  cancel-in-progress: false
jobs:
  apply:
    runs-on: self-hosted
    container: python:3.13
    steps:
      # The newest, also when an old run is repeated.
      - name: Check out main
        run: |
          git init --quiet
          git fetch --quiet --no-tags --depth=1 "${GITHUB_SERVER_URL%/}/$GITHUB_REPOSITORY.git" refs/heads/main
          git checkout --quiet --detach FETCH_HEAD
        env:
          GITHUB_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: '!f() { echo username=job; echo "password=$GITHUB_TOKEN"; }; f'
      - name: Install Tenantry
        run: python3 -m venv .venv && .venv/bin/pip install --quiet --requirement requirements.txt
      - run: .venv/bin/tenantry up --report
        env:
          GITHUB_TOKEN: ${{ github.token }}
          # For `runner.forge` in fleet.yaml, which wins over the job's own settings.
          GITEA_TOKEN: ${{ github.token }}
          # SITE SECRETS FOR apply
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          MANAGEMENT_KUBECONFIG: ${{ secrets.MANAGEMENT_KUBECONFIG }}
