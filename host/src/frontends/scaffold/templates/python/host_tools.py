"""Calls the host's tools, which arrive as the MCP server `tackroom`.

MCP and ACP both use lines of JSON-RPC, so the ACP SDK's connection is enough. If your agent
framework has an MCP client, give it the server instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import acp
from acp.schema import McpServerStdio

MAX_RESULT_BYTES = 64 * 1024 * 1024
GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "agent", "version": "1"},
}


@dataclass
class ToolResult:
    """A call that the host denied, or that failed, has `is_error` and a text that says why."""

    text: str
    is_error: bool


class HostTools:
    def __init__(self, mcp_servers: Sequence[object]) -> None:
        stdio = (server for server in mcp_servers if isinstance(server, McpServerStdio))
        self.server = next((server for server in stdio if server.name == "tackroom"), None)

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Runs one tool under the host's policy, sandbox and approvals."""
        if self.server is None:
            return ToolResult("The host offers no tools.", is_error=True)
        async with acp.spawn_stdio_connection(
            ignore,
            self.server.command,
            *self.server.args,
            env={variable.name: variable.value for variable in self.server.env},
            limit=MAX_RESULT_BYTES,
        ) as (mcp, _):
            await mcp.send_request("initialize", GREETING)
            await mcp.send_notification("notifications/initialized", {})
            result = await mcp.send_request("tools/call", {"name": name, "arguments": arguments})
        texts = (block["text"] for block in result["content"] if block["type"] == "text")
        return ToolResult("".join(texts), result.get("isError", False))


async def ignore(*_: object) -> None:
    """Handles the server's own messages, none of which needs an action."""
