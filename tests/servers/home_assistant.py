"""A stand-in for Home Assistant's WebSocket API, with a recorder that can lag or be absent."""

import json
import logging
import socket
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from postbell.testing.stand_in import Faulty, Reply, Request

_QUIET = logging.Logger("home_assistant_stand_in", logging.CRITICAL)
_VERSION = {"ha_version": "2026.12.4"}


class Refused(Exception):
    """Its argument is the error's code."""


class HomeAssistant(Faulty):
    """Its user is no administrator. The upgrade, the login and each command are a `Request`.

    A fault with an HTTP status refuses the upgrade; later it is an error result or a shutdown.
    """

    def __init__(self, tls=None):
        super().__init__()
        self.token = "eyJ-long-lived-token-of-the-test"
        self.accepts_token = True
        self.has_history = True
        self.records_at_once = True
        self.unrecorded = set()
        self.run_state = "RUNNING"
        self.clock_offset = timedelta()
        self.states = {}
        self.subscribers = {}
        self.subscriptions = 0
        self._rows, self._uncommitted = [], []
        self._clients = set()
        self._lock = threading.RLock()
        self._tls = tls

    def __enter__(self):
        self._server = serve(
            self._serve, "127.0.0.1", 0, process_request=self._upgrade, logger=_QUIET, ssl=self._tls
        )
        port = self._server.socket.getsockname()[1]
        self.url = f"{'wss' if self._tls else 'ws'}://127.0.0.1:{port}/api/websocket"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.disconnect()
        self._server.shutdown()
        assert not self.faults, self.faults[0]

    def settings(self, *entity_ids, **keys):
        account = {"type": "home_assistant", "url": self.url, "access_token": self.token}
        return account | {"entity_ids": list(entity_ids)} | keys

    def set(self, entity_id, value, *, push=True, **attributes):
        """None removes the entity. Returns the time of the update."""
        with self._lock:
            old, now = self.states.pop(entity_id, None), self._now()
            new = None
            if value is not None:
                changed = old["last_changed"] if old and old["state"] == value else now
                new = {"entity_id": entity_id, "state": value, "attributes": attributes}
                new |= {"last_changed": changed, "last_reported": now, "last_updated": now}
                self.states[entity_id] = new
            self._record(entity_id, new or {"state": None, "last_updated": now})
            data = {"entity_id": entity_id, "old_state": old, "new_state": new}
            event = {"event_type": "state_changed", "data": data, "time_fired": now}
            for client, number in list(self.subscribers.items()) if push else ():
                with suppress(ConnectionClosed):
                    client.send(json.dumps({"id": number, "type": "event", "event": event}))
            return now

    def commit_history(self):
        with self._lock:
            self._rows += self._uncommitted
            self._uncommitted = []

    def disconnect(self):
        with self._lock:
            self.subscribers.clear()
            for client in list(self._clients):
                _cut(client)

    def count(self, command):
        return sum(request.path == command for request in self.requests)

    def _now(self):
        return (datetime.now(UTC) + self.clock_offset).isoformat()

    def _record(self, entity_id, state):
        updated = datetime.fromisoformat(state["last_updated"]).timestamp()
        row = {"s": state["state"], "a": state.get("attributes", {}), "lu": updated}
        if state.get("last_changed", state["last_updated"]) != state["last_updated"]:
            row["lc"] = datetime.fromisoformat(state["last_changed"]).timestamp()
        if entity_id not in self.unrecorded:
            self._uncommitted.append((entity_id, row))
        if self.records_at_once:
            self.commit_history()

    def _upgrade(self, client, request):
        status = 101 if request.path == "/api/websocket" else 404
        reply = self.answer(Request("GET", request.path), lambda: Reply(b"", status))
        if reply is None:
            _cut(client)
        elif reply.status != 101:
            response = client.respond(reply.status, "")
            response.headers.update(reply.headers)
            return response
        return None

    def _serve(self, client):
        self._clients.add(client)
        with suppress(ConnectionClosed):
            client.send(json.dumps({"type": "auth_required", **_VERSION}))
            self._converse(client)
        self._clients.discard(client)
        self.subscribers.pop(client, None)

    def _converse(self, client):
        last_id = None
        for text in client:
            assert isinstance(text, str), "The core takes text frames only."
            message = json.loads(text)
            if last_id is None:
                right_reply = partial(self._log_in, message)
            else:
                right_reply = partial(self._result, client, message, last_id)
            reply = self.answer(Request("WS", message["type"], body=text.encode()), right_reply)
            if reply is None:
                return _cut(client)
            body = reply.body
            if reply.status != 200:
                if last_id is None:
                    return None
                body = _refusal(message, "unknown_error")
            client.send(body.decode() if isinstance(body, bytes) else json.dumps(body))
            if last_id is None and body != {"type": "auth_ok", **_VERSION}:
                return None
            last_id = message.get("id", 0)
        return None

    def _log_in(self, message):
        if self.accepts_token and message == {"type": "auth", "access_token": self.token}:
            return Reply({"type": "auth_ok", **_VERSION})
        return Reply({"type": "auth_invalid", "message": "Invalid access token or password"})

    def _result(self, client, message, last_id):
        try:
            if message["id"] <= last_id:
                raise Refused("id_reuse")
            with self._lock:
                result = self._run(client, **message)
        except Refused as refused:
            return Reply(_refusal(message, refused.args[0]))
        return Reply({"id": message["id"], "type": "result", "success": True, "result": result})

    def _run(self, client, id, type, **arguments):
        match type:
            case "get_states":
                return list(self.states.values())
            case "get_config":
                return {"state": self.run_state, "version": _VERSION["ha_version"]}
            case "subscribe_events":
                assert arguments == {"event_type": "state_changed"}
                self.subscribers[client] = id
                self.subscriptions += 1
                return None
            case "subscribe_trigger":
                raise Refused("unauthorized")
            case "history/history_during_period" if self.has_history:
                return self._history(**arguments)
        raise Refused("unknown_command")

    def _history(self, entity_ids, start_time, end_time="9999-01-01T00:00:00+00:00", **flags):
        assert flags == {"significant_changes_only": False, "include_start_time_state": False}
        start, end = (datetime.fromisoformat(it).timestamp() for it in (start_time, end_time))
        found = {}
        for entity_id, row in sorted(self._rows, key=lambda it: it[1]["lu"]):
            if entity_id in entity_ids and start < row["lu"] < end:
                found.setdefault(entity_id, []).append(row)
        return found


def _refusal(message, code):
    error = {"code": code, "message": code.replace("_", " ").capitalize()}
    return {"id": message["id"], "type": "result", "success": False, "error": error}


def _cut(client):
    with suppress(OSError):
        client.socket.shutdown(socket.SHUT_RDWR)
