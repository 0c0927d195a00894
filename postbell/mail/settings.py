"""The settings that every mail source shares."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    GetPydanticSchema,
    PlainSerializer,
    SecretStr,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from postbell.settings import ByteSize, ConfigPath, Settings, SourceSettings, Text, setting

_S3_URL = re.compile(r"s3://[\w.-]+(?:/(?!\.\.?(?:/|$))[\w.=+-]+)*", re.A)


def _folder_or_bucket(value: object, as_path: ValidatorFunctionWrapHandler) -> object:
    if not isinstance(value, str) or "://" not in value:
        return as_path(value)
    if not _S3_URL.fullmatch(value.rstrip("/")):
        raise ValueError(
            "must be a folder or s3://bucket/prefix, the prefix of letters, digits and . _ - + = /"
        )
    return value.rstrip("/")


StoreLocation = Annotated[
    Path | str,
    GetPydanticSchema(lambda _, schema_of: schema_of(ConfigPath)),
    WrapValidator(_folder_or_bucket),
    PlainSerializer(str),
    WithJsonSchema({"type": "string"}),
]
"""A folder as a `Path`, or an S3 URL as text."""


class S3Settings(Settings):
    """How to reach S3. What is left out comes from the AWS_* variables or the machine's role."""

    endpoint: str | None = setting(
        None, "URL of an S3-compatible service other than AWS.", pattern=r"^https?://[^\s@]+$"
    )
    region: Text | None = setting(None, "The bucket's region.")
    access_key_id: SecretStr | None = setting(None, "Access key.")
    secret_access_key: SecretStr | None = setting(None, "The access key's secret.")

    @model_validator(mode="after")
    def _whole_key(self) -> Self:
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("give both `access_key_id` and `secret_access_key`, or neither")
        return self


class MailSettings(SourceSettings):
    get_attachments: bool = setting(False, "Also emit each attachment with its content.")
    address_format: Literal["object", "text"] = setting(
        "object", "`text` gives each address as `<ada@example.org> Ada Example`."
    )
    body: Literal["full", "text", "none"] = setting(
        "full", "`text` leaves out the HTML, `none` the text too."
    )
    headers: bool = setting(False, "Include all header fields.")
    raw: bool = setting(False, "Include the whole message, as base64.")
    max_message_size: ByteSize = setting(
        "100 MB", "A larger mail is reported with its header fields only."
    )
    attachment_store: StoreLocation | None = setting(
        None,
        "A folder or `s3://bucket/prefix`. Attachments go there; events get a URL.",
    )
    s3: S3Settings = setting({}, "How to reach an `attachment_store` on S3.")
