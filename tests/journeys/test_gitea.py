"""A real Gitea hosts the fleet: for the controller on a fake runner, and for the jobs that `init` writes."""

import re
from contextlib import closing

import pytest
import yaml

from tenantry.automation.controller.sources import GitSource
from tenantry.clients.forges import MARKER, ForgeError, forge_of
from tenantry.fleet.schema.runner import ForgeSettings
from tests.support import controller, fleets
from tests.support.actions_runner import ActionsRunner
from tests.support.forge import commit, git
from tests.support.gitea import ADMIN, serving
from tests.support.proxmox_site import ServerThread
from tests.support.simulation import simulating
from tests.support.site import eventually
from tests.support.site import in_process as tenantry


class Repository:
    """Is a private repository on Gitea, and a checkout of it."""

    def __init__(self, gitea, folder):
        self.gitea, self.folder = gitea, folder
        self.name = gitea.ask("POST", "/user/repos", name=folder.parent.name, private=True)["full_name"]

    def ask(self, method, path, *user, **body):
        return self.gitea.ask(method, f"/repos/{self.name}{path}", *user, **body)

    def push(self, branch="main", user=ADMIN):
        """Commits the checkout, and pushes it to the user's repository or fork."""
        made, remote = commit(self.folder), self.gitea.remote(self.name.replace(ADMIN, user, 1), user)
        git(self.folder, "-c", "credential.helper=", "push", "--quiet", remote, f"HEAD:refs/heads/{branch}")
        return made

    def statuses(self, commit):
        """Returns Tenantry's statuses. Gitea sets one for each job too."""
        found = self.ask("GET", f"/commits/{commit}/statuses")
        return {each["context"]: each for each in found if each["context"].startswith("tenantry/")}

    def comments(self):
        return self.ask("GET", "/issues/1/comments")


class HostedFleet(GitSource):
    """Takes the place of the simulation's fake repository."""

    def __init__(self, repository):
        super().__init__(f"{repository.gitea.url}/{repository.name}.git", "refs/heads/main", "stacks")
        self._repository, self.commits = repository, []

    def push(self, files):
        (self._repository.folder / "stacks/tenants").mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            (self._repository.folder / "stacks" / path).write_text(yaml.safe_dump(content))
        self.commits.append(self._repository.push())
        return self.commits[-1]


@pytest.fixture(scope="module")
def gitea(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("gitea")) as server:
        server.add_user("tenant")
        yield server


@pytest.fixture
def repository(gitea, tmp_path):
    (tmp_path / "checkout").mkdir()
    return Repository(gitea, tmp_path / "checkout")


def forge_settings(repository, kind):
    return {
        "kind": kind,
        "api": repository.gitea.api,
        "repository": repository.name,
        "token": {"env": "FORGE"},
    }


def test_a_push_wakes_the_controller_which_reports_on_the_commit(gitea, repository, tmp_path, monkeypatch):
    monkeypatch.setenv("TENANTRY_GIT_TOKEN", gitea.token_of(ADMIN, "read:repository"))
    monkeypatch.setenv("FORGE", gitea.token_of(ADMIN, "write:repository", "write:issue"))
    with simulating(tmp_path) as sim, closing(ServerThread()) as thread:
        sim.repository, sim.settings["forge"] = HostedFleet(repository), forge_settings(repository, "gitea")
        replica = sim.start("acme")
        with controller.serving(thread, replica.controller) as api:

            def push_with_hook(secret, outcome):
                config = {"url": f"{api.url}/webhook", "content_type": "json", "secret": secret}
                repository.ask("POST", "/hooks", type="gitea", active=True, events=["push"], config=config)
                pushed = sim.commit()
                eventually(lambda: re.search(f'outcome="{outcome}"}} [1-9]', api.ask("/metrics").text))
                sim.run(3)
                return pushed

            sim.write_tenant("globex", id=2)
            sim.write_tenant("huge", id=3, controlPlane={"memory": "999Gi"})
            push_with_hook("another-secret-0123456789", "forged")
            assert replica.states() == {"acme": "Ready"}
            pushed = push_with_hook(controller.WEBHOOK_SECRET, "accepted")
        assert (replica.fleet()["commit"], replica.states()["globex"]) == (pushed, "Ready")
        assert [each for each in replica.lines if "Check the repository" in each["message"]] == []
    statuses = repository.statuses(pushed)
    assert {name: each["status"] for name, each in statuses.items()} == {
        "tenantry/globex": "success",
        "tenantry/huge": "failure",
    }
    assert "not 999Gi" in statuses["tenantry/huge"]["description"]


