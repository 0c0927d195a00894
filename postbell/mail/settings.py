"""The settings that every mail source shares."""

from typing import Literal

from pydantic import Field

from postbell.settings import ByteSize, SourceSettings


class MailSettings(SourceSettings):
    get_attachments: bool = Field(False, description="Also emit each attachment with its content.")
    address_format: Literal["object", "text"] = Field(
        "object", description="`text` gives each address as `<ada@example.org> Ada Example`."
    )
    body: Literal["full", "text", "none"] = Field(
        "full", description="`text` leaves out the HTML, `none` the text too."
    )
    headers: bool = Field(False, description="Include all header fields.")
    raw: bool = Field(False, description="Include the whole message, as base64.")
    max_message_size: ByteSize = Field(
        100_000_000, description="A larger mail is reported with its header fields only."
    )
