"""The config's JSON Schema, built from the settings classes."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from postbell.config.model import NodeSettings
from postbell.connectors import Catalog
from postbell.errors import ConfigError
from postbell.settings import Settings

Types = Mapping[str, type[Settings]]
"""Each `type` with its settings."""


class _WithAliases(GenerateJsonSchema):
    def model_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().model_schema(schema)
        if not issubclass(schema["cls"], Settings):
            return result
        result.pop("title", None)
        keys = result["properties"]
        for alias, key in schema["cls"].aliases.items():
            keys[alias] = keys[key] | {"aliasOf": key}
        implied = {"type", "host"} if "provider" in keys else {"type"}
        result["required"] = [key for key in result.get("required", []) if key not in implied]
        return result

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def usable_types(catalog: Catalog[Any], warn: Callable[[str], None]) -> Types:
    """Built-in types and those of plug-ins. `warn` is told of each that is left out."""
    found = {}
    for name in catalog.names():
        try:
            model = catalog.settings_class(name)
            model.model_json_schema(schema_generator=_WithAliases)
        except ConfigError as error:
            warn(f"`{name}`: {error}")
        except PydanticUserError as error:
            warn(f"`{name}`: its settings have no JSON Schema. {error.message}")
        else:
            found[name] = model
    return found


class Schemas:
    def __init__(self, sources: Types, sinks: Types) -> None:
        self._sources, self._sinks = sources, sinks
        models: list[type[Settings]] = [NodeSettings, *sources.values(), *sinks.values()]
        references, schema = models_json_schema(
            [(model, "validation") for model in models], schema_generator=_WithAliases
        )
        # Not simply the class's name: a plug-in may use one of ours.
        self._references = {model: reference for (model, _), reference in references.items()}
        self.definitions: dict[str, Any] = schema["$defs"]

    def name_of(self, model: type[Settings]) -> str:
        """Its key in `definitions`."""
        return str(self._references[model]["$ref"]).rpartition("/")[2]

    def document(self) -> str:
        definitions = _as_typed(self.definitions)
        root = definitions.pop(self.name_of(NodeSettings))
        root["properties"] |= {
            "$schema": {"type": "string"},
            "sources": self._connectors(self._sources),
            "sinks": self._connectors(self._sinks),
            "sink": {"$ref": "#/properties/sinks"},
        }
        document = {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": "Postbell config",
            **root,
            "description": "Generated from the settings classes; `postbell schema` prints it.",
            "patternProperties": {"^x-": {}},
            "$defs": definitions,
        }
        return json.dumps(document, indent=2) + "\n"

    def _connectors(self, types: Types) -> JsonSchemaValue:
        references = {name: self._references[model] for name, model in types.items()}
        has_type = {"type": "object", "required": ["type"]}
        by_type = has_type | {
            "properties": {"type": {"enum": list(references)}},
            "allOf": [
                {"if": {"properties": {"type": {"const": name}}}, "then": reference}
                for name, reference in references.items()
            ],
        }
        return {
            "type": ["object", "null"],
            "properties": {
                name: {"if": has_type, "then": by_type, "else": reference}
                for name, reference in references.items()
            },
            "additionalProperties": by_type,
        }


def _as_typed(schema: Any) -> Any:
    """Widen types to what YAML makes of valid input: ${PORT} is text, the password 007 a number."""
    if isinstance(schema, list):
        return [_as_typed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: _as_typed(value) for key, value in schema.items()}
    if isinstance(schema.get("format"), str):  # Otherwise it is a key named `format`.
        del schema["format"]
    schema.pop("aliasOf", None)
    if isinstance(schema.get("enum"), list):
        schema["anyOf"] = [{"enum": schema.pop("enum")}, {"type": "string", "pattern": r"\$"}]
    match schema.get("type"):
        case "string":
            schema["type"] = ["string", "number", "boolean"]
        case "integer" | "number" | "boolean" | "array" as kind:
            schema["type"] = [kind, "string"]
        case "object":
            schema["type"] = ["object", "null"]
    return schema
