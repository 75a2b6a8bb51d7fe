"""The parts of the pull-request check that need a real Git repository, but no site."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tenantry.automation.pull_requests.branches import base_of, proposal_of
from tenantry.automation.pull_requests.rendering import as_markdown
from tenantry.automation.pull_requests.report import Report, Section
from tenantry.clients.forges import MARKER, GitHub, forge_of
from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.runner import ForgeSettings
from tests.support import fleets, forge
from tests.support.forge import commit, git
from tests.support.site import in_process as tenantry

TENANTS = {"acme": fleets.ACME, "globex": {"id": 2, "site": "dc1", "kubernetes": "1.34.1"}}


@pytest.fixture
def stacks(tmp_path):
    fleets.write(tmp_path / "repository/stacks", TENANTS)
    commit(tmp_path / "repository")
    return tmp_path / "repository/stacks"


def proposal(stacks, head=None):
    scratch = stacks.parents[1] / "scratch"
    return proposal_of(base_of(stacks, "main", scratch), head, scratch)


@pytest.mark.parametrize(
    ("change", "affected"),
    [
        ({}, []),
        ({"tenants": {**TENANTS, "acme": b"# reworded\nsite: dc1\nid: 1\n"}}, []),
        (
            {"tenants": {"acme": {**fleets.ACME, "pools": {"a": {}}}, "new": {"id": 3, "site": "dc1"}}},
            ["acme", "new"],
        ),
        ({"defaults": {"kubernetes": "1.34.2"}}, ["acme"]),
        ({"site": {"tenants": {"globex": {"controllers": {"providerId": "capmox"}}}}}, ["globex"]),
        ({"site": {"cpuType": "host"}}, ["acme", "globex"]),
    ],
)
def test_only_tenants_whose_settings_differ_are_affected(stacks, change, affected):
    fleets.write(stacks, **{"tenants": TENANTS, **change})
    assert proposal(stacks).affected == affected


@pytest.mark.parametrize("runner", [{"tenants": {"acme": {"paused": True}}}, {"destroy": ["acme"]}])
def test_a_tenant_that_is_resumed_is_affected(stacks, runner):
    commit(fleets.write(stacks, TENANTS, runner=runner).parent)
    fleets.write(stacks, TENANTS)
    assert proposal(stacks).affected == ["acme"]


@pytest.mark.parametrize(("name", "is_misspelt"), [("acme", False), ("acne", True)])
def test_a_destroy_counts_as_a_change_and_an_unknown_name_is_pointed_out(stacks, name, is_misspelt):
    fleets.write(stacks, TENANTS, runner={"destroy": [name]})
    result = tenantry("preview", "--fleet", stacks, "--base=main")
    assert (result.exit_code, "check its spelling" in result.stdout) == (0, is_misspelt)
    assert f"{name}: the whole cluster is destroyed" in result.stdout
    assert tenantry("preview", "--fleet", stacks, "--base=main", "--check").exit_code == 3


def test_an_invalid_file_outranks_a_change_in_the_exit_code(stacks):
    fleets.write(stacks, {**TENANTS, "globex": {"id": 2}}, runner={"destroy": ["acme"]})
    assert tenantry("preview", "--fleet", stacks, "--base=main", "--check").exit_code == 2


def test_endpoints_and_secret_references_come_from_the_base(stacks):
    theirs = {"endpoint": "https://127.0.0.2:1", "token": {"env": "HOME"}, "insecure": True}
    sites = {"dc1": fleets.SITE | theirs, "dc2": fleets.SITE | {"network": {"cidr": "127.65.0.0/16"}}}
    fleets.write(stacks, {"new": {"id": 3, "site": "dc2"}}, sites=sites, state={"backend": "file://./theirs"})
    made = proposal(stacks)
    site = made.guarded.sites["dc1"]
    assert (site.endpoint, site.token.env, site.insecure) == (fleets.SITE["endpoint"], "DC1_TOKEN", False)
    assert (made.guarded.file.state.backend, made.affected, made.not_previewed) == (None, [], ["new"])
    assert {*made.ignored} == {"state", "sites.dc2", *(f"sites.dc1.{key}" for key in theirs)}


def test_a_branch_that_is_behind_undoes_nothing(stacks):
    git(stacks, "switch", "--quiet", "--create", "branch")
    fleets.write(stacks, {"acme": {**fleets.ACME, "pools": {"a": {}}}})
    commit(stacks.parent)
    git(stacks, "switch", "--quiet", "main")
    fleets.write(stacks, {"later": {"id": 3, "site": "dc1"}})
    commit(stacks.parent)
    made = proposal(stacks, "branch")
    assert (made.affected, made.removed) == (["acme"], [])


@pytest.mark.parametrize("link", ["fleet.yaml", "tenants/acme.yaml"])
def test_a_link_in_a_branch_is_not_followed(stacks, link):
    (secret := stacks.parents[1] / "secret").write_text("hunter2: 1")
    git(stacks, "switch", "--quiet", "--create", "branch")
    (stacks / link).unlink()
    (stacks / link).symlink_to(secret)
    commit(stacks.parent)
    for options in ([], ["--head", "branch"]):
        result = tenantry("preview", "--fleet", stacks, "--base", "main", *options)
        assert (result.exit_code, "hunter2" in result.output) == (2, False)
        assert f"{stacks / link}:1: " in result.stdout


@pytest.mark.parametrize("kind", ["github", "gitlab"])
def test_one_comment_is_kept_up_to_date_and_anothers_is_left_alone(stacks, kind):
    with forge.serving(kind) as server:
        for _ in range(120):
            server.add_comment("someone", f"{MARKER} not ours")
        # Each unknown key is a line of the report, and 100 long ones are more than GitHub takes.
        for count in (50, 0):
            unknown = {f"{n:_>500}": 1 for n in range(count)}
            fleets.write(stacks, {name: fields | unknown for name, fields in TENANTS.items()})
            result = tenantry(
                "preview", "--fleet", stacks, "--base=main", "--comment=7", env=server.environment()
            )
            assert (result.exit_code, len(server.comments)) == (2 * bool(count), 121)
            assert ("Cut to fit" in server.comments[-1]["body"]) == (count and kind == "github")
    assert "This affects 0 of 2 tenants" in server.comments[-1]["body"]
    assert {each["body"] for each in server.comments[:-1]} == {f"{MARKER} not ours"}


@pytest.mark.parametrize("api", [None, "https://127.0.0.1:1"])
@pytest.mark.parametrize("kind", ["gitea", "forgejo"])
def test_a_forge_with_no_default_server_needs_the_url_of_its_api(tmp_path, kind, api):
    settings = {"kind": kind, "api": api, "repository": "o/r", "token": {"env": "FORGE"}}
    result = tenantry("validate", "--fleet", fleets.write(tmp_path, runner={"forge": settings}))
    assert result.exit_code == 2
    assert f"runner.forge: {kind} needs `api`, such as https://git.example.com/api/v1" in result.output


@pytest.mark.parametrize(
    "named", [None, {"kind": "github", "repository": "o/r", "token": {"env": "GITHUB_TOKEN"}}]
)
def test_another_servers_job_token_does_not_go_to_github_com_by_default(monkeypatch, named):
    settings = named and ForgeSettings(**named)
    for name, value in {"API_URL": "", "REPOSITORY": "o/r", "TOKEN": forge.TOKEN}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://github.com")
    assert isinstance(forge_of(settings), GitHub)
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://127.0.0.2")
    with pytest.raises(InputError, match=r"runner\.forge\.api"):
        forge_of(settings)


TEXT = st.lists(
    st.sampled_from(["```", "`", "\n", "\r", "~~~", "</details>", "@all", "[a](b)", "/merge", "é" * 40])
)


@given(lines=st.lists(TEXT.map("".join), min_size=1), max_bytes=st.integers(150, 2000))
def test_a_files_text_stays_text_however_the_report_is_cut(lines, max_bytes):
    text = as_markdown(Report(False, "Summary.", [Section("A", lines), Section("B", lines, True)]), max_bytes)
    assert len(text.encode()) <= max_bytes
    outside = "".join(token.content for token in MarkdownIt().parse(text) if token.type != "fence")
    assert not [each for each in ("`", "@all", "](", "/merge", "é") if each in outside]
    assert outside.count("</details>") == outside.count("<details>")
