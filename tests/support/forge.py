"""A stand-in for the few routes of GitHub's and GitLab's APIs that are used, and a Git repository."""

import re
from contextlib import contextmanager
from urllib.parse import parse_qs

from tests.support import json_server
from tests.support.site import run

TOKEN = "forge-token-0123456789"
_COMMENTS = r"/repos/o/r/issues/7/comments|/projects/o%2Fr/merge_requests/7/notes"
_EDITS = r"PATCH /repos/o/r/issues/comments/(\d+)|PUT /projects/o%2Fr/merge_requests/7/notes/(\d+)"
_ON_A_COMMIT = r"(/repos/o/r|/projects/o%2Fr)/(statuses/\w{40}|(repository/)?commits/\w{40}/comments)"


class Forge:
    def __init__(self, kind):
        self.kind, self.comments, self.on_commits = kind, [], []
        self.own_name = "github-actions[bot]" if kind == "github" else "bot"

    def add_comment(self, author, body):
        writer = {"user": {"login": author}} if self.kind == "github" else {"author": {"username": author}}
        self.comments.append({"id": len(self.comments), "body": body, **writer})

    def environment(self):
        if self.kind == "github":
            return {"GITHUB_API_URL": self.url, "GITHUB_REPOSITORY": "o/r", "GITHUB_TOKEN": TOKEN}
        return {
            "CI_API_V4_URL": self.url,
            "CI_PROJECT_ID": "o/r",
            "GITLAB_TOKEN": TOKEN,
            "GITHUB_REPOSITORY": "",
        }

    def answer(self, method, url, headers, body):
        if headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {}
        if (
            len(body.get("body", "")) > (65_536 if self.kind == "github" else 10**6)
            or len(body.get("description", "")) > 140
        ):
            return 422, {}
        if url.path == "/user":
            return (403, {}) if self.kind == "github" else (200, {"username": self.own_name})
        if re.fullmatch(_COMMENTS, url.path) and method == "GET":
            page, size = (int(parse_qs(url.query)[name][0]) for name in ("page", "per_page"))
            return 200, self.comments[(page - 1) * size : page * size]
        if re.fullmatch(_COMMENTS, url.path):
            self.add_comment(self.own_name, body["body"])
        elif found := re.fullmatch(_EDITS, f"{method} {url.path}"):
            self.comments[int(found[1] or found[2])]["body"] = body["body"]
        elif re.fullmatch(_ON_A_COMMIT, url.path):
            self.on_commits.append({"commit": re.search(r"\w{40}", url.path)[0], **body})
        else:
            return 404, {}
        return 201, {}


@contextmanager
def serving(kind):
    forge = Forge(kind)
    with json_server.serving(forge.answer) as forge.url:
        yield forge


def git(folder, *arguments):
    who = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    return run("git", "-C", folder, *who, *arguments).stdout.strip()


def commit(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=A change")
    return git(folder, "rev-parse", "HEAD")