def test_a_token_that_may_not_ask_whose_it_is_posts_no_comment_and_is_told_its_scopes(
    gitea, repository, monkeypatch
):
    def comment_with(*scopes):
        monkeypatch.setenv("FORGE", gitea.token_of(ADMIN, *scopes))
        forge_of(ForgeSettings(**forge_settings(repository, "forgejo"))).upsert_comment(1, ", ".join(scopes))

    repository.ask("POST", "/issues", title="Comments work as on a pull request")
    with pytest.raises(ForgeError, match="read:user"):
        comment_with("write:issue")
    comment_with("write:issue", "write:user")
    comment_with("write:issue", "read:user")
    assert [each["body"] for each in repository.comments()] == [f"{MARKER}\nwrite:issue, read:user"]


def test_the_jobs_preview_a_forks_pull_request_and_report_on_its_merge(gitea, repository, tmp_path):
    runner = ActionsRunner(gitea, repository.name, "self-hosted", tmp_path)
    the_first_push_is_applied(repository, runner, tmp_path / "state")
    a_forks_pull_request_gets_one_comment_from_the_bases_job(repository, runner)
    a_failure_after_the_merge_gets_a_status_and_a_comment(repository, runner)
    a_pull_request_into_another_branch_is_only_validated(repository, tmp_path)


def write_tenant(repository, **fields):
    (repository.folder / "stacks/tenants/acme.yaml").write_text(yaml.safe_dump(fleets.ACME | fields))


def the_first_push_is_applied(repository, runner, state):
    site = f"--endpoint={fleets.SITE['endpoint']}", "--cidr=127.64.0.0/16", "--dns=127.0.0.53"
    assert (
        tenantry("init", repository.folder, "--ci=gitea", f"--backend=file://{state}", *site).exit_code == 0
    )
    for name in ("PROXMOX_VE_API_TOKEN", "PROXMOX_PREVIEW_TOKEN", "PULUMI_CONFIG_PASSPHRASE"):
        repository.ask("PUT", f"/actions/secrets/{name}", data="user@pve!token=secret-0123456789")
    repository.push()
    assert "There are no tenant files" in runner.run_next("apply", expect=0)[1]


def a_forks_pull_request_gets_one_comment_from_the_bases_job(repository, runner):
    repository.ask("PUT", "/collaborators/tenant", permission="read")
    repository.ask("POST", "/forks", "tenant", name=repository.name.partition("/")[2])
    workflow = repository.folder / ".gitea/workflows/preview.yaml"
    workflow.write_text(workflow.read_text().replace("  preview:", "  edited:"))
    write_tenant(repository, firstMistake=1)
    repository.push("branch", "tenant")
    repository.ask("POST", "/pulls", "tenant", head="tenant:branch", base="main", title="Add acme")
    repository.ask("POST", "/issues/1/comments", "tenant", body=f"{MARKER} not ours")
    workspace, _ = runner.run_next("preview", expect=2)
    assert not (workspace / "stacks/tenants/acme.yaml").exists()
    theirs, first = repository.comments()
    assert "firstMistake" in first["body"]

    write_tenant(repository, secondMistake=1)
    repository.push("branch", "tenant")
    runner.run_next("preview", expect=2)
    still_theirs, second = repository.comments()
    assert (still_theirs, second["id"]) == (theirs, first["id"])
    assert "secondMistake" in second["body"] and "firstMistake" not in second["body"]


def a_failure_after_the_merge_gets_a_status_and_a_comment(repository, runner):
    eventually(lambda: repository.ask("GET", "/pulls/1")["mergeable"])
    repository.ask("POST", "/pulls/1/merge", Do="merge")
    runner.run_next("apply", expect=2)
    (status,) = repository.statuses("main").values()
    assert (status["context"], status["status"]) == ("tenantry/acme", "failure")
    assert repository.comments()[-1]["body"].startswith("Tenantry could not apply `acme`")


def a_pull_request_into_another_branch_is_only_validated(repository, folder):
    repository.push("other")
    write_tenant(repository)
    repository.push("mended")
    repository.ask("POST", "/pulls", head="mended", base="other", title="Mend acme")
    ActionsRunner(repository.gitea, repository.name, "ubuntu-latest", folder).run_next("validate", expect=0)
    started = [each["path"] for each in repository.ask("GET", "/actions/runs")["workflow_runs"]]
    assert {each for each in started if "pull/2" in each} == {"validate.yaml@refs/pull/2/head"}
