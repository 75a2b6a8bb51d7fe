"""What one tenant's file can cost. The files here are small copies of the benchmark's."""

import contextlib
import os
import socket
from pathlib import Path

import pytest

from tenantry.automation.controller.sources import FolderSource
from tenantry.fleet.document import MAX_BYTES, parse
from tenantry.fleet.errors import FileError
from tenantry.fleet.loading import digests, file_warnings, new_tenant
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import costly_files as costly
from tests.support import fleets
from tests.support.work import lines_run, peak_bytes

GLOBEX = {"id": 2, "site": "dc1"}


@pytest.fixture(autouse=True, scope="module")
def _schemas_are_built(tmp_path_factory):
    load_fleet(fleets.write(tmp_path_factory.mktemp("first"), {"acme": {**fleets.ACME, "poolz": 1}}))


def write(folder, text):
    return fleets.write(folder, {"acme": text.encode(), "globex": GLOBEX})


def load_and_digest(folder):
    """Does what the controller does with each commit."""
    fleet = load_fleet(folder)
    for tenant in fleet.tenants.values():
        digests.fingerprint(tenant)
        digests.own_fingerprint(tenant)
    return fleet


def faults(folder):
    fleet = load_fleet(folder)
    assert not fleet.findings_for("globex")
    return [str(each).removeprefix(f"{folder}/tenants/") for each in fleet.findings_for("acme")]


@pytest.mark.parametrize(
    ("file", "count", "is_valid"),
    [
        (costly.long_key_aliased, 100, True),
        (costly.wide_key_aliased, 100, True),
        (costly.wide_text_aliased, 20, True),
        (costly.long_text_aliased_in_faults, 19, False),
        (costly.long_key_above_many_faults, 200, False),
        (costly.long_key_above_many_secrets, 200, False),
    ],
)
def test_long_text_is_not_copied_for_each_alias_or_fault(tmp_path, file, count, is_valid):
    folder = write(tmp_path, file(count))
    assert peak_bytes(lambda: load_and_digest(folder)) < 6 * 10**6
    assert (not faults(folder)) == is_valid


def test_keys_that_expand_beyond_the_limit_are_refused_at_the_long_one(tmp_path):
    assert faults(write(tmp_path, costly.long_key_aliased(334))) == [
        "acme.yaml:6: aliases expand the file's keys to more than 50 MB; shorten this key, or repeat it less"
    ]


def test_a_key_that_is_merged_many_times_into_one_mapping_counts_once(tmp_path):
    merged = costly.aliased(f"{{? {'k' * 150_000} : 1}}", 400)
    assert faults(write(tmp_path, costly.in_patch(f"{{<<: {merged}}}"))) == []


def test_configs_that_pulumi_could_not_take_are_refused_before_they_are_made(tmp_path):
    assert faults(write(tmp_path, costly.long_patch_for_many_nodes(90))) == []
    (fault,) = faults(write(tmp_path, costly.long_patch_for_many_nodes(100)))
    assert fault.startswith(
        "acme.yaml:5: pools.a: with aliases expanded, the configs of all nodes take 433 MiB"
    )


@pytest.mark.parametrize(
    "file",
    [
        costly.many_unknown_keys,
        costly.many_bad_labels,
        costly.many_bad_patches,
        costly.many_addresses,
        costly.many_secrets,
    ],
)
def test_only_the_first_faults_are_worked_out_and_shown(tmp_path, file):
    few, many = write(tmp_path / "few", file(250)), write(tmp_path / "many", file(500))
    extra = lines_run(lambda: load_fleet(many)) - lines_run(lambda: load_fleet(few))
    assert extra / 250 < 200
    shown = faults(many)
    assert len(shown) == 51
    assert shown[-1].endswith("only 50 of this file's faults are shown; mend them to see the others")


def test_fifty_faults_are_all_shown(tmp_path):
    shown = faults(write(tmp_path, costly.many_unknown_keys(50)))
    assert [": unknown key" in each for each in shown] == [True] * 50


def test_a_list_that_is_passed_over_after_many_faults_is_not_called_empty(tmp_path):
    # Each of these lists has bad items, which its one fault, of being too long, then replaces.
    mirrors = costly.mapped(f"r{n}: [x, x, x, x, x]" for n in range(16))
    text = f"{costly.HEAD}registryMirrors: {mirrors}\ncontrolPlane: {{addresses: [127.64.1.200]}}"
    assert {each.split(": ")[1].partition(".")[0] for each in faults(write(tmp_path, text))} == {
        "registryMirrors"
    }


def test_what_aliases_repeat_is_validated_once(tmp_path):
    one = write(tmp_path / "one", costly.many_taints(50, pools=1))
    many = write(tmp_path / "many", costly.many_taints(50, pools=21))
    extra = lines_run(lambda: load_fleet(many)) - lines_run(lambda: load_fleet(one))
    assert extra / (50 * 20) < 60


def test_a_value_that_is_valid_in_one_place_is_still_checked_in_another(tmp_path):
    text = f"{costly.HEAD}ntp: [&name example.com]\ndns: [*name]"
    assert faults(write(tmp_path, text)) == ["acme.yaml:4: dns[0]: 'example.com' is not an IPv4 address"]


