"""The keys of a `jira` source."""

import re
from typing import ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from postbell.http.settings import HttpSourceSettings
from postbell.settings import Duration, Text, TextList, Token, setting, split_url

_CLOUD_SITES = ".atlassian.net"
_CLOUD_GATEWAY = "api.atlassian.com"
_PAGE_OR_API = re.compile(r"/(?:browse|secure|rest/api)(?:/.*)?$")


class JiraSettings(HttpSourceSettings):
    variables: ClassVar[dict[str, str]] = {"email": "JIRA_EMAIL", "api_token": "JIRA_API_TOKEN"}

    url: str = Field(description="Address of the Jira site, with its context path if it has one.")
    email: Text | None = setting(None, "The Atlassian account's address. Only Cloud needs it.")
    api_token: Token = Field(
        description="An API token (Cloud) or a personal access token (Data Center)."
    )
    deployment: Literal["cloud", "data_center"] | None = setting(
        None, "Which Jira this is. Absent: found out from `url`, `email` and the first login."
    )
    jql: Text = setting(
        "assignee = currentUser() AND resolution = Unresolved ORDER BY updated DESC",
        "The issues to watch.",
    )
    ignored_fields: TextList = setting(
        ("updated", "workratio", "lastViewed", "aggregateprogress", "progress"),
        "Fields, by id or name, whose changes are no event.",
    )
    field_discovery_interval: Duration = setting("24h", "Time between readings of field names.")

    @property
    def is_cloud(self) -> bool | None:
        """None if only the site can tell: an `email` may come from another source's variable."""
        if self.deployment:
            return self.deployment == "cloud"
        host = urlsplit(self.url).hostname or ""
        if host.endswith(_CLOUD_SITES) or host == _CLOUD_GATEWAY:
            return True
        return None if self.email else False

    @field_validator("url")
    @classmethod
    def _site(cls, text: str) -> str:
        """Takes the address of a page too, as it is copied from a browser."""
        url = split_url(text)
        if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
            raise ValueError("must be an address such as https://example.atlassian.net")
        path = "" if url.hostname.endswith(_CLOUD_SITES) else _PAGE_OR_API.sub("", url.path)
        return f"{url.scheme}://{url.netloc.lower()}{path.rstrip('/')}"

    @model_validator(mode="after")
    def _cloud_has_an_email(self) -> Self:
        if self.is_cloud and not self.email:
            raise ValueError("Jira Cloud needs `email` (or JIRA_EMAIL) beside `api_token`")
        return self
