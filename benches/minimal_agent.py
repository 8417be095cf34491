"""The least that an ACP agent can be: it answers every prompt with one word."""

import json
import sys

RESULTS = {
    "initialize": {"protocolVersion": 1},
    "session/new": {"sessionId": "1"},
    "session/prompt": {"stopReason": "end_turn"},
}
CHUNK = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Warm."}}


def send(**frame: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)


for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "session/prompt":
        send(method="session/update", params={"sessionId": "1", "update": CHUNK})
    if "id" in request:
        send(id=request["id"], result=RESULTS.get(request["method"], {}))
