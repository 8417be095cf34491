"""A Tackroom agent. It streams the prompt back: replace `Session.reply` with your own agent.

Standard output carries the protocol, so print to standard error.
"""

import asyncio
import json
import os
import sys
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

# The dependencies in this folder travel with the plugin.
sys.path.insert(0, str(Path(__file__).parent / "vendor"))

import acp
from acp.schema import AgentMessageChunk, TextContentBlock

from host_tools import HostTools

# The operator's `config`. The host has checked it against `configSchema` in the manifest.
CONFIG: dict[str, Any] = json.loads(os.environ.get("TACKROOM_PLUGIN_CONFIG", "{}"))


@dataclass
class Session:
    """One conversation."""

    tools: HostTools
    turn: asyncio.Task[None] | None = None

    async def reply(self, text: str) -> AsyncIterator[str]:
        """Yields the reply to the user's text, piece by piece."""
        yield CONFIG.get("prefix", "")
        if text.startswith("read "):
            result = await self.tools.call("read", {"path": text.removeprefix("read ")})
            yield f"I cannot read it: {result.text}" if result.is_error else result.text
        else:
            for line in text.splitlines(keepends=True):
                yield line


class Agent:
    """The methods that the Agent Client Protocol requires."""

    client: acp.Client

    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}

    def on_connect(self, conn: acp.Client) -> None:
        self.client = conn

    async def initialize(self, **_: object) -> acp.InitializeResponse:
        return acp.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION)

    async def new_session(
        self, mcp_servers: Sequence[object] | None = None, **_: object
    ) -> acp.NewSessionResponse:
        session_id = str(uuid.uuid4())
        self.sessions[session_id] = Session(HostTools(mcp_servers or []))
        return acp.NewSessionResponse(session_id=session_id)

    async def prompt(
        self, session_id: str, prompt: Sequence[object], **_: object
    ) -> acp.PromptResponse:
        # The user's text is the last text block. Instructions and history come before it.
        texts = [block.text for block in prompt if isinstance(block, TextContentBlock)]
        session = self.sessions[session_id]
        session.turn = asyncio.create_task(self.stream(session_id, texts[-1] if texts else ""))
        try:
            await session.turn
        except asyncio.CancelledError:
            return acp.PromptResponse(stop_reason="cancelled")
        return acp.PromptResponse(stop_reason="end_turn")

    async def cancel(self, session_id: str, **_: object) -> None:
        session = self.sessions.get(session_id)
        if session and session.turn:
            session.turn.cancel()

    async def stream(self, session_id: str, text: str) -> None:
        async for piece in self.sessions[session_id].reply(text):
            chunk = AgentMessageChunk(content=TextContentBlock(text=piece))
            await self.client.session_update(session_id=session_id, update=chunk)


if __name__ == "__main__":
    # The type `acp.Agent` also lists every optional method. The SDK refuses calls of missing ones.
    asyncio.run(acp.run_agent(cast(acp.Agent, Agent())))
