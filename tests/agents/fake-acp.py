#!/usr/bin/env python3
"""An ACP agent for the faults and the features that the real ones cannot be made to show.

The last block of a prompt is a JSON list of steps, such as `[["say", "Hi"], ["exit", 3]]`. Each
step names a method of `Steps`. Any other prompt is answered with "ok". `$GREETING` and `$SESSION`
hold more fields for the answers to `initialize` and `session/new`.
"""

import fcntl
import json
import os
import subprocess
import sys
import termios
import time
from subprocess import PIPE
from typing import Any

Json = dict[str, Any]


def send(**frame: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)


class Steps:
    def __init__(self, session: Json) -> None:
        self.session = session
        self.answer: Json = {"result": {"stopReason": "end_turn"}}

    def update(self, update: Json) -> None:
        send(method="session/update", params={"sessionId": "s1", "update": update})

    def say(self, text: Any) -> None:
        text = text if isinstance(text, str) else json.dumps(text)
        content = {"type": "text", "text": text}
        self.update({"sessionUpdate": "agent_message_chunk", "content": content})

    def tool(self, title: str, status: str) -> None:
        kind = "tool_call" if status == "pending" else "tool_call_update"
        self.update({"sessionUpdate": kind, "toolCallId": title, "title": title, "status": status})

    def request(self, method: str, params: Json) -> Json:
        send(id="mine", method=method, params=params)
        return next(frame for line in sys.stdin if (frame := json.loads(line)).get("id") == "mine")

    def show_answer(self, method: str) -> None:
        self.say(self.request(method, {}))

    def ask(self, call: Json, speaks: bool = True) -> None:
        kinds = ["allow_always", "allow_once", "reject_always", "reject_once"]
        options = [{"optionId": kind, "name": kind, "kind": kind} for kind in kinds]
        params = {"sessionId": "s1", "toolCall": call, "options": options}
        outcome = self.request("session/request_permission", params)["result"]["outcome"]
        if speaks:
            self.say(outcome.get("optionId", "cancelled"))

    def call(self, name: str, arguments: Json, token: str | None = None) -> None:
        (server,) = self.session["mcpServers"]
        env = {entry["name"]: entry["value"] for entry in server["env"]}
        if token:
            env = {key: f"{value.split()[0]} {token}" for key, value in env.items()}
        params = {"name": name, "arguments": arguments}
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        command = [server["command"], *server["args"]]
        with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=env, text=True) as relay:
            print(request, file=relay.stdin, flush=True)
            answer = relay.stdout.readline()
        self.say(json.loads(answer)["result"]["content"][0]["text"] if answer else "nothing")

    def facts(self) -> None:
        self.say({"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)})

    def print(self, text: str, stream: str) -> None:
        print(text, file=getattr(sys, stream), flush=True)
        # The two streams are read apart, so a later message could overtake this line.
        while stream == "stderr" and any(fcntl.ioctl(2, termios.FIONREAD, bytes(4))):
            time.sleep(0.02)

    def flood(self, text: str) -> None:
        while True:
            sys.stdout.write(text * 1000)

    def await_cancel(self) -> None:
        next(line for line in sys.stdin if json.loads(line).get("method") == "session/cancel")
        self.end({"result": {"stopReason": "cancelled"}})

    def hang(self) -> None:
        time.sleep(600)

    def exit(self, status: int) -> None:
        sys.exit(status)

    def end(self, answer: Json) -> None:
        self.answer = answer


def main() -> None:
    session: Json = {}
    more = {name: json.loads(os.environ.get(name, "{}")) for name in ("GREETING", "SESSION")}
    for line in sys.stdin:
        frame = json.loads(line)
        method, params = frame.get("method"), frame.get("params", {})
        answer: Json = {"result": {}}
        if method == "initialize":
            answer = {"result": {"protocolVersion": 1, **more["GREETING"]}}
        elif method in ("session/new", "session/load", "session/set_config_option"):
            session.update(params)
            answer = {"result": {"sessionId": "s1", **more["SESSION"]}}
            if method == "session/load":
                Steps(session).say("A replayed message.")
        elif method == "session/prompt":
            steps, text = Steps(session), params["prompt"][-1].get("text", "")
            for name, *arguments in json.loads(text) if text.startswith("[[") else [["say", "ok"]]:
                getattr(steps, name)(*arguments)
            answer = steps.answer
        if method and "id" in frame:
            send(id=frame["id"], **answer)


main()
