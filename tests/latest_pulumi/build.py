"""Builds the current Pulumi CLI for `make test-latest`, and prints the exports that select it."""

import re
import shlex
import sys
from functools import partial
from pathlib import Path

from tenantry.toolchain import cache, golang

MODULE = Path(__file__).parent
VERSION = re.findall(r"pulumi/pkg/v3 v(\S+)", (MODULE / "go.mod").read_text())[0]


def build(folder):
    report = partial(print, file=sys.stderr)
    report(f"Building Pulumi {VERSION}, once: about 5 minutes on 2 cores")
    variables = {"github.com/pulumi/pulumi/sdk/v3/go/common/version.Version": VERSION}
    golang.build(MODULE, ["github.com/pulumi/pulumi/pkg/v3/cmd/pulumi"], variables, folder, report)


if __name__ == "__main__":
    folder = cache.fill(cache.entry("pulumi-latest", golang.module_contents(MODULE)), build)
    print(f'export EXPECTED_PULUMI={VERSION} PATH={shlex.quote(str(folder))}:"$PATH"')
