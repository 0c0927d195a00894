"""The `push` key of a Gmail source."""

import re
from typing import Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, ValidationInfo, field_validator, model_validator

from postbell.oauth.settings import GoogleSettings
from postbell.settings import Settings, Text, TextList, setting, split_url


class Push(Settings):
    topic: str = Field(description="The Pub/Sub topic, as `projects/PROJECT/topics/NAME`.")
    subscription: str | None = setting(
        None,
        "Its subscription: a name, or `projects/PROJECT/subscriptions/NAME`. Postbell pulls from "
        "it, unless there is an `endpoint`. Leave it out where another source receives for all.",
    )
    endpoint: str | None = setting(None, "The public URL that a push subscription posts to.")
    service_account: Text | None = setting(
        None, "The address of the service account in whose name Google signs those posts."
    )
    audience: Text | None = setting(None, "The audience of their tokens. Absent: `endpoint`.")
    path: str | None = setting(
        None, "Where Postbell's server takes them, if a proxy changes the path of `endpoint`."
    )
    label_ids: TextList = setting((), "Notify only of changes to mail with one of these labels.")
    exclude_label_ids: TextList = setting((), "Notify of all changes but those with these labels.")

    @property
    def project(self) -> str:
        return self.topic.split("/")[1]

    @property
    def pulled_subscription(self) -> str | None:
        return None if self.endpoint else self.subscription

    @property
    def served_path(self) -> str:
        return self.path or unquote(urlsplit(self.endpoint or "").path)

    @field_validator("topic")
    @classmethod
    def _topic_name(cls, topic: str) -> str:
        return _full_name(topic, "topics")

    @field_validator("subscription")
    @classmethod
    def _subscription_name(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None or "topic" not in info.data:
            return name
        if "/" not in name:
            name = f"projects/{info.data['topic'].split('/')[1]}/subscriptions/{name}"
        return _full_name(name, "subscriptions")

    @field_validator("endpoint")
    @classmethod
    def _public_url(cls, text: str | None) -> str | None:
        if text is not None:
            url = split_url(text)
            if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
                raise ValueError("must be a URL such as https://bell.example.org/gmail/push")
        return text

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if self.label_ids and self.exclude_label_ids:
            raise ValueError("Gmail takes `label_ids` or `exclude_label_ids`, not both")
        if not self.endpoint:
            if self.service_account or self.audience or self.path:
                raise ValueError("`service_account`, `audience` and `path` need an `endpoint`")
        elif "@" not in (self.service_account or ""):
            raise ValueError(
                "`endpoint` needs `service_account`, the address of the account that signs pushes"
            )
        elif not re.fullmatch(r"/[^{}]+", self.served_path):
            raise ValueError("`endpoint` or `path` must give a path, such as /gmail/push")
        return self


def _full_name(name: str, kind: str) -> str:
    if not re.fullmatch(rf"projects/[a-z0-9][a-z0-9.:-]*/{kind}/[A-Za-z][\w.~+%-]*", name, re.A):
        raise ValueError(f"must be like projects/my-project/{kind}/postbell")
    return name


class PushSettings(GoogleSettings):
    """A mix-in: `class GmailSettings(PushSettings, GoogleSourceSettings)`.

    The source's `access` must ask for `push_scopes` beside its own.
    """

    push: Push | None = setting(None, "Have Gmail announce changes through Pub/Sub.")

    @property
    def push_scopes(self) -> tuple[str, ...]:
        """Without their prefix. A service account calls Pub/Sub as itself, not as the user."""
        user_calls = self.push and self.push.subscription and not self.service_account_file
        return ("pubsub",) if user_calls else ()
