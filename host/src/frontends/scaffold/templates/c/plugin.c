/* A Tackroom harness. It streams the prompt back: replace `run_attempt` with your runtime.
 * include/tackroom.h states the rules of every function. */

#include <stdlib.h>
#include <string.h>

#include "tackroom.h"

/* The id of the plugin, its provider and its harness. */
#define ID "@ID@"

TACKROOM_MANIFEST(plugin) =
    "{\"abi\": \"1.1\", \"id\": \"" ID "\", \"name\": \"" ID "\", \"version\": \"0.1.0\","
    " \"description\": \"Streams the prompt back.\","
    " \"harnesses\": [\"" ID "\"], \"providers\": [\"" ID "\"]}";

/* The host may make several instances, so state lives here and not in globals. Calls come on any
 * thread, several at once: guard whatever they change. */
typedef struct {
  void *host;
  const tackroom_call_table *calls;
  const tackroom_attempt_table *attempts;
} instance;

/* A function either returns its call's final status, or returns TACKROOM_OK and completes the
 * call exactly once: now, or later from any thread. */
static tackroom_status supports(void *object, uint64_t call, const tackroom_model_query *query) {
  const instance *self = object;
  if (!tackroom_str_is(query->provider, ID)) {
    return TACKROOM_UNSUPPORTED;
  }
  self->calls->complete(self->host, call, TACKROOM_OK, NULL);
  return TACKROOM_OK;
}

static tackroom_status run_attempt(void *object, uint64_t call, const tackroom_attempt *attempt) {
  const instance *self = object;
  tackroom_str rest = attempt->prompt;
  while (rest.len > 0) {
    const char *space = memchr(rest.ptr, ' ', rest.len);
    const tackroom_str word = {rest.ptr, space ? (size_t)(space - rest.ptr) + 1 : rest.len};
    if (self->attempts->emit_text(self->host, call, word) != TACKROOM_OK) {
      return TACKROOM_CANCELLED;
    }
    rest.ptr += word.len;
    rest.len -= word.len;
  }
  self->calls->complete(self->host, call, TACKROOM_OK, NULL);
  return TACKROOM_OK;
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  (void)ctx;
  return strcmp(name, "harness/1") == 0 ? &harness : NULL;
}

TACKROOM_ENTRY(plugin, host, plugin) {
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  instance *self = malloc(sizeof *self);
  if (!self) {
    return registry->refuse(host->ctx, tackroom_cstr("out of memory"));
  }
  self->host = host->ctx;
  self->calls = host->get_table(host->ctx, "call/1");
  self->attempts = host->get_table(host->ctx, "attempt/1");
  plugin->ctx = self;
  plugin->get_table = get_table;
  plugin->shutdown = free;
  /* If one of these fails, the host refuses the plugin and shuts it down. */
  registry->register_provider(host->ctx, tackroom_cstr("{\"id\": \"" ID "\"}"));
  registry->register_agent_harness(host->ctx, self, tackroom_cstr("{\"id\": \"" ID "\"}"));
  return TACKROOM_OK;
}
