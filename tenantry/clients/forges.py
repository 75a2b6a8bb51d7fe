"""Posts to GitHub, GitLab, Gitea and Forgejo: the comment on a pull request, and the status of a commit."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar
from urllib.parse import quote

import requests

from tenantry.clients import secrets
from tenantry.clients.connections import connection_failure, system_bundle
from tenantry.clients.request_log import trace
from tenantry.fleet.errors import InputError, TenantryError
from tenantry.fleet.schema.runner import GITEA_API_PATH, ForgeSettings
from tenantry.fleet.schema.values import SecretRef

# Starts the preview's comment, so that the next run can find it.
MARKER = "<!-- tenantry preview -->"

_PAGE_SIZE = 100


class ForgeError(TenantryError):
    """Reports a failed request. `status` is the HTTP status, or 0 if there was no reply."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Forge(ABC):
    """Talks to the API of the service that hosts the fleet's repository."""

    max_comment_length: ClassVar[int]
    max_description_length: ClassVar[int] = 140
    default_api: ClassVar[str]
    remedy: ClassVar[str] = "Check the repository, and what its token may write."

    def __init__(self, settings: ForgeSettings) -> None:
        self._api = settings.api or self.default_api
        self._repository = settings.repository
        self._token = secrets.resolve(settings.token, "the forge's token")
        if not self._token.isprintable():
            raise InputError(f"The forge's token, from {settings.token}, must be one line.")

    def upsert_comment(self, number: int, text: str) -> None:
        """Creates the preview's comment on a pull request, or updates it.

        Anyone can write the marker, so only a comment by the token's own user is edited.
        """
        own_username, body = self._own_username(), f"{MARKER}\n{text}"
        for comment in self._list_all(self._comments_path(number)):
            if str(comment.get("body")).startswith(MARKER) and self._author(comment) == own_username:
                self._edit_comment(number, comment["id"], body)
                return
        self._call("POST", self._comments_path(number), body=body)

    def set_status(self, commit: str, tenant: str, *, ok: bool, description: str) -> None:
        """Sets the tenant's status on a commit. The description is cut to the one line that fits."""
        line, limit = " ".join(description.split()), self.max_description_length
        short = line if len(line) <= limit else f"{line[: limit - 3]}..."
        self._set_status(commit, f"tenantry/{tenant}", ok, short)

    @abstractmethod
    def comment_on_commit(self, commit: str, text: str) -> None: ...

    @abstractmethod
    def _set_status(self, commit: str, name: str, ok: bool, description: str) -> None: ...

    @abstractmethod
    def _comments_path(self, number: int) -> str: ...

    @abstractmethod
    def _edit_comment(self, number: int, comment: int, body: str) -> None: ...

    @abstractmethod
    def _own_username(self) -> str: ...

    @abstractmethod
    def _author(self, comment: dict[str, Any]) -> str | None: ...

    def _list_all(self, path: str) -> Iterator[dict[str, Any]]:
        for page in range(1, 101):
            yield from (rows := self._call("GET", f"{path}?per_page={_PAGE_SIZE}&page={page}"))
            if len(rows) < _PAGE_SIZE:
                return

    def _call(self, method: str, path: str, /, **body: str) -> Any:
        try:
            reply = requests.request(
                method,
                f"{self._api}{path}",
                json=body or None,
                headers={"Authorization": f"Bearer {self._token}"},
                # Keeps ~/.netrc from replacing the token.
                auth=lambda request: request,
                timeout=30,
                verify=str(system_bundle()),
                allow_redirects=False,
            )
            trace("forge", f"{method} {path}", reply.status_code)
            if reply.status_code < 300:
                return reply.json()
        except requests.RequestException as error:
            raise ForgeError(f"The forge was not told: {connection_failure(self._api, error)}.") from None
        problem = f"{self._api} answered {method} {path} with {reply.status_code} {reply.reason}"
        raise ForgeError(f"{problem}. {self.remedy}", reply.status_code)


