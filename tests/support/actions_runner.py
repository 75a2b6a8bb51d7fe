"""A stand-in for Gitea's Actions runner.

The real Gitea decides which jobs start, and hands each its steps, its event, its secrets and its token. This
runs the steps in a shell, with no container, and with the installed Tenantry in place of a new one.
"""

import base64
import os
import re
import sys
from functools import reduce

import requests
import yaml

from tests.support.site import eventually, run


class ActionsRunner:
    def __init__(self, gitea, repository, label, folder):
        self._url, self._folder, self._login = gitea.url, folder, {}
        token = gitea.ask("POST", f"/repos/{repository}/actions/runners/registration-token")["token"]
        runner = self._call("Register", name=label, token=token, labels=[label])["runner"]
        self._login = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def run_next(self, name, *, expect):
        """Waits for a job, which must be this one, and runs it. `expect` is its last step's exit code.

        It returns the job's folder and the last step's output.
        """
        task = eventually(lambda: self._call("FetchTask").get("task"))
        ((found, job),) = yaml.safe_load(base64.b64decode(task["workflowPayload"]))["jobs"].items()
        assert found == name
        (workspace := self._folder / f"job-{task['id']}").mkdir()
        for step in job["steps"]:
            if step.get("name") == "Install Tenantry":
                (workspace / ".venv").symlink_to(sys.prefix)
                continue
            env = _environment(task, {**job.get("env", {}), **step.get("env", {})})
            code = expect if step is job["steps"][-1] else 0
            done = run("sh", "-e", "-c", step["run"], cwd=workspace, env=env, expect=code)
        result = "RESULT_FAILURE" if expect else "RESULT_SUCCESS"
        self._call("UpdateTask", state={"id": task["id"], "result": result})
        return workspace, done.stdout + done.stderr

    def _call(self, method, **body):
        url = f"{self._url}/api/actions/runner.v1.RunnerService/{method}"
        reply = requests.post(url, json=body, headers=self._login, timeout=60)
        assert reply.ok, reply.text
        return reply.json()


def _environment(task, declared):
    contexts = {"github": task["context"], "secrets": task["secrets"]}

    def evaluate(found):
        value = reduce(lambda within, key: within.get(key, ""), found[1].split("."), contexts)
        return f"{value:.0f}" if isinstance(value, float) else str(value)

    standard = ("api_url", "ref", "repository", "server_url")
    return {
        **os.environ,
        "CI": "true",
        "GIT_CONFIG_GLOBAL": os.devnull,
        **{f"GITHUB_{name.upper()}": task["context"][name] for name in standard},
        **{name: re.sub(r"\$\{\{ (\S+) \}\}", evaluate, text) for name, text in declared.items()},
    }
