"""Starts the agent as the host does, and talks to it with the SDK's client."""

import asyncio
import sys
import unittest
from pathlib import Path
from typing import cast

sys.path.insert(0, str(Path(__file__).parent / "vendor"))

import acp
from acp.schema import AgentMessageChunk, McpServerStdio, TextContentBlock

# Stands in for the host's MCP server. It never answers a call that reads `slow`.
TOOL_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    path = request["params"].get("arguments", {}).get("path")
    if "id" in request and path != "slow":
        result = {"content": [{"type": "text", "text": f"the text of {path}"}]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


class Host:
    """Collects the agent's reply."""

    def __init__(self) -> None:
        self.text = ""
        self.has_text = asyncio.Event()

    async def session_update(self, update: object, **_: object) -> None:
        if isinstance(update, AgentMessageChunk) and isinstance(update.content, TextContentBlock):
            self.text += update.content.text
            self.has_text.set()


class AgentTest(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self) -> None:
        self.host = Host()
        process = acp.spawn_agent_process(
            cast(acp.Client, self.host),
            sys.executable,
            str(Path(__file__).with_name("agent.py")),
            env={"TACKROOM_PLUGIN_CONFIG": '{"prefix": "> "}'},
        )
        self.agent, _ = await self.enterAsyncContext(process)
        await self.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        tools = McpServerStdio(
            name="tackroom", command=sys.executable, args=["-c", TOOL_SERVER], env=[]
        )
        session = await self.agent.new_session(cwd=str(Path.cwd()), mcp_servers=[tools])
        self.session_id = session.session_id

    async def prompt(self, text: str) -> str:
        """Runs a turn, and returns the reason why it stopped."""
        turn = self.agent.prompt(session_id=self.session_id, prompt=[TextContentBlock(text=text)])
        return (await asyncio.wait_for(turn, timeout=60)).stop_reason

    async def test_it_streams_the_prompt_back(self) -> None:
        self.assertEqual(await self.prompt("Hello there"), "end_turn")
        self.assertEqual(self.host.text, "> Hello there")

    async def test_it_reads_a_file_through_the_host(self) -> None:
        self.assertEqual(await self.prompt("read notes.txt"), "end_turn")
        self.assertEqual(self.host.text, "> the text of notes.txt")

    async def test_a_cancel_ends_the_turn(self) -> None:
        turn = asyncio.create_task(self.prompt("read slow"))
        await asyncio.wait_for(self.host.has_text.wait(), timeout=60)
        await self.agent.cancel(session_id=self.session_id)
        self.assertEqual(await turn, "cancelled")
