// An MCP server on the official library that speaks only revision 2026-07-28.
//
// usage: node stateless-mcp.mjs LIBRARY_FOLDER stdio|http

import { createServer } from "node:http";

const [library, transport] = process.argv.slice(2);
const { McpServer, createMcpHandler, fromJsonSchema } = await import(`${library}/index.mjs`);
const { serveStdio } = await import(`${library}/stdio.mjs`);

const text = (text) => ({ content: [{ type: "text", text }] });
let hasGrown = false;

function build() {
  const instructions = "Count before you grow.";
  const server = new McpServer({ name: "stateless", version: "1" }, { instructions });
  const addGrown = () => server.registerTool("grown", {}, () => text("grown"));
  // Over HTTP, the library refuses a call that does not repeat this argument in a header.
  const region = { type: "string", "x-mcp-header": "Region" };
  const inputSchema = fromJsonSchema({ type: "object", properties: { region } });
  server.registerTool("count", { inputSchema }, ({ region }) => ({
    ...text("Found 2 rows."),
    structuredContent: { region, rows: [1, 2] },
  }));
  server.registerTool("grow", {}, () => {
    hasGrown = true;
    if (transport === "http") handler.notify.toolsChanged();
    else addGrown();
    return text("grew");
  });
  if (hasGrown) addGrown();
  return server;
}

const handler = createMcpHandler(build, { legacy: "reject" });

async function serve(request, response) {
  const { method, headers } = request;
  const body = method === "POST" ? Buffer.concat(await request.toArray()) : null;
  const answer = await handler.fetch(new Request("http://127.0.0.1/mcp", { method, headers, body }));
  response.writeHead(answer.status, Object.fromEntries(answer.headers));
  for await (const piece of answer.body ?? []) response.write(piece);
  response.end();
}

if (transport === "http") {
  const http = createServer(serve);
  http.listen(0, "127.0.0.1", () => console.log(`${http.address().port} is the port`));
} else {
  serveStdio(build, { legacy: "reject" });
}
