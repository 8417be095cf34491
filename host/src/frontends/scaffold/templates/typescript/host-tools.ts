// Calls the host's tools, which arrive as the MCP server `tackroom`.

import type { McpServer } from "@agentclientprotocol/sdk";

/** A person may take long to approve a call. The host ends the turn at its own deadline. */
const TIMEOUT_MS = 24 * 60 * 60 * 1000;

/** A call that the host denied, or that failed, has `isError` and a text that says why. */
export interface ToolResult {
  text: string;
  isError: boolean;
}

export class HostTools {
  readonly #server: McpServer | undefined;

  constructor(mcpServers: McpServer[]) {
    this.#server = mcpServers.find((server) => server.name === "tackroom");
  }

  /** Runs one tool under the host's policy, sandbox and approvals. */
  async call(name: string, args: Record<string, unknown>, signal: AbortSignal): Promise<ToolResult> {
    const server = this.#server;
    if (!server || !("command" in server)) return { text: "The host offers no tools.", isError: true };

    // The MCP SDK is loaded here so that turns without a tool call start sooner.
    const { Client } = await import("@modelcontextprotocol/client");
    const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
    const env = Object.fromEntries(server.env.map((variable) => [variable.name, variable.value]));
    const mcp = new Client({ name: "agent", version: "1" });
    try {
      await mcp.connect(new StdioClientTransport({ command: server.command, args: server.args, env }));
      const result = await mcp.callTool({ name, arguments: args }, { signal, timeout: TIMEOUT_MS });
      const texts = result.content.map((block) => (block.type === "text" ? block.text : ""));
      return { text: texts.join(""), isError: result.isError ?? false };
    } finally {
      await mcp.close();
    }
  }
}
