"""The Git client against real repositories in a temporary folder."""

import subprocess

import pytest

from tenantry.clients.git import Repository
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.document import MAX_BYTES
from tenantry.fleet.errors import InputError
from tenantry.fleet.loading.fleet import load_fleet
from tests.support import fleets
from tests.support.forge import commit, git


@pytest.fixture
def origin(tmp_path):
    (tmp_path / "origin/stacks/tenants").mkdir(parents=True)
    (tmp_path / "origin/stacks/tenants/acme.yaml").write_text("id: 1\n")
    (tmp_path / "origin/README").write_text("outside the fleet")
    commit(tmp_path / "origin")
    return tmp_path / "origin"


def test_a_folder_is_found_in_its_repository(origin, tmp_path, monkeypatch):
    assert Repository.containing(origin / "stacks") == (Repository(origin), "stacks")
    assert Repository.containing(origin) == (Repository(origin), "")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(InputError, match="is not in a Git repository"):
        Repository.containing(tmp_path)


def test_only_changes_inside_the_folder_count_as_uncommitted(origin):
    (origin / "README").write_text("edited")
    assert not Repository(origin).has_uncommitted_changes("stacks")
    (origin / "stacks/tenants/new.yaml").touch()
    assert Repository(origin).has_uncommitted_changes("stacks")


def test_a_mirror_follows_a_rewritten_branch(origin, tmp_path):
    mirror = Repository.mirror(tmp_path / "mirror")
    first, second = git(origin, "rev-parse", "HEAD"), commit(origin)
    assert mirror.fetch(str(origin), "main") == second
    git(origin, "reset", "--quiet", "--hard", first)
    assert mirror.fetch(str(origin), "main") == first


def test_a_failed_fetch_is_temporary_and_gives_no_stale_commit(origin, tmp_path):
    mirror = Repository.mirror(tmp_path / "mirror")
    mirror.fetch(str(origin), "main")
    with pytest.raises(TemporaryError, match="`git fetch` failed"):
        mirror.fetch(str(tmp_path / "gone"), "main")


def test_a_clone_is_followed_only_on_a_branch_that_has_an_upstream(origin, tmp_path):
    assert Repository(origin).upstream() == (str(origin), "refs/heads/main")
    git(tmp_path, "clone", "--quiet", origin, clone := tmp_path / "clone")
    assert Repository(clone).upstream() == (str(origin), "refs/heads/main")
    git(clone, "switch", "--quiet", "--create", "unreviewed")
    with pytest.raises(InputError, match="pulls from no remote"):
        Repository(clone).upstream()


@pytest.mark.parametrize("reference", ["missing", "--all"])
def test_a_reference_that_names_no_commit_is_refused(origin, reference):
    with pytest.raises(InputError, match="has no commit"):
        Repository(origin).commit(reference)


def test_a_merge_with_conflicts_is_refused(origin):
    tenant_file, start = origin / "stacks/tenants/acme.yaml", git(origin, "rev-parse", "HEAD")
    tenant_file.write_text("id: 2\n")
    base = commit(origin)
    git(origin, "switch", "--quiet", "--detach", start)
    tenant_file.write_text("id: 3\n")
    with pytest.raises(InputError, match="cannot be merged"):
        Repository(origin).merged(base, commit(origin))


def test_an_export_has_the_committed_folder_without_links_or_huge_files(origin, tmp_path):
    (origin / "stacks/link").symlink_to("../README")
    (origin / "stacks/huge").write_bytes(b"x" * (MAX_BYTES + 100))
    head = commit(origin)
    (origin / "stacks/tenants/acme.yaml").write_text("not committed")
    Repository(origin).export(head, "stacks", target := tmp_path / "export")
    assert {path.name for path in target.iterdir()} == {"tenants", "link", "huge"}
    assert (target / "tenants/acme.yaml").read_text() == "id: 1\n"
    assert (target / "link").readlink().as_posix() == "link"
    assert (target / "huge").read_bytes() == bytes(MAX_BYTES + 1)


def tree_of(repository, *entries):
    """Stores a tree of (mode, id, name) entries, which a checkout might not be able to hold."""
    kinds = {"040000": "tree", "160000": "commit"}
    rows = "".join(f"{mode} {kinds.get(mode, 'blob')} {id_}\t{name}\0" for mode, id_, name in entries)
    command = ["git", "-C", repository, "mktree", "-z"]
    return subprocess.run(command, input=rows, text=True, capture_output=True, check=True).stdout.strip()


def test_nothing_in_the_place_of_a_tenants_file_fails_the_export_or_passes_for_absent(origin, tmp_path):
    fleets.write(origin / "stacks")
    head = commit(origin)
    fleet_file, acme = (
        git(origin, "rev-parse", f"HEAD:stacks/{name}") for name in ("fleet.yaml", "tenants/acme.yaml")
    )
    crowd = tree_of(origin, *(("100644", acme, f"f{n}") for n in range(150)))
    crowd = tree_of(origin, *(("040000", crowd, f"d{n}") for n in range(150)))
    tenants = tree_of(
        origin,
        ("100644", acme, "acme.yaml"),
        ("040000", crowd, "folder.yaml"),
        ("160000", head, "submodule.yaml"),
        ("100644", acme, f"{'x' * 300}.yaml"),
    )
    top = tree_of(
        origin,
        ("100644", fleet_file, "fleet.yaml"),
        ("100644", acme, " fleet.yaml"),
        ("040000", tenants, "tenants"),
    )
    Repository(origin).export(top, "", tmp_path / "export")
    fleet = load_fleet(tmp_path / "export")
    assert (list(fleet.tenants), list(fleet.findings)) == (["acme"], ["folder", "submodule"])


def test_an_export_goes_three_levels_deep_and_refuses_too_many_files(origin, tmp_path):
    blob = git(origin, "rev-parse", "HEAD:README")
    tree = tree_of(origin, ("100644", blob, "file"))
    for _ in range(3):
        tree = tree_of(origin, ("100644", blob, "file"), ("040000", tree, "in"))
    Repository(origin).export(tree, "", target := tmp_path / "export")
    assert {str(path.relative_to(target)) for path in target.rglob("file")} == {
        "file",
        "in/file",
        "in/in/file",
    }
    crowd = tree_of(origin, *(("100644", blob, f"f{n}") for n in range(142)))
    crowd = tree_of(origin, *(("040000", crowd, f"d{n}") for n in range(142)))
    with pytest.raises(InputError, match="more than 20,000 files"):
        Repository(origin).export(crowd, "", tmp_path / "crowd")


def test_a_tenants_folder_of_a_million_files_is_passed_over_without_being_listed(origin, tmp_path):
    blob = git(origin, "rev-parse", "HEAD:README")
    crowd = tree_of(origin, *(("100644", blob, f"f{n}") for n in range(2000)))
    acme = tree_of(origin, *(("040000", crowd, f"d{n}") for n in range(500)))
    globex = tree_of(origin, ("100644", blob, "file"))
    files = tree_of(origin, ("040000", acme, "acme"), ("040000", globex, "globex"))
    Repository(origin).export(tree_of(origin, ("040000", files, "files")), "", target := tmp_path / "export")
    assert {str(each.relative_to(target)) for each in target.rglob("*") if each.is_file()} == {
        "files/acme",
        "files/globex/file",
    }
