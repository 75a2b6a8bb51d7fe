# pull_request_target runs this file, requirements.txt and the program as the base branch has them. The pull
# request is only fetched, and read as data. Never check it out here: this job has secrets.
name: Preview
on:
  pull_request_target:
permissions:
  contents: read
  pull-requests: write
concurrency:
  group: preview-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  preview:
    runs-on: self-hosted
    # Keep the secrets in this environment, and allow it only on the default branch.
    environment: preview
    env:
      NUMBER: ${{ github.event.pull_request.number }}
      HEAD_COMMIT: ${{ github.event.pull_request.head.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Fetch the pull request
        run: git fetch --no-tags origin "refs/pull/$NUMBER/head"
      - name: Install Tenantry
        run: python3 -m venv .venv && .venv/bin/pip install --quiet --requirement requirements.txt
      - run: .venv/bin/tenantry preview --base HEAD --head "$HEAD_COMMIT" --comment "$NUMBER"
        env:
          GITHUB_TOKEN: ${{ github.token }}
          # SITE SECRETS FOR preview
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          MANAGEMENT_KUBECONFIG: ${{ secrets.MANAGEMENT_KUBECONFIG }}
