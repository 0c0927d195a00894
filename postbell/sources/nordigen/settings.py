"""The keys of a `nordigen` source."""

from typing import ClassVar, Self

from pydantic import Field, field_validator, model_validator

from postbell.http.settings import HttpSourceSettings
from postbell.settings import Duration, Text, Token, setting
from postbell.sources.money import Days

CALLS_PER_DAY = 4
DAY_SECONDS = 86400


class Login(HttpSourceSettings):
    """What any call to GoCardless needs, also before an account is connected."""

    variables: ClassVar[dict[str, str]] = {
        "secret_id": "NORDIGEN_SECRET_ID",
        "secret_key": "NORDIGEN_SECRET_KEY",
        "refresh_token": "NORDIGEN_REFRESH_TOKEN",
    }

    secret_id: Token | None = setting(None, "Id of the user secret. Absent: `NORDIGEN_SECRET_ID`.")
    secret_key: Token | None = setting(None, "Its key. Absent: `NORDIGEN_SECRET_KEY`.")
    refresh_token: Token | None = setting(
        None, "Lasts 30 days, and is not needed with the secret. Absent: `NORDIGEN_REFRESH_TOKEN`."
    )

    @field_validator(*variables, mode="before")
    @classmethod
    def _empty_is_absent(cls, value: object) -> object:
        return value or None

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if not (self.refresh_token or (self.secret_id and self.secret_key)):
            raise ValueError("needs `secret_id` and `secret_key`; run `postbell nordigen auth`")
        return self


class NordigenSettings(Login):
    account_id: Text = Field(description="The account's id, from `postbell nordigen connect`.")
    label: str | None = setting(None, "Added to each transaction as `account_label`.")
    freq: Duration = setting("6h", "Time between polls. Less than 6h counts as 6h.")
    initial_history_days: Days = setting(90, "Days of history that the first poll emits.")
    consent_warning: Duration = setting("14d", "How long before the consent ends to warn of it.")

    @field_validator("freq")
    @classmethod
    def _within_the_quota(cls, seconds: float) -> float:
        return max(seconds, DAY_SECONDS / CALLS_PER_DAY)

    @property
    def needs_vault(self) -> bool:
        return True
