# Needs no secret. It runs the branch's own code, so keep it off the runner that previews and applies.
# A fork can change `runs-on`, so give no runner a `:host` label, and set this in each one's config:
#   container: {docker_host: "-", privileged: false, valid_volumes: []}
name: Validate
on:
  pull_request:
jobs:
  validate:
    runs-on: ubuntu-latest
    container: python:3.13
    steps:
      - name: Check out the pull request
        run: |
          git init --quiet
          git fetch --quiet --no-tags --depth=1 "${GITHUB_SERVER_URL%/}/$GITHUB_REPOSITORY.git" "$GITHUB_REF"
          git checkout --quiet --detach FETCH_HEAD
        env:
          GITHUB_TOKEN: ${{ github.token }}
          GIT_CONFIG_COUNT: "1"
          GIT_CONFIG_KEY_0: credential.helper
          GIT_CONFIG_VALUE_0: '!f() { echo username=job; echo "password=$GITHUB_TOKEN"; }; f'
      - name: Install Tenantry
        run: python3 -m venv .venv && .venv/bin/pip install --quiet --requirement requirements.txt
      - run: .venv/bin/tenantry validate