def test_the_nodes_are_not_listed_again_for_each_retired_name(tmp_path):
    def work(retired):
        folder = write(tmp_path, costly.many_retired_nodes(retired, pools=1))
        return lines_run(lambda: load_fleet(folder))

    assert (work(40) - work(1)) / 39 < 989 * 2


def test_each_value_is_measured_once_however_many_anchors_are_around_it():
    def work(text):
        return lines_run(lambda: parse(Path("acme.yaml"), text.encode()))

    flat = costly.in_patch(costly.listed("1" * 236))
    assert work(costly.nested_anchors(200)) < 1.5 * work(flat)


def test_of_merged_mappings_the_first_wins_and_the_last_leads():
    data = parse(Path("acme.yaml"), b"{own: 0, a: 0, <<: [{a: 1, b: 1}, {c: 2, b: 2}]}").data
    assert list(data.items()) == [("c", 2), ("b", 1), ("a", 0), ("own", 0)]


LONG = "k" * 5000


@pytest.mark.parametrize(
    "line",
    [
        f"? {LONG}\n: 1",
        f"? {LONG}\n: 1\n? {LONG}\n: 2",
        f"talos: *{LONG}",
        f"talos: {LONG}",
        f"rotation: {LONG}",
        f"controlPlane: {{count: {LONG}, taints: [{LONG}], labels: {{? {LONG} : x}}}}",
        f"patches: [{{? {LONG} : {{? {LONG} : {{password: x}}}}}}]",
    ],
    ids=lambda line: line[:12],
)
def test_a_fault_quotes_only_a_little_of_a_long_text(tmp_path, line):
    shown = faults(write(tmp_path, costly.HEAD + line))
    assert shown
    assert max(map(len, shown)) < 1000


@pytest.mark.parametrize(
    "line",
    [
        f"rotation: http://me:hunter2{'x' * 150}@{LONG}",
        "controlPlane: {taints: ['hunter2 -----BEGIN PRIVATE KEY-----:NoSchedule']}",
        f"patches: {costly.aliased('{password: x}', 60)}\nrotation: hunter2 -----BEGIN PRIVATE KEY-----",
    ],
    ids=["long", "in parts", "after many"],
)
def test_no_fault_quotes_a_part_of_a_secret(tmp_path, line):
    shown = "".join(faults(write(tmp_path, costly.HEAD + line)))
    assert "a secret is never written here" in shown
    assert "hunter2" not in shown


def pipe(path):
    os.mkfifo(path)


def unix_socket(path):
    with socket.socket(socket.AF_UNIX) as listener, contextlib.chdir(path.parent):
        listener.bind(path.name)


def link_to_a_pipe(path):
    os.mkfifo(target := path.parent.parent / "pipe")
    path.symlink_to(target)


def huge_file(path):
    with path.open("wb") as file:
        file.truncate(20 * MAX_BYTES)


def link_to_a_huge_file(path):
    huge_file(target := path.parent.parent / "huge")
    path.symlink_to(target)


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (pipe, "it is a folder, a pipe or a device; replace it with a file"),
        (unix_socket, "it is a folder, a pipe or a device"),
        (Path.mkdir, "it is a folder, a pipe or a device"),
        (link_to_a_pipe, "may not be a link"),
        (link_to_a_huge_file, "may not be a link"),
        (huge_file, "larger than 256 KiB"),
    ],
)
def test_what_is_not_a_small_file_fails_only_its_tenant(tmp_path, make, fault):
    folder = fleets.write(tmp_path / "stacks", {"globex": GLOBEX})
    make(folder / "tenants/acme.yaml")
    source, copy = FolderSource(folder), tmp_path / "copy"
    source.export(source.newest(tmp_path), tmp_path, copy)
    assert (copy / "tenants/acme.yaml").lstat().st_size <= MAX_BYTES + 1
    for each in (folder, copy):
        (shown,) = faults(each)
        assert shown.startswith("acme.yaml:1: ")
        assert fault in shown
    sizes = {"control_plane": 1, "workers": 0}
    assert new_tenant.file_for(load_fleet(folder), "initech", "dc1", sizes, None)[0] == 3


def test_a_pipe_in_the_place_of_the_fleets_file_is_refused(tmp_path):
    pipe(tmp_path / "fleet.yaml")
    with pytest.raises(FileError, match=r"fleet\.yaml:1: cannot be read: it is a folder, a pipe or a device"):
        load_fleet(tmp_path)


def test_a_path_that_is_too_long_for_the_disk_is_only_warned_of(tmp_path):
    folder = fleets.write(tmp_path, site={"caFile": LONG})
    (folder / "tenants/stray").symlink_to("k" * 300)
    warnings = file_warnings.find_warnings(load_fleet(folder))
    assert [(each.file.name, each.field) for each in warnings] == [
        ("fleet.yaml", "sites.dc1.caFile"),
        ("stray", ""),
    ]
    assert max(len(each.message) for each in warnings) < 700


def test_inline_values_that_helm_reads_alike_are_parsed_once(tmp_path):
    def work(file):
        folder = write(tmp_path, file(costly.listed(["1", "a", "true", "'no'"] * 250)))
        return lines_run(lambda: load_fleet(folder))

    assert work(costly.in_values) < 1.5 * work(costly.in_patch)
