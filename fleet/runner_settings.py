"""`runner` in fleet.yaml: how changes are applied. It is the operator's, so no tenant can hold one off."""

from typing import Annotated, Literal

from fleet.values import Model, SecretRef, Text, Url, matching

RepositoryName = Annotated[Text, matching(r"\w[-\w.]*(/\w[-\w.]*)*", "a repository such as OWNER/NAME")]


class ForgeSettings(Model):
    kind: Literal["github", "gitlab"]
    api: Url | None = None
    repository: RepositoryName
    token: SecretRef


class RunnerSettings(Model):
    forge: ForgeSettings | None = None
