"""Lends a generated fleet to the last release, which has other digests and an older format of ledger."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from benchmarks.generated import GeneratedFleet
from tenantry.automation.reconcile.record import Inputs
from tenantry.automation.reconcile.record_store import FolderRecordStore
from tenantry.sites.proxmox.plan import access
from tests.support.site import run

# The release runs this. It is given the ledgers' fields, and says what it would have stored.
_SCRIPT = """
import json, sys
from pathlib import Path
from automation.reconciling import once
from fleet.loading import load_fleet
from fleet.proposals import digest
from fleet.sites.proxmox.ledger import Entry, Ledger

def known(model, fields):
    return {key: each for key, each in fields.items() if key in model.model_fields}

desired, stored = once.assessor_for(load_fleet(Path(sys.argv[1]))).desired, {}
for name, fields in json.load(sys.stdin).items():
    nodes = {node: known(Entry, each) for node, each in fields["nodes"].items()}
    comment = Ledger.model_validate(known(Ledger, fields) | {"tenantry": 1, "nodes": nodes}).encode()
    stored[name] = comment, digest(comment), desired.inputs_of(name).model_dump()
json.dump(stored, sys.stdout)
"""


@contextmanager
def lent(fleet: GeneratedFleet, command: Path, root: Path) -> Iterator[Path]:
    """Yields a folder with the generated tenants, as the release's `command` would have left them."""
    site, folder, records = fleet.site, root / "stacks", FolderRecordStore(root / "records")
    shutil.copytree(site.fleet, folder)
    for file in folder.glob("tenants/*.yaml"):
        if file.stem not in fleet.ledgers:
            file.unlink()
    settings = yaml.safe_load((folder / "fleet.yaml").read_text())
    del settings["management"]["hosting"]  # newer than the release
    (folder / "fleet.yaml").write_text(yaml.safe_dump(settings | {"runner": {"folder": str(records.folder)}}))
    given = json.dumps({name: each.model_dump() for name, each in fleet.ledgers.items()})
    done = run(command.with_name("python"), "-c", _SCRIPT, folder, env=site.env, given=given, cwd=root)
    stored = json.loads(done.stdout)
    for name, (_, site_record, digests) in stored.items():
        record, inputs = fleet.records[name], Inputs(**digests)
        assert record.applied and record.attempt
        applied = record.applied.with_fields(inputs=inputs, site_record=site_record)
        records.put(
            record.with_fields(applied=applied, attempt=record.attempt.with_fields(goal=inputs.whole))
        )
    _set_comments(fleet, {name: each[0] for name, each in stored.items()})
    yield folder
    _set_comments(fleet, {name: each.encode() for name, each in fleet.ledgers.items()})


def _set_comments(fleet: GeneratedFleet, comments: dict[str, str]) -> None:
    fleet.as_root(
        list(comments),
        lambda name: [("pveum", "pool", "modify", access.pool_id(name), "--comment", comments[name])],
    )
