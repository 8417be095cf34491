/* A guard and a prompt hook in C, built from tackroom.h alone. The guard allows only the tools that
 * read, and the hook tells the model so before each turn.
 *
 * It decides by the tool's name. Arguments are JSON, in which any character can be escaped, so a
 * guard that looks at them needs a JSON parser. */

#include <string.h>

#include "tackroom.h"

/* A host of ABI 1.0 ignores `requires`. The line about middleware makes that host fail its turns
 * when the entry refuses to start, so that they never run unguarded. */
TACKROOM_MANIFEST(read_only) =
    "{\"abi\": \"1.1\", \"id\": \"c-guard\", \"name\": \"C guard\", \"version\": \"0.1.0\","
    " \"description\": \"Allows only the tools that read.\", \"requires\": [\"hooks/1\"],"
    " \"contracts\": {\"agentToolResultMiddleware\": [\"*\"]}}";

/* The guard lists what it allows, so a tool that it has never heard of is denied. `message` only
 * gives the user a reply or a file. The last three are Claude Code's own. */
static const char *const ALLOWED[] = {"read", "grep", "glob", "message", "Read", "Glob", "Grep"};

static const tackroom_call_table *calls;

static tackroom_status decide(void *host, uint64_t call, const char *json, const char *text) {
  tackroom_payload decision = {{NULL, 0}, {NULL, 0}, NULL, 0};
  decision.text = tackroom_cstr(text);
  decision.json = tackroom_cstr(json);
  calls->complete(host, call, TACKROOM_OK, &decision);
  return TACKROOM_OK;
}

static tackroom_status before_tool_call(void *host, uint64_t call,
                                        const tackroom_tool_call_event *event) {
  for (size_t at = 0; at < sizeof ALLOWED / sizeof *ALLOWED; at++) {
    if (tackroom_str_is(event->tool, ALLOWED[at])) {
      return TACKROOM_UNCHANGED;
    }
  }
  return decide(host, call, "{\"decision\": \"deny\"}", "this agent may only read");
}

static tackroom_status before_prompt(void *host, uint64_t call, tackroom_str prompt,
                                     tackroom_str json) {
  (void)prompt;
  (void)json;
  return decide(host, call, "{\"decision\": \"add\"}", "You can read files, but not change them.");
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_before_tool_call_table guard = {before_tool_call};
  static const tackroom_before_prompt_table hook = {before_prompt};
  (void)ctx;
  if (strcmp(name, "before_tool_call/1") == 0) {
    return &guard;
  }
  return strcmp(name, "before_prompt/1") == 0 ? &hook : NULL;
}

TACKROOM_ENTRY(read_only, host, plugin) {
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  const tackroom_hooks_table *hooks = host->get_table(host->ctx, "hooks/1");
  tackroom_status status;
  if (hooks == NULL) {
    return registry->refuse(host->ctx, tackroom_cstr("it needs \"hooks/1\"; upgrade Tackroom"));
  }
  calls = host->get_table(host->ctx, "call/1");
  plugin->get_table = get_table;
  status = hooks->register_guard(host->ctx, host->ctx);
  return status == TACKROOM_OK ? hooks->register_prompt_hook(host->ctx, host->ctx) : status;
}