class GitHub(Forge):
    max_comment_length = 65_536 - len(MARKER) - 1
    default_api = "https://api.github.com"

    def comment_on_commit(self, commit: str, text: str) -> None:
        self._call("POST", f"/repos/{self._repository}/commits/{commit}/comments", body=text)

    def _set_status(self, commit: str, name: str, ok: bool, description: str) -> None:
        path, state = f"/repos/{self._repository}/statuses/{commit}", "success" if ok else "failure"
        self._call("POST", path, state=state, context=name, description=description)

    def _comments_path(self, number: int) -> str:
        return f"/repos/{self._repository}/issues/{number}/comments"

    def _edit_comment(self, number: int, comment: int, body: str) -> None:
        self._call("PATCH", f"/repos/{self._repository}/issues/comments/{comment}", body=body)

    def _own_username(self) -> str:
        try:
            return str(self._call("GET", "/user")["login"])
        except ForgeError as error:
            if error.status != 403:
                raise
        # A workflow's own token may not ask who it is.
        return "github-actions[bot]"

    def _author(self, comment: dict[str, Any]) -> str | None:
        return (comment.get("user") or {}).get("login")


class Gitea(GitHub):
    """Talks to Gitea or Forgejo, whose API follows GitHub's but for these methods."""

    # A commit that no pull request merged has nowhere else for the cause of a failure.
    max_description_length = 1000
    remedy = "Check the repository, and that its token has write:repository, write:issue and read:user."

    def comment_on_commit(self, commit: str, text: str) -> None:
        """Comments on the pull request that merged the commit, if any. A commit itself takes no comment."""
        try:
            number = self._call("GET", f"/repos/{self._repository}/commits/{commit}/pull")["number"]
        except ForgeError as error:
            if error.status == 404:
                return
            raise
        self._call("POST", self._comments_path(number), body=text)

    def _own_username(self) -> str:
        return str(self._call("GET", "/user")["login"])

    def _list_all(self, path: str) -> Iterator[dict[str, Any]]:
        """Asks once, since every page would hold all of the comments."""
        yield from self._call("GET", path)


class GitLab(Forge):
    max_comment_length = 1_000_000 - len(MARKER) - 1
    default_api = "https://gitlab.com/api/v4"

    @property
    def _project_path(self) -> str:
        return f"/projects/{quote(self._repository, safe='')}"

    def comment_on_commit(self, commit: str, text: str) -> None:
        self._call("POST", f"{self._project_path}/repository/commits/{commit}/comments", note=text)

    def _set_status(self, commit: str, name: str, ok: bool, description: str) -> None:
        state = "success" if ok else "failed"
        self._call(
            "POST", f"{self._project_path}/statuses/{commit}", state=state, name=name, description=description
        )

    def _comments_path(self, number: int) -> str:
        return f"{self._project_path}/merge_requests/{number}/notes"

    def _edit_comment(self, number: int, comment: int, body: str) -> None:
        self._call("PUT", f"{self._comments_path(number)}/{comment}", body=body)

    def _own_username(self) -> str:
        return str(self._call("GET", "/user")["username"])

    def _author(self, comment: dict[str, Any]) -> str | None:
        return (comment.get("author") or {}).get("username")


_CLIENTS: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea, "forgejo": Gitea}


def forge_of(settings: ForgeSettings | None) -> Forge:
    """Returns a client for the forge in fleet.yaml, or else for the one whose CI job this is."""
    settings = settings or _settings_from_ci()
    if settings.kind == "github" and settings.api is None and settings.token.env == "GITHUB_TOKEN":
        _require_no_other_servers_job()
    return _CLIENTS[settings.kind](settings)


def _require_no_other_servers_job() -> None:
    if os.environ.get("GITHUB_SERVER_URL", "") not in ("", "https://github.com"):
        raise InputError(
            "GITHUB_SERVER_URL is not github.com, so this job's GITHUB_TOKEN was not sent there. "
            "Name the server as `runner.forge.api` in fleet.yaml."
        )


def _settings_from_ci() -> ForgeSettings:
    # Gitea's and Forgejo's jobs have GitHub's variables. GitHub Enterprise's API is at /api/v3.
    is_gitea = os.environ.get("GITHUB_API_URL", "").endswith(GITEA_API_PATH)
    for kind, api, repository, token in (
        ("gitea" if is_gitea else "github", "GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_TOKEN"),
        ("gitlab", "CI_API_V4_URL", "CI_PROJECT_ID", "GITLAB_TOKEN"),
    ):
        if os.environ.get(repository):
            found = {"api": os.environ.get(api) or None, "repository": os.environ[repository]}
            return ForgeSettings.model_construct(kind=kind, token=SecretRef(env=token), **found)  # type: ignore[arg-type]
    raise InputError(
        "This is no job of a forge that Tenantry knows. Name the forge as `runner.forge` in fleet.yaml."
    )
