"""The CI jobs that `init` writes."""

import re

import pytest
import yaml

from tenantry.clients import secrets
from tenantry.fleet.schema.runner import ForgeSettings
from tenantry.toolchain import conda, pins
from tests.support.site import REPOSITORY, run
from tests.support.site import in_process as tenantry


@pytest.mark.parametrize("forge", ["github", "gitea", "forgejo"])
def test_the_workflows_pass_actionlint_and_validation_has_no_secret(tmp_path, forge):
    tenantry("init", tmp_path, "--ci", forge)
    workflows = {path.stem: path for path in (tmp_path / f".{forge}/workflows").iterdir()}
    assert workflows.keys() == {"validate", "preview", "apply"}
    run(conda.programs("tests", pins.TEST_PACKAGES, print) / "actionlint", *workflows.values())
    assert "secrets." not in workflows["validate"].read_text()


def test_githubs_preview_checks_out_the_base(tmp_path):
    tenantry("init", tmp_path)
    workflow = yaml.safe_load((tmp_path / ".github/workflows/preview.yaml").read_text())
    assert "ref" not in workflow["jobs"]["preview"]["steps"][0]["with"]


@pytest.mark.parametrize("job", ["preview", "apply"])
def test_giteas_jobs_supply_the_token_of_the_documented_forge_settings(tmp_path, monkeypatch, job):
    (documented,) = re.findall(
        r"forge: (\{kind: gitea.*)", (REPOSITORY / "docs/pull-requests.md").read_text()
    )
    tenantry("init", tmp_path, "--ci=gitea")
    workflow = yaml.safe_load((tmp_path / f".gitea/workflows/{job}.yaml").read_text())
    monkeypatch.delenv("GITEA_TOKEN", raising=False)
    for name, value in workflow["jobs"][job]["steps"][-1]["env"].items():
        monkeypatch.setenv(name, value)
    token = ForgeSettings(**yaml.safe_load(documented)).token
    assert secrets.resolve(token, "the forge's token") == "${{ github.token }}"


def gitlab_pipeline(folder, source, branch, **inputs):
    """Returns the jobs that GitLab would start in a project that allows no pipeline variable.

    It follows GitLab's documentation of `spec:inputs` and of `rules:if`, as far as the file uses them.
    """
    tenantry("init", folder)
    *header, config = yaml.safe_load_all((folder / ".gitlab-ci.yml").read_text())
    declared = header[0]["spec"]["inputs"] if header else {}
    if unknown := inputs.keys() - declared.keys():
        raise ValueError(f"unknown inputs: {unknown}")
    values = {name: inputs.get(name, each["default"]) for name, each in declared.items()}
    # To RE2, `$` is the very end. Older versions of GitLab match no empty text.
    if not all(
        text and re.search(declared[name]["regex"].replace("$", r"\Z"), text) for name, text in values.items()
    ):
        raise ValueError("does not match")
    variables = {"CI_PIPELINE_SOURCE": source, "CI_COMMIT_BRANCH": branch, "CI_DEFAULT_BRANCH": "main"} | {
        name: re.sub(r"\$\[\[ inputs\.(\w+) \]\]", lambda found: values[found[1]], text)
        for name, text in config.get("variables", {}).items()
    }

    def holds(condition):
        left, operator, right = condition.split()
        if operator == "=~":
            return re.search(right.strip("/"), variables.get(left[1:]) or "")
        assert operator == "=="
        return variables.get(left[1:]) == (
            variables.get(right[1:]) if "$" in right else yaml.safe_load(right)
        )

    return {
        name: job
        for name, job in config.items()
        if any(all(map(holds, rule["if"].split(" && "))) for rule in job.get("rules", []))
    }


@pytest.mark.parametrize(
    ("source", "branch", "inputs", "started"),
    [
        ("web", "main", {"merge_request": "7"}, "preview"),
        ("web", "main", {}, "apply"),
        ("push", "main", {}, "apply"),
        ("merge_request_event", None, {}, "validate"),
        ("web", "other", {"merge_request": "7"}, ""),
        ("push", "other", {}, ""),
    ],
)
def test_gitlab_needs_no_pipeline_variable_and_starts_jobs_with_secrets_only_on_main(
    tmp_path, source, branch, inputs, started
):
    jobs = gitlab_pipeline(tmp_path, source, branch, **inputs)
    assert list(jobs) == started.split()
    assert not [job for job in jobs.values() if "trigger" in job]


@pytest.mark.parametrize("text", ["!7", "7 8", "7\n8", "$HOME"])
def test_gitlab_refuses_an_input_that_is_no_number(tmp_path, text):
    with pytest.raises(ValueError, match="does not match"):
        gitlab_pipeline(tmp_path, "web", "main", merge_request=text)
