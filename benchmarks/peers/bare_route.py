"""The least that an HTTP API on uvicorn can do."""

import json
from pathlib import Path

import uvicorn


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"{}"})


if __name__ == "__main__":
    port = json.loads(Path("job.json").read_text())["port"]
    uvicorn.run(app, port=port, lifespan="off", access_log=False)
