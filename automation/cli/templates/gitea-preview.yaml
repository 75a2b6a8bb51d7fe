# pull_request_target runs this file, requirements.txt and the program as main has them. The pull request is only
# fetched, and read as data. Never check it out here: this job has secrets.
#
# Gitea and Forgejo have no environments, so whoever can push any branch of this repository can read every secret.
# Give tenants read access only, and have them work in forks.
#
# A fork's job may ask for this job's runner. So that it cannot take the runner over and read these secrets, give no
# runner a `:host` label, and set this in each one's config. act_runner's default mounts the Docker socket into jobs.
#   container: {docker_host: "-", privileged: false, valid_volumes: []}
# Such a job still runs in the runner's network. The controller, `tenantry run`, is the safer way to apply.
name: Preview
on:
  pull_request_target:
    branches: [main]
concurrency:
  group: preview-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  preview:
    runs-on: self-hosted
    container: python:3.13
    env:
      NUMBER: ${{ github.event.pull_request.number }}
    steps:
      - name: Check out main, and fetch the pull request
        run: |
          git init --quiet
          git fetch --quiet --no-tags "${GITHUB_SERVER_URL%/}/$GITHUB_REPOSITORY.git" \
            refs/heads/main:refs/base "refs/pull/$NUMBER/head:refs/proposed"
          git checkout --quiet --detach refs/base
        env:
          GITHUB_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: '!f() { echo username=job; echo "password=$GITHUB_TOKEN"; }; f'
      - name: Install Tenantry
        run: python3 -m venv .venv && .venv/bin/pip install --quiet --requirement requirements.txt
      - run: .venv/bin/tenantry preview --base HEAD --head refs/proposed --comment "$NUMBER"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          # For `runner.forge` in fleet.yaml, which wins over the job's own settings.
          GITEA_TOKEN: ${{ github.token }}
          # SITE SECRETS FOR preview
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          MANAGEMENT_KUBECONFIG: ${{ secrets.MANAGEMENT_KUBECONFIG }}
