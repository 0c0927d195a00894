"""Fetch and POST the mail that Gmail announces. Stores, verifies and signs nothing."""

import json
from base64 import b64decode
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

JOB = json.loads(Path("job.json").read_text())
GMAIL = f"{JOB['base_url']}/gmail/v1/users/me"

connection_to = cache(HTTPConnection)
cursors = {}


def call(url, user=None, body=None):
    address = urlsplit(url)
    connection = connection_to(address.netloc)
    connection.request(
        "GET" if body is None else "POST",
        url.partition(address.netloc)[2],
        None if body is None else json.dumps(body).encode(),
        {"Authorization": f"Bearer {JOB['tokens'][user]}"} if user else {},
    )
    return json.loads(connection.getresponse().read() or "{}")


def forward(notification):
    user = json.loads(b64decode(notification["data"]))["emailAddress"]
    reply = call(f"{GMAIL}/history?startHistoryId={cursors[user]}", user)
    for record in reply.get("history", []):
        for added in record.get("messagesAdded", []):
            path = f"messages/{added['message']['id']}?format=metadata"
            call(JOB["url"], body={"data": call(f"{GMAIL}/{path}", user)})
    cursors[user] = reply["historyId"]


def pull():
    subscription, user = f"{JOB['base_url']}/v1/{JOB['subscription']}", JOB["puller"]
    while True:
        reply = call(f"{subscription}:pull", user, {"maxMessages": 500})
        if received := reply.get("receivedMessages"):
            for each in received:
                forward(each["message"])
            call(f"{subscription}:acknowledge", user, {"ackIds": [it["ackId"] for it in received]})


class Pushed(BaseHTTPRequestHandler):
    def do_POST(self):
        forward(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["message"])
        self.send_response_only(204)
        self.end_headers()


if __name__ == "__main__":
    for user in JOB["tokens"]:
        cursors[user] = call(f"{GMAIL}/watch", user, {"topicName": JOB["topic"]})["historyId"]
    if JOB["port"]:
        HTTPServer(("127.0.0.1", JOB["port"]), Pushed).serve_forever()
    else:
        pull()
