# Needs no secret, so it can run for any branch or fork.
name: Validate
on:
  pull_request:
permissions:
  contents: read
jobs:
  validate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Tenantry
        run: python3 -m venv .venv && .venv/bin/pip install --quiet --requirement requirements.txt
      - run: .venv/bin/tenantry validate
