/* A harness in C, built from tackroom.h alone. It claims the provider `c` and streams the prompt
 * back in capitals. */

#include <string.h>

#include "tackroom.h"

TACKROOM_MANIFEST(shout) =
    "{\"abi\": \"1.0\", \"id\": \"c-harness\", \"name\": \"C harness\", \"version\": \"0.1.0\","
    " \"description\": \"Streams the prompt back in capitals.\","
    " \"harnesses\": [\"c-harness\"], \"providers\": [\"c\"]}";

/* The host's tables are the same for every instance. Its context is not, so that is registered as
 * the harness's object and comes back as the first argument of each call. */
static const tackroom_call_table *calls;
static const tackroom_attempt_table *attempts;

static tackroom_status supports(void *host, uint64_t call, const tackroom_model_query *query) {
  if (!tackroom_str_is(query->provider, "c")) {
    return TACKROOM_UNSUPPORTED;
  }
  calls->complete(host, call, TACKROOM_OK, NULL);
  return TACKROOM_OK;
}

static tackroom_status run_attempt(void *host, uint64_t call, const tackroom_attempt *attempt) {
  const tackroom_str prompt = attempt->prompt;
  size_t at = 0;
  while (at < prompt.len) {
    char buffer[256];
    tackroom_str piece = {buffer, 0};
    /* A piece must not end inside a character, whose later bytes look like 10xxxxxx. */
    while (at < prompt.len && (piece.len < sizeof buffer - 3 || (prompt.ptr[at] & 0xC0) == 0x80)) {
      const char byte = prompt.ptr[at++];
      buffer[piece.len++] = byte >= 'a' && byte <= 'z' ? (char)(byte - 'a' + 'A') : byte;
    }
    if (attempts->emit_text(host, call, piece) != TACKROOM_OK) {
      return TACKROOM_CANCELLED;
    }
  }
  calls->complete(host, call, TACKROOM_OK, NULL);
  return TACKROOM_OK;
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  (void)ctx;
  return strcmp(name, "harness/1") == 0 ? &harness : NULL;
}

TACKROOM_ENTRY(shout, host, plugin) {
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  calls = host->get_table(host->ctx, "call/1");
  attempts = host->get_table(host->ctx, "attempt/1");
  plugin->get_table = get_table;
  registry->register_provider(host->ctx, tackroom_cstr("{\"id\": \"c\"}"));
  return registry->register_agent_harness(host->ctx, host->ctx,
                                          tackroom_cstr("{\"id\": \"c-harness\"}"));
}
