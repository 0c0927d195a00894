"""The base of every connector's settings."""

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    """A section of the config. Validation, the schema and the reference come from its fields."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)


Duration = float
ByteSize = int


class SourceSettings(Settings):
    type: str
    freq: Duration = Field(60, description="Time between polls.")


class SinkSettings(Settings):
    type: str
    match: tuple[str, ...] = Field(("*",), description="Event types that this sink receives.")
