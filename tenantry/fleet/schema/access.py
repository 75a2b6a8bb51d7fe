"""`access`: the people that a cluster is handed to."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tenantry.fleet.schema.values import Model, Text, checked_url, matching

# No identity provider can then claim to speak for one of Kubernetes's own users or groups.
OIDC_PREFIX = "oidc:"

Word = Annotated[Text, matching(r"[!-~]{1,255}", "one word")]
# A certificate's common name holds at most 64 characters.
UserName = Annotated[
    Text,
    matching(
        r"[!-9;-~]{1,64}",
        "a name of up to 64 characters, with no space or colon; for a group, write {group: NAME}",
    ),
]
GroupName = Annotated[Text, matching(r"[^\x00-\x1f]{1,255}", "a group's name")]


def _issuer(text: str) -> str:
    """Checks an issuer's URL. A final slash is kept, because the API server compares the URL exactly."""
    if not checked_url(text).startswith("https://"):
        raise ValueError("must start with https://")
    return text


IssuerUrl = Annotated[Text, AfterValidator(_issuer)]


class Admin(Model):
    """A user or a group."""

    user: UserName | None = None
    group: GroupName | None = None

    @model_validator(mode="after")
    def _is_user_or_group(self) -> Self:
        if (self.user is None) == (self.group is None):
            raise ValueError("give a user's name, or {group: NAME}")
        return self


class Oidc(Model):
    issuer: IssuerUrl
    client_id: Word
    username_claim: Word = "email"
    groups_claim: Word = "groups"
    scopes: list[Word] = Field(default_factory=lambda: ["email", "groups"])

    @property
    def api_server_flags(self) -> dict[str, str]:
        return {
            "oidc-issuer-url": self.issuer,
            "oidc-client-id": self.client_id,
            "oidc-username-claim": self.username_claim,
            "oidc-username-prefix": OIDC_PREFIX,
            "oidc-groups-claim": self.groups_claim,
            "oidc-groups-prefix": OIDC_PREFIX,
        }


def _subject_fields(value: Any) -> Any:
    return value if isinstance(value, dict) else {"user": value}


_Subjects = list[Annotated[Admin, BeforeValidator(_subject_fields, json_schema_input_type=str | Admin)]]


class Access(Model):
    admins: _Subjects = Field(default_factory=list, max_length=200)
    viewers: _Subjects = Field(default_factory=list, max_length=200)
    oidc: Oidc | None = None

    @property
    def users(self) -> list[str]:
        """The names for which a certificate may be issued."""
        return list(dict.fromkeys(each.user for each in (*self.admins, *self.viewers) if each.user))
