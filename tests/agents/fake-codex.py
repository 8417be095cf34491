#!/usr/bin/env python3
"""An app-server for the faults that Codex cannot be made to produce.

Each turn plays the method of `Turn` that its prompt names. FAKE_AGENT is the user agent,
FAKE_START a fault before the handshake, and FAKE_PIDS a file that gets the id of each process.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from typing import Any

Json = dict[str, Any]
writing = threading.Lock()
answers: "queue.Queue[Json]" = queue.Queue()
interrupted = threading.Event()
steering_taken = threading.Event()


def write(data: bytes) -> None:
    with writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def encode(message: Json) -> bytes:
    return json.dumps(message, ensure_ascii=False).encode() + b"\n"


def note(pid: int) -> None:
    with open(os.environ["FAKE_PIDS"], "a") as pids:
        print(pid, file=pids)


def leave_child() -> None:
    """The child has a session of its own, and keeps standard output open."""
    note(subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, start_new_session=True).pid)


def item(kind: str) -> Json:
    """An item with the fields that a command must have."""
    return {"type": kind, "id": kind, "command": "x", "cwd": "/", "status": "completed"}


class Turn:
    def __init__(self, request: Json) -> None:
        self.request_id: int = request["id"]
        self.thread: str = request["params"]["threadId"]
        self.id: str = uuid.uuid4().hex

    def frame(self, method: str, **params: Any) -> Json:
        return {"method": method, "params": {"threadId": self.thread, "turnId": self.id, **params}}

    def tell(self, method: str, **params: Any) -> None:
        write(encode(self.frame(method, **params)))

    def ask(self, method: str, **params: Any) -> Json:
        # Its ids overlap the client's.
        write(encode({"id": self.request_id, **self.frame(method, **params)}))
        return answers.get()

    def accept(self) -> None:
        write(encode({"id": self.request_id, "result": {"turn": {"id": self.id}}}))

    def end(self, text: str) -> None:
        self.tell("item/completed", item={"type": "agentMessage", "id": "m", "text": text})
        self.tell("turn/completed", turn={"id": self.id, "status": "completed"})

    def fine(self) -> None:
        self.accept()
        self.end("Fine.")

    def stall(self) -> None:
        self.accept()
        self.tell("item/started", item={"type": "reasoning", "id": "r"})

    def outlast(self) -> None:
        """Works until another turn has been interrupted."""
        self.accept()
        self.tell("item/started", item=item("commandExecution"))
        interrupted.wait()
        self.end("Still here.")

    def slow(self) -> None:
        self.accept()
        for kind in ("commandExecution", "contextCompaction"):
            self.tell("item/started", item=item(kind))
            time.sleep(4)
            self.tell("item/completed", item=item(kind))
        question = {"id": "q", "header": "Q", "question": "Well?"}
        self.end(json.dumps(self.ask("item/tool/requestUserInput", questions=[question])["result"]))

    def steered(self) -> None:
        self.accept()
        self.tell("turn/started")
        steering_taken.wait()
        self.end("Steered.")

    def renamed_field(self) -> None:
        self.accept()
        self.tell("item/agentMessage/delta", itemId="m", piece="Lost")
        self.end("")

    def renamed_item_field(self) -> None:
        self.accept()
        self.tell("item/completed", item={"type": "agentMessage", "id": "m", "body": "Lost"})
        self.end("")

    def renamed_thread(self) -> None:
        self.accept()
        write(encode({"method": "turn/completed", "params": {"conversationId": self.thread}}))

    def die(self) -> None:
        self.accept()
        leave_child()
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(7)

    def garbage(self) -> None:
        self.accept()
        leave_child()
        write(b"<html>\n")

    def awkward(self) -> None:
        self.accept()
        print("e" * 2**20, file=sys.stderr, flush=True)
        text = "\u20ac\u2028" + "x" * 2**21
        line = encode(self.frame("item/agentMessage/delta", itemId="m", delta=text))
        middle = line.index("\u20ac".encode()) + 1
        write(line[:middle])
        time.sleep(0.1)
        write(line[middle:])
        self.end(text)

    def disorder(self) -> None:
        self.tell("item/agentMessage/delta", itemId="m", delta="Early, ")
        self.tell("item/agentMessage/delta", itemId="o", delta="LATE", turnId="earlier")
        self.tell("item/agentMessage/delta", itemId="o", delta="OTHER", threadId="another")
        self.tell("turn/completed", turnId="earlier", turn={"id": "earlier", "status": "failed"})
        self.tell("item/agentMessage/delta", itemId="m", delta="in order")
        self.accept()
        self.tell("future/news")
        self.tell("item/completed", item={"type": "futureItem"})
        self.tell("item/agentMessage/delta", itemId="m", delta="", futureField=[1])
        self.end(f"Early, in order, {self.ask('future/request')['error']['code']}")


def model_page(cursor: str | None) -> Json:
    usual = {"isDefault": False, "defaultReasoningEffort": "low", "supportedReasoningEfforts": []}
    names = ["last"] if cursor else ["first", "hidden"]
    models = [{"model": name, "hidden": name == "hidden", **usual} for name in names]
    return {"data": models, "nextCursor": None if cursor else "more"}


def main() -> None:
    note(os.getpid())
    if os.environ.get("FAKE_START") == "exit":
        sys.exit("bad config.toml")
    leave_child()
    write(b"Welcome!\n")
    for line in sys.stdin.buffer:
        message: Json = json.loads(line)
        method = message.get("method")
        if method is None:
            answers.put(message)
        elif method == "turn/start":
            play = getattr(Turn(message), message["params"]["input"][0]["text"])
            threading.Thread(target=play, daemon=True).start()
        elif method == "turn/steer":
            # The text names a file. The answer waits until the test has removed that file.
            path = message["params"]["input"][0]["text"]
            open(path, "w").close()
            while os.path.exists(path):
                time.sleep(0.01)
            write(encode({"id": message["id"], "result": {}}))
            steering_taken.set()
        elif method == "model/list":
            page = model_page(message["params"].get("cursor"))
            write(encode({"id": message["id"], "result": page}))
        elif "id" in message and os.environ.get("FAKE_START") != "silence":
            if method == "turn/interrupt":
                interrupted.set()
            agent = os.environ.get("FAKE_AGENT", "tackroom/0.177.4")
            result = {"userAgent": agent, "thread": {"id": uuid.uuid4().hex}, "exitCode": 0}
            result |= {"codexHome": os.path.expanduser("~/.codex"), "config": {}}
            write(encode({"id": message["id"], "result": result}))


main()
