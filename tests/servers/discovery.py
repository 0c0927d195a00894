"""Checks requests and replies against the discovery documents that Google's client ships."""

import json
import re
from functools import cache

from googleapiclient.discovery_cache import get_static_doc

VERSIONS = {"gmail": "v1", "pubsub": "v1", "calendar": "v3", "drive": "v3"}
_TYPES = {"string": str, "boolean": bool, "integer": int, "number": int | float, "array": list}


class Discovery:
    def __init__(self, name):
        self.document = document = json.loads(get_static_doc(name, VERSIONS[name]))
        self._methods = [
            (
                _pattern(f"/{document['servicePath']}{method.get('flatPath', method['path'])}"),
                method,
            )
            for method in _methods_in(document)
        ]
        # `changes/startPageToken` is a method of its own, not a change with that id.
        self._methods.sort(key=lambda found: found[0].groups)

    def find(self, request):
        """The method that a request calls and the values in its path, or None."""
        for pattern, method in self._methods:
            if method["httpMethod"] == request.method and (
                found := pattern.fullmatch(request.path)
            ):
                return method, found.groups()
        return None

    def check_request(self, method, request):
        known = self.document["parameters"] | method.get("parameters", {})
        for name, values in request.queries.items():
            parameter = known[name]
            assert len(values) == 1 or parameter.get("repeated"), name
            for value in values:
                _check_parameter(name, value, parameter)
        for name, parameter in known.items():
            if parameter.get("required") and parameter["location"] == "query":
                assert name in request.queries, f"{name} is required"
        if request.body:
            self.check(json.loads(request.body), method["request"])

    def check(self, value, schema, where="body"):
        schema = self.document["schemas"][schema["$ref"]] if "$ref" in schema else schema
        if schema["type"] == "object":
            assert isinstance(value, dict), where
            for key, item in value.items():
                inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
                assert inner, f"{where}.{key} is not in the schema"
                self.check(item, inner, f"{where}.{key}")
        elif schema["type"] != "any":
            assert isinstance(value, _TYPES[schema["type"]]), f"{where} is {value!r}"
            assert value in schema.get("enum", [value]), f"{where} is {value!r}"
            if schema.get("format") in ("int64", "uint64"):
                int(value)
            for item in value if schema["type"] == "array" else ():
                self.check(item, schema["items"], f"{where}[]")


@cache
def discovery(name):
    return Discovery(name)


def _methods_in(resource):
    yield from resource.get("methods", {}).values()
    for inner in resource.get("resources", {}).values():
        yield from _methods_in(inner)


def _pattern(path):
    return re.compile("([^/:]+)".join(map(re.escape, re.split(r"\{[^}]*\}", path))))


def _check_parameter(name, value, parameter):
    choices = ["true", "false"] if parameter["type"] == "boolean" else parameter.get("enum")
    assert not choices or value in choices, f"{name} is {value!r}"
    if parameter["type"] == "integer" or parameter.get("format") in ("int64", "uint64"):
        lowest, highest = parameter.get("minimum", "-inf"), parameter.get("maximum", "inf")
        assert float(lowest) <= int(value) <= float(highest), f"{name} is {value}"
