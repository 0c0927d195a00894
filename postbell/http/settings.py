"""The keys of a source that calls a service over HTTP."""

import re

from pydantic import field_validator

from postbell.settings import ConfigFile, Duration, Settings, SourceSettings, setting, split_url


class ServiceSettings(Settings):
    base_url: str | None = setting(
        None, "Scheme and host to use in place of the vendor's, as for a gateway or a test."
    )
    ca_file: ConfigFile | None = setting(None, "PEM file of a private CA to trust.")

    @field_validator("base_url")
    @classmethod
    def _scheme_and_host(cls, text: str | None) -> str | None:
        if text is None:
            return None
        url = split_url(text)
        if not re.fullmatch(r"https?://[^/?#@]+/?", text, re.I) or not url.hostname:
            raise ValueError("give only a scheme and host, such as https://login.example.org")
        return f"{url.scheme}://{url.netloc}"


class HttpSourceSettings(ServiceSettings, SourceSettings):
    timeout: Duration = setting("2m", "Deadline for one whole request.")
