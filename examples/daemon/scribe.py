"""Scribe, a small daemon that stands in for an agent. It calls no model.

Usage: python3 scribe.py FOLDER

It reads requests from standard input and answers on standard output, one JSON object to a line.
It serves many conversations ("threads") at once, and keeps each in a file in FOLDER.
README.md describes the protocol.
"""

import json
import queue
import re
import sys
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

VERSION = "1.0.0"
# The pause after each word, which gives the user time to steer or cancel.
WORD_SECONDS = 0.03

Json = dict[str, Any]


def notes(messages: list[Json]) -> str:
    """The start of everything that the user has said."""
    return "; ".join(it["text"][:200] for it in messages if it["role"] == "user")


def compose(prompt: str, earlier: list[Json]) -> Iterator[str]:
    """The words of a reply. A real agent would ask its model here."""
    # A hook may have put context before the user's words.
    last_line = prompt.rstrip().rpartition("\n")[2]
    if count := re.fullmatch(r"count ([0-9]{1,9})", last_line):
        return (str(number + 1) for number in range(int(count[1])))
    reply = f"You said: {notes(earlier)}" if last_line == "recall" else f"Noted: {last_line[:200]}"
    return iter(reply.split())


class Scribe:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = threading.Lock()
        # For each running request, the steering texts that wait for it. None cancels it.
        self.inboxes: dict[int, queue.Queue[str | None]] = {}
        # The request that last used each thread, while it runs.
        self.users: dict[str, threading.Thread] = {}

    def serve(self) -> None:
        """Takes requests until the input ends, which it does when the plugin is gone."""
        for line in sys.stdin.buffer:
            request = json.loads(line)
            if request["type"] not in ("steer", "cancel"):
                self.start(request)
            elif inbox := self.inboxes.get(request["id"]):
                inbox.put(request["text"] if request["type"] == "steer" else None)

    def start(self, request: Json) -> None:
        """Runs a request beside the others, but after any earlier one for the same thread."""
        self.inboxes[request["id"]] = queue.Queue()
        self.users = {thread: it for thread, it in self.users.items() if it.is_alive()}
        thread = request.get("thread")
        earlier = self.users.get(thread) if thread else None
        worker = threading.Thread(target=self.answer, args=(request, earlier), daemon=True)
        if thread:
            self.users[thread] = worker
        worker.start()

    def answer(self, request: Json, earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join()
        try:
            self.send(request, type="done", **self.handle(request))
        except (OSError, ValueError, KeyError) as error:
            self.send(request, type="error", message=f"{type(error).__name__}: {error}")
        finally:
            del self.inboxes[request["id"]]

    def handle(self, request: Json) -> Json:
        match request["type"]:
            case "version":
                return {"version": VERSION}
            case "open":
                if request["thread"] and self.file(request["thread"]).exists():
                    return {"thread": request["thread"], "resumed": True}
                return {"thread": uuid.uuid4().hex, "resumed": False}
            case "turn":
                self.save(request, self.turn(request))
                return {}
            case "compact":
                summary = notes(self.load(request))[-1000:]
                self.save(request, [{"role": "user", "text": summary}])
                return {"summary": summary}
            case "delete":
                self.file(request["thread"]).unlink(missing_ok=True)
                return {}
            case unknown:
                raise ValueError(f"there is no request {unknown!r}")

    def turn(self, request: Json) -> list[Json]:
        """Streams a reply, and starts another after each steering text. Returns the thread."""
        messages = self.load(request)
        prompt: str | None = request["prompt"]
        while prompt is not None:
            words = compose(prompt, messages)
            reply = {"role": "assistant", "text": ""}
            messages += [{"role": "user", "text": prompt}, reply]
            prompt = self.stream(request, words, reply)
        return messages

    def stream(self, request: Json, words: Iterator[str], reply: Json) -> str | None:
        """Sends words until the user interrupts. Returns the steering text that did, if any."""
        for word in words:
            piece = f" {word}" if reply["text"] else word
            reply["text"] += piece
            self.send(request, type="text", text=piece)
            try:
                steering = self.inboxes[request["id"]].get(timeout=WORD_SECONDS)
            except queue.Empty:
                continue
            if steering is not None:
                self.send(request, type="steered")
            return steering
        return None

    def file(self, thread: str) -> Path:
        if not re.fullmatch(r"[\w-]+", thread):
            raise ValueError(f"{thread!r} is not the id of a thread")
        return self.folder / f"{thread}.json"

    def load(self, request: Json) -> list[Json]:
        """The request's thread, followed by the messages that it has missed."""
        file = self.file(request["thread"])
        messages: list[Json] = json.loads(file.read_bytes()) if file.exists() else []
        return [*messages, *request["unseen"]]

    def save(self, request: Json, messages: list[Json]) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.file(request["thread"]).write_text(json.dumps(messages))

    def send(self, request: Json, **message: object) -> None:
        with self.output:
            print(json.dumps({"id": request["id"], **message}), flush=True)


if __name__ == "__main__":
    Scribe(Path(sys.argv[1])).serve()
