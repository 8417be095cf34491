#!/usr/bin/env python3
"""An MCP server with a catalogue of any size, and the faults that a real one will not produce.

`fake-mcp.py 300` lists 300 made-up tools, from `list_issue_0` on. Each answers with its name and
its arguments. `--drills` adds the methods of `Drills` as tools.
"""

import argparse
import http.server
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]
VERBS = "list create update delete search export archive assign merge review".split()
NOUNS = (
    "issue invoice customer deployment calendar document ticket branch dashboard contact "
    "shipment playlist recipe sensor payroll backup campaign"
).split()
BAD_SCHEMAS: Json = {
    "bad_type": {"type": "object", "properties": {"a": {"type": 5}}},
    "bad_root": "a string",
    "bad_reference": {"type": "object", "properties": {"a": {"$ref": "#/$defs/absent"}}},
    "bad_keyword": {"type": "object", "properties": {"a": {"type": "string", "minLength": "x"}}},
    "bad_size": {"type": "object", "description": "x" * (1 << 20)},
}
# Python reads this pattern, and the host does not.
PYTHON_PATTERN: Json = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "name": {"type": "string", "pattern": r"(?a)^\N{DIGIT ONE}\w*\Z"},
        "count": {"type": "integer"},
    },
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("count", type=int, nargs="?", default=0, help="how many made-up tools")
parser.add_argument("--page", type=int, default=100, help="tools on each page of the list")
parser.add_argument("--drills", action="store_true")
parser.add_argument("--bad-schemas", action="store_true")
parser.add_argument("--python-pattern", action="store_true", help="add the tool `patterned`")
parser.add_argument("--instructions", default="")
parser.add_argument("--refuse-start", action="store_true", help="refuse `initialize`, then be mute")
parser.add_argument("--fault", choices=["exit", "hang", "line", "text", "notices", "pages"])
parser.add_argument("--log", help="a file that gets a line for the start and for each message")
parser.add_argument("--meet", type=int, default=0, help="wait until the log has this many starts")
parser.add_argument("--http", metavar="TOKEN", help="serve HTTP on loopback, and print the port")
options = parser.parse_args()
writing = threading.Lock()


def log(line: str) -> None:
    if options.log:
        with open(options.log, "a") as file:
            file.write(line + "\n")


def send(**message: Any) -> None:
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(content: str) -> Json:
    return {"content": [{"type": "text", "text": content}]}


def made_up(index: int) -> Json:
    verb, noun = VERBS[index % len(VERBS)], NOUNS[index % len(NOUNS)]
    properties = {
        "id": {"type": "string", "description": f"The identifier of the {noun} to {verb}."},
        "limit": {"type": "integer", "minimum": 1, "description": "The most records to return."},
        "fields": {
            "type": "array",
            "items": {"type": "string"},
            "description": f"The fields of the {noun} to include in the answer; all by default.",
        },
        "order": {"enum": ["newest", "oldest"], "description": "The order of the records."},
    }
    return {
        "name": f"{verb}_{noun}_{index}",
        "description": f"Use this to {verb} one {noun} of project {index}. It returns the record.",
        "inputSchema": {"type": "object", "properties": properties, "required": ["id"]},
        "annotations": {"readOnlyHint": verb in ("list", "search")},
    }


def plain(name: str, schema: Any = None) -> Json:
    return {"name": name, "description": name, "inputSchema": schema or {"type": "object"}}


class Drills:
    def answer(self, args: Json) -> Json:
        return args

    def chatter(self, _: Json) -> Json:
        print("a line for people", flush=True)
        return text("chattered")

    def crash(self, _: Json) -> Json:
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(3)

    def environment(self, _: Json) -> Json:
        return text(json.dumps({**os.environ, "cwd": os.getcwd()}))

    def grow(self, _: Json) -> Json:
        tools.append(plain("grown"))
        send(method="notifications/tools/list_changed")
        return text("grew")

    def hang(self, _: Json) -> Json:
        time.sleep(600)
        return text("late")

    def nest(self, _: Json) -> Json:
        return {"structuredContent": json.loads("[" * 200 + "]" * 200)}

    def fork(self, _: Json) -> Json:
        child = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL)
        log(f"child {child.pid}")
        return text("forked")

    def refuse(self, _: Json) -> Json:
        raise ValueError("no such record")

    def shout(self, _: Json) -> Json:
        print("x" * (4 << 20), file=sys.stderr, flush=True)
        return text("shouted")


tools = [made_up(index) for index in range(options.count)]
if options.drills:
    tools += [plain(name) for name in vars(Drills) if not name.startswith("_")]
if options.bad_schemas:
    tools += [plain(name, schema) for name, schema in BAD_SCHEMAS.items()]
if options.python_pattern:
    tools.append(plain("patterned", PYTHON_PATTERN))


def result(method: str, params: Json) -> Json:
    if method == "initialize":
        if options.refuse_start:
            raise ValueError("the licence has expired")
        return {
            "instructions": options.instructions,
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "fake", "version": "1"},
        }
    if method == "tools/list":
        while options.fault == "notices":
            send(method="notifications/message", params={"level": "info", "data": "busy"})
        start = int(params.get("cursor", 0))
        end = start + options.page
        more = end < len(tools) or options.fault == "pages"
        return {"tools": tools[start:end], **({"nextCursor": str(end)} if more else {})}
    if method == "tools/call":
        name, args = params["name"], params.get("arguments", {})
        drill = getattr(Drills(), name, None)
        return drill(args) if drill else text(f"{name} {json.dumps(args)}")
    raise ValueError(f"unknown method {method}")


def receive(data: str | bytes) -> Json:
    message: Json = json.loads(data)
    log(f"{message.get('method')} {message.get('params', {}).get('name', '')}".strip())
    return message


def response(request: Json) -> Json:
    try:
        return {"id": request["id"], "result": result(request["method"], request.get("params", {}))}
    except ValueError as error:
        return {"id": request["id"], "error": {"code": -32602, "message": str(error)}}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        message = receive(self.rfile.read(int(self.headers["Content-Length"])))
        given = self.headers["Authorization"]
        if given != f"Bearer {options.http}":
            self.reply(401, {"error": f"{str(given).split()[-1]} is not the token"})
        elif "id" in message:
            self.reply(200, {"jsonrpc": "2.0", **response(message)})
        else:
            self.reply(202, {})

    def reply(self, status: int, body: Json) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def main() -> None:
    log(f"start {os.getpid()}")
    while options.meet and Path(options.log).read_text().count("start ") < options.meet:
        time.sleep(0.01)
    if options.http:
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(f"{server.server_port} is the port", flush=True)
        server.serve_forever()
    if options.fault == "exit":
        sys.exit(f"cannot log in with {os.environ.get('API_TOKEN')}")
    if options.fault == "hang":
        time.sleep(600)
    while options.fault in ("line", "text"):
        sys.stdout.write("x" * (1 << 20) if options.fault == "line" else "chatter\n")
    for line in sys.stdin:
        message = receive(line)
        if options.refuse_start and message.get("method") != "initialize":
            continue
        if "id" in message and "method" in message:
            threading.Thread(target=lambda m: send(**response(m)), args=[message], daemon=True).start()
    log("end")


main()
