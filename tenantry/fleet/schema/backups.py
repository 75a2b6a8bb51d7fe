"""`backups` in fleet.yaml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from tenantry.fleet.schema.values import FleetPath, Model, Seconds, SecretRef, Text, Url, Whole, matching

# How the runner, or a user of plain `pulumi`, names the backup that a run restores.
RESTORE_VARIABLE = "TENANTRY_RESTORE"
# If it is 1 or true, that restore also wipes an etcd that is healthy.
RESTORE_FORCE_VARIABLE = "TENANTRY_RESTORE_FORCE"
# A stack restores a backup once. With an id that it has not had yet, it restores the same backup again.
RESTORE_ID_VARIABLE = "TENANTRY_RESTORE_ID"

Bucket = Annotated[
    Text, matching(r"s3://[a-z0-9][-.a-z0-9]*(/[-\w.]+)*/?", "a place such as s3://bucket/prefix")
]


class Backups(Model):
    folder: FleetPath | None = None
    bucket: Bucket | None = None
    endpoint: Url | None = None
    passphrase: SecretRef | None = None
    age_key: SecretRef | None = None
    every: Seconds | None = None
    keep: Annotated[Whole, Field(ge=1)] = 14

    @model_validator(mode="after")
    def _is_in_one_place(self) -> Self:
        if self.folder and self.bucket:
            raise ValueError("they go to `folder` or to `bucket`; remove one")
        if self.endpoint and not self.bucket:
            raise ValueError("`endpoint` is that of an S3 server; add `bucket`")
        if self.every and not (self.folder or self.bucket):
            raise ValueError("`every` needs a place for them; add `folder` or `bucket`")
        return self

    def encode(self) -> str:
        """Returns the settings as JSON for the provider, which has no use for the schedule."""
        return self.model_dump_json(exclude={"every"}, exclude_none=True, by_alias=True)
