"""The keys that give a source access to a Google or Microsoft account."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import SecretStr, field_validator, model_validator

from postbell.http.settings import ServiceSettings
from postbell.settings import ConfigFile, ConfigPath, Settings, Text, setting

Vendor = Literal["google", "microsoft"]


@dataclass(frozen=True)
class Access:
    """What a source needs tokens for."""

    vendor: Vendor
    user: str | None
    scopes: tuple[str, ...]


class OAuthSettings(ServiceSettings):
    @property
    def access(self) -> Access | None:
        """None if this source logs in without OAuth."""
        raise NotImplementedError

    def _given_of(self, vendor: type[Settings]) -> list[str]:
        """The keys in the config that only this vendor has."""
        own = vendor.model_fields.keys() - OAuthSettings.model_fields
        return sorted(key for key in own & self.model_fields_set if getattr(self, key))


class GoogleSettings(OAuthSettings):
    token_file: ConfigPath | None = setting(
        None, "Google: an authorized-user JSON file to use in place of `postbell auth google`."
    )
    service_account_file: ConfigFile | None = setting(
        None, "Google: the JSON key of a service account with domain-wide delegation."
    )

    @property
    def google_keys(self) -> list[str]:
        return self._given_of(GoogleSettings)

    @model_validator(mode="after")
    def _one_google_file(self) -> Self:
        if self.token_file and self.service_account_file:
            raise ValueError("give `token_file` or `service_account_file`, not both")
        return self


class MicrosoftSettings(OAuthSettings):
    client_id: Text | None = setting(None, "Microsoft: the application (client) ID of your app.")
    tenant: str = setting("common", "Microsoft: the directory (tenant) ID, or its domain.")
    sign_in_as: Text | None = setting(
        None, "Microsoft: the user who signs in, where the mailbox is a shared one."
    )
    client_secret: SecretStr | None = setting(
        None, "Microsoft: the value of the app's secret, for access without a user."
    )
    certificate_file: ConfigFile | None = setting(
        None, "Microsoft: the app's certificate and key (PEM or PFX), for access without a user."
    )
    certificate_password: SecretStr | None = setting(None, "The password of `certificate_file`.")

    @property
    def microsoft_keys(self) -> list[str]:
        return self._given_of(MicrosoftSettings)

    @property
    def login_url(self) -> str:
        return self.base_url or "https://login.microsoftonline.com"

    @property
    def is_app_only(self) -> bool:
        return self.client_secret is not None or self.certificate_file is not None

    @field_validator("tenant")
    @classmethod
    def _id_or_domain(cls, tenant: str) -> str:
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", tenant := tenant.strip().lower()):
            raise ValueError("must be the tenant's ID, or a domain such as example.org")
        return tenant

    @field_validator("client_secret")
    @classmethod
    def _not_empty(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is not None and not secret.get_secret_value().strip():
            raise ValueError("must not be empty")
        return secret

    @model_validator(mode="after")
    def _one_microsoft_login(self) -> Self:
        if not self.access or self.access.vendor != "microsoft":
            return self
        if not self.client_id:
            raise ValueError(
                "Microsoft needs OAuth: add `client_id`, the ID of an app that you register at "
                "entra.microsoft.com"
            )
        if self.client_secret and self.certificate_file:
            raise ValueError("give `client_secret` or `certificate_file`, not both")
        if self.is_app_only and self.sign_in_as:
            raise ValueError("nobody signs in to an app with its own secret; remove `sign_in_as`")
        if self.is_app_only and self.tenant in ("common", "organizations", "consumers"):
            raise ValueError("access without a user needs `tenant`, your directory's ID or domain")
        return self


def access_of(settings: Settings) -> Access | None:
    return settings.access if isinstance(settings, OAuthSettings) else None
