"""The keys of the webhook source."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from postbell.http.standard_webhooks import SigningSecrets
from postbell.settings import Duration, SourceSettings, Text, TextList, Token, setting

HEADER_PREFIX = "header:"


def _url_path(path: str) -> str:
    if re.search(r"[?#%\s]|//", path):
        raise ValueError("must be a path such as /hooks/shop, with no host, query, % or space")
    return "/" + path.removeprefix("/")


class WebhookSourceSettings(SourceSettings):
    """Takes the events that other services POST to the HTTP server."""

    path: Annotated[Text, AfterValidator(_url_path)] | None = setting(
        None, "Where on the HTTP server. Absent: `/hooks/` and the source's name."
    )
    token: Token | None = setting(
        None, "Admits a request that has it as bearer token or as basic authentication's password."
    )
    secret: SigningSecrets | None = setting(
        None,
        "Admits a request signed as Standard Webhooks `v1`: `whsec_` followed by base64, "
        "or a list of such secrets.",
    )
    format: Literal["auto", "json"] = setting(
        "auto",
        "`auto` unpacks Postbell's own envelope; `json` makes every body one event's `data`.",
    )
    id_from: Text | None = setting(
        None,
        "Where a request has its id: a path in the body such as `event.id`, or `header:NAME`. "
        "Absent: the header `webhook-id` or `Idempotency-Key`.",
    )
    type_from: TextList = setting(
        ["type", "event_type"],
        "Where it has its type, written like `id_from`. The first that is present counts.",
    )
    entity_from: Text | None = setting(
        None, "Where it names the object concerned, written like `id_from`."
    )
    freq: Duration = setting("1h", "Has no effect on events, which are stored as they arrive.")

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if not self.token and not self.secret:
            raise ValueError(
                "needs a `token` or a `secret`, or anyone could send events; "
                "`openssl rand -hex 32` makes a token"
            )
        return self
