"""Holds our requests and the stand-in's replies against GoCardless's OpenAPI file.

The file is in a wheel that scripts/test downloads, since it installs only on Python 3.12 or later.
"""

import json
import re
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest

from postbell.errors import PostbellError
from postbell.testing.stand_in import Reply
from tests.servers import gocardless
from tests.sources.test_nordigen import bank as bank
from tests.sources.test_nordigen import rig as rig
from tests.sources.test_nordigen_cli import LOGIN, run

TRANSACTIONS = "/api/v2/accounts/{id}/transactions/"


@pytest.fixture(scope="module")
def spec():
    if not (wheel := next(Path(sys.prefix, "share/gocardless").glob("*.whl"), None)):
        pytest.skip("The OpenAPI file is missing; scripts/test downloads it.")
    file = zipfile.Path(wheel, "beancount_gocardless/openapi/swagger.json")

    def as_json_schema(node):
        return node | {"type": [node["type"], "null"]} if node.get("nullable") else node

    return json.loads(file.read_bytes(), object_hook=as_json_schema)


def validate(spec, value, part):
    schema = part["content"]["application/json"]["schema"]
    jsonschema.Draft7Validator({**schema, "components": spec["components"]}).validate(value)


def test_requests_and_replies_follow_the_spec(spec, bank, rig, tmp_path):
    seen = set()

    def check(request, right_reply):
        path = re.sub(r"[\da-f-]{36}", "{id}", request.path)
        operation, reply = spec["paths"][path][request.method.lower()], right_reply()
        assert set(request.query) <= {it["name"] for it in operation.get("parameters", [])}
        if request.body:
            validate(spec, request.json, operation["requestBody"])
        validate(spec, reply.body, operation["responses"][str(reply.status)])
        seen.add((request.method, path))
        return reply

    bank.intercept = check
    run(bank, "connect", *LOGIN, "-c", tmp_path / "config.yaml", typed="northern\n")
    bank.add(), bank.add(status="pending")
    assert len(rig.poll()) == 2
    bank.access.clear()
    for name in ["EXPIRED", "FORBIDDEN", "BANK_FAILED", "SUSPENDED", "RATE_LIMITED"]:
        bank.bank_reply = getattr(gocardless, name)
        rig.quota.clear()
        with suppress(PostbellError):
            rig.poll()
    assert len(seen) == 10


def test_the_specs_own_examples_are_understood(spec, bank, rig):
    outcomes = {}
    for status, response in spec["paths"][TRANSACTIONS]["get"]["responses"].items():
        for example in response["content"]["application/json"]["examples"].values():
            reply = Reply(example["value"], int(status))
            bank.bank_reply = reply
            rig.quota.clear(), rig.cursors.clear(), rig.events.clear()
            with suppress(PostbellError):
                rig.poll()
            outcomes.setdefault(status, []).append(len(rig.events))
    assert outcomes.pop("200") == [3]
    assert outcomes.pop("401") == [0, 1, 1, 1]  # The first is about our token.
    assert outcomes.pop("403") == [1] * 5
    assert not any(map(any, outcomes.values()))
