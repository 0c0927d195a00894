"""Requests to nodes to read their config file again, and their answers."""

import secrets
from collections.abc import Collection

import msgspec

from postbell.store import keys
from postbell.store.client import Store

PATIENCE_SECONDS = 60
"""A request that no node took in this time is dropped, so that none is applied by surprise."""


class Outcome(msgspec.Struct):
    applied: bool
    text: str


def request(store: Store, nodes: Collection[str]) -> str:
    """Returns the ticket for `outcomes`."""
    ticket = secrets.token_hex(8)
    with store.redis.pipeline() as writes:
        for node in nodes:
            writes.sadd(keys.RELOADS + node, ticket).expire(keys.RELOADS + node, PATIENCE_SECONDS)
        writes.execute()
    return ticket


def take_requests(store: Store, node: str) -> list[str]:
    return [ticket.decode() for ticket in store.redis.spop(keys.RELOADS + node, 100)]


def answer(store: Store, node: str, ticket: str, outcome: Outcome) -> None:
    key = keys.RELOAD_OUTCOMES + ticket
    with store.redis.pipeline() as writes:
        writes.hset(key, node, msgspec.json.encode(outcome)).expire(key, PATIENCE_SECONDS).execute()


def outcomes(store: Store, ticket: str) -> dict[str, Outcome]:
    found = store.redis.hgetall(keys.RELOAD_OUTCOMES + ticket)
    return {node.decode(): msgspec.json.decode(it, type=Outcome) for node, it in found.items()}
