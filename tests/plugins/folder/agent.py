#!/usr/bin/env python3
"""An agent with only the required methods of the Agent Client Protocol, and no dependencies.

It repeats the user's text, unless that is one of the commands in `reply`.
"""

import json
import os
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

VERSION = "one"
FOLDER = Path(__file__).parent


def reply(text: str) -> Iterator[str]:
    match text.split():
        case ["version"]:
            yield VERSION
        case ["variable", name]:
            yield os.environ[name]
        case ["files"]:
            yield " ".join(sorted(os.listdir(FOLDER)))
        case ["hold", signal]:
            yield f"{VERSION} then "
            while not Path(signal).exists():
                time.sleep(0.01)
            yield (FOLDER / "data.txt").read_text()
        case _:
            yield text


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    if "id" not in request:
        continue
    match request["method"]:
        case "initialize":
            send(id=request["id"], result={"protocolVersion": 1})
        case "session/new":
            send(id=request["id"], result={"sessionId": str(uuid.uuid4())})
        case "session/prompt":
            params = request["params"]
            texts = [block["text"] for block in params["prompt"] if block["type"] == "text"]
            for piece in reply(texts[-1] if texts else ""):
                content = {"type": "text", "text": piece}
                update = {"sessionUpdate": "agent_message_chunk", "content": content}
                notice = {"sessionId": params["sessionId"], "update": update}
                send(method="session/update", params=notice)
            send(id=request["id"], result={"stopReason": "end_turn"})
        case _:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
