/* A plugin that uses every table of ABI 1.1. It reads no JSON: it looks for words in it. */

#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "tackroom.h"

TACKROOM_MANIFEST(steward) =
    "{\"abi\": \"1.1\", \"id\": \"steward\", \"name\": \"Steward\", \"version\": \"1.1.0\","
    " \"description\": \"Uses every table of ABI 1.1.\", \"requires\": [\"hooks/1\", \"turn/1\"],"
    " \"contracts\": {\"agentToolResultMiddleware\": [\"*\"]},"
    " \"configSchema\": {\"properties\": {\"mood\": {\"default\": \"calm\"}}}}";

static const tackroom_call_table *calls;
static const tackroom_attempt_table *attempts;
static const tackroom_turn_table *turns;
static const tackroom_attempt_guard_table *guards;

static int has(tackroom_str text, const char *word) {
  return text.len && memmem(text.ptr, text.len, word, strlen(word));
}

static tackroom_status answer(void *host, uint64_t call, const char *json, tackroom_str text) {
  const tackroom_payload payload = {text, tackroom_cstr(json), NULL, 0};
  calls->complete(host, call, TACKROOM_OK, &payload);
  return TACKROOM_OK;
}

/* A call that waits for a service. */
struct waiting {
  void *host;
  uint64_t call;
};

static tackroom_completion then(void *host, uint64_t call,
                                void (*done)(void *, tackroom_status, const tackroom_payload *)) {
  struct waiting *waiting = malloc(sizeof *waiting);
  *waiting = (struct waiting){host, call};
  return (tackroom_completion){waiting, done};
}

static tackroom_status before_tool_call(void *host, uint64_t call,
                                        const tackroom_tool_call_event *event) {
  if (has(event->args, "forbidden")) return answer(host, call, "{\"decision\": \"deny\"}", event->agent);
  if (has(event->args, "delicate")) return answer(host, call, "{\"decision\": \"ask\"}", event->tool);
  if (has(event->args, "moved") && has(event->json, "\"canRewrite\":true")) {
    const char *json = "{\"decision\": \"rewrite\", \"args\": {\"path\": \"note.txt\"}}";
    return answer(host, call, json, tackroom_cstr(""));
  }
  return TACKROOM_UNCHANGED;
}

static void recalled(void *ctx, tackroom_status status, const tackroom_payload *payload) {
  const struct waiting *waiting = ctx;
  const char *json = status == TACKROOM_OK ? "{\"decision\": \"add\"}" : "{\"decision\": \"refuse\"}";
  answer(waiting->host, waiting->call, json, payload->text);
  free(ctx);
}

static tackroom_status before_prompt(void *host, uint64_t call, tackroom_str prompt,
                                     tackroom_str json) {
  if (has(prompt, "refuse")) return answer(host, call, "{\"decision\": \"refuse\"}", prompt);
  if (!has(prompt, "recall")) return TACKROOM_UNCHANGED;
  turns->emit(host, call, tackroom_cstr("{\"type\": \"notice\", \"text\": \"Recalling\"}"));
  turns->withdraw(host, call, NULL);
  const char *request = "{\"prompt\": \"a memory\", \"model\": \"script/any\"}";
  turns->side_completion(host, call, tackroom_cstr(request), then(host, call, recalled));
  return TACKROOM_OK;
}

static tackroom_status list_models(void *host, uint64_t call) {
  return answer(host, call, "{\"models\": [{\"id\": \"live\"}]}", tackroom_cstr(""));
}

static tackroom_status supports(void *host, uint64_t call, const tackroom_model_query *query) {
  if (!tackroom_str_is(query->provider, "steward")) return TACKROOM_UNSUPPORTED;
  return answer(host, call, "", tackroom_cstr(""));
}

static void checked(void *ctx, tackroom_status status, const tackroom_payload *payload) {
  const struct waiting *waiting = ctx;
  attempts->emit_text(waiting->host, waiting->call, payload->json);
  calls->complete(waiting->host, waiting->call, status, NULL);
  free(ctx);
}

/* The prompt is a native call. The reply is what the guards make of it. */
static tackroom_status run_attempt(void *host, uint64_t call, const tackroom_attempt *attempt) {
  if (!has(attempt->json, "\"nativeTools\":true") || !has(attempt->json, "\"guarded\":true")) {
    return TACKROOM_FAILED;
  }
  guards->check_tool_call(host, call, attempt->prompt, then(host, call, checked));
  return TACKROOM_OK;
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  static const tackroom_before_tool_call_table guard = {before_tool_call};
  static const tackroom_before_prompt_table hook = {before_prompt};
  static const tackroom_list_models_table list = {list_models};
  if (!strcmp(name, "harness/1")) return &harness;
  if (!strcmp(name, "before_tool_call/1")) return &guard;
  if (!strcmp(name, "before_prompt/1")) return &hook;
  return strcmp(name, "list_models/1") ? NULL : &list;
}

TACKROOM_ENTRY(steward, host, plugin) {
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  const tackroom_hooks_table *hooks = host->get_table(host->ctx, "hooks/1");
  const tackroom_catalog_table *catalog = host->get_table(host->ctx, "catalog/1");
  calls = host->get_table(host->ctx, "call/1");
  attempts = host->get_table(host->ctx, "attempt/1");
  turns = host->get_table(host->ctx, "turn/1");
  guards = host->get_table(host->ctx, "attempt.guard/1");
  if (!hooks || !catalog || !turns || !guards || !has(host->info, "\"calm\"") ||
      !has(host->info, "\"pluginDir\"")) {
    return registry->refuse(host->ctx, tackroom_cstr("it needs ABI 1.1"));
  }
  const char *harness = "{\"id\": \"steward\", \"nativeTools\": \"always\", \"asksBeforeTools\": true}";
  registry->register_agent_harness(host->ctx, host->ctx, tackroom_cstr(harness));
  registry->register_provider(host->ctx, tackroom_cstr("{\"id\": \"steward\"}"));
  catalog->register_model_list(host->ctx, host->ctx, tackroom_cstr("steward"));
  hooks->register_guard(host->ctx, host->ctx);
  hooks->register_prompt_hook(host->ctx, host->ctx);
  plugin->get_table = get_table;
  return TACKROOM_OK;
}
