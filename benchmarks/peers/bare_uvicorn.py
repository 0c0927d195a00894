"""Reads each request and answers 200, on the same server as Postbell. Checks and stores nothing."""

import sys

import uvicorn


async def app(_scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    headers = [(b"content-type", b"application/json"), (b"content-length", b"2")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"{}"})


uvicorn.run(app, port=int(sys.argv[1]), http="h11", lifespan="off", access_log=False)
