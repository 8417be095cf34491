/* A guard, a prompt hook and a model list, which pass every check until they are given a fault; see
 * faults.h. Both hooks ask for a side completion. */

#include <stdlib.h>

#include "faults.h"

TACKROOM_MANIFEST(hooked) =
    "{\"abi\": \"1.1\", \"id\": \"hooked\", \"name\": \"Hooked\", \"version\": \"1.0.0\","
    " \"description\": \"Breaks the rules of ABI 1.1 on request.\","
    " \"requires\": [\"hooks/1\", \"turn/1\"],"
    " \"contracts\": {\"agentToolResultMiddleware\": [\"*\"]}}";

static const tackroom_call_table *calls;
static const tackroom_turn_table *turns;
static char shared[256];
static int open_calls;

static tackroom_status end(void *host, uint64_t call, const char *text, const char *json) {
  const tackroom_payload payload = {S(text), S(json), NULL, 0};
  calls->complete(host, call, TACKROOM_OK, &payload);
  return TACKROOM_OK;
}

/* Whether the fault is this one of the guard's, or of the prompt hook's. */
static int is_of(const char *hook, const char *name) {
  return strncmp(fault, hook, strlen(hook)) == 0 && strcmp(fault + strlen(hook), name) == 0;
}

/* Returns TACKROOM_OK if the hook should go on to its decision. */
static tackroom_status consult(void *host, uint64_t call, const char *hook, tackroom_str text,
                               tackroom_str json) {
  if (is_of(hook, "-input") && text.len > 65536) abort();
  if (is_of(hook, "-unknown-fields") && find(json, NEWER)) return TACKROOM_FAILED;
  const answer opinion = use(turns->side_completion, host, call, "{\"prompt\": \"Is this safe?\"}");
  if (is("side-completion-failures") && opinion.status == TACKROOM_FAILED) abort();
  while (is_of(hook, "-cancel") && opinion.status == TACKROOM_CANCELLED) sleep(1000);
  return opinion.status;
}

static tackroom_status before_tool_call(void *host, uint64_t call, const tackroom_tool_call_event *event) {
  const tackroom_status status = consult(host, call, "guard", event->args, event->json);
  if (status != TACKROOM_OK) return status;
  if (is("guard-decision") || find(event->args, "make deploy")) return end(host, call, "", "{\"decision\": \"allow\"}");
  if (!is("guard-concurrent")) return TACKROOM_UNCHANGED;
  snprintf(shared, sizeof shared, "%.*s", (int)event->args.len, event->args.ptr);
  usleep(500000);
  return end(host, call, shared, "{\"decision\": \"deny\"}");
}

static tackroom_status before_prompt(void *host, uint64_t call, tackroom_str prompt, tackroom_str json) {
  const tackroom_status status = consult(host, call, "prompt-hook", prompt, json);
  if (status != TACKROOM_OK) return status;
  if (is("prompt-hook-concurrent")) {
    if (__sync_fetch_and_add(&open_calls, 1) > 0) return TACKROOM_FAILED;
    usleep(500000);
    __sync_fetch_and_sub(&open_calls, 1);
  }
  return end(host, call, "It is Monday.", is("prompt-hook-decision") ? "" : "{\"decision\": \"add\"}");
}

static tackroom_status list_models(void *host, uint64_t call) {
  return end(host, call, "", is("model-list") ? "{\"models\": [{\"name\": \"Large\"}]}"
                                              : "{\"models\": [{\"id\": \"large\"}]}");
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_before_tool_call_table guard = {before_tool_call};
  static const tackroom_before_prompt_table hook = {before_prompt};
  static const tackroom_list_models_table list = {list_models};
  if (strcmp(name, "before_tool_call/1") == 0) return &guard;
  if (strcmp(name, "before_prompt/1") == 0) return &hook;
  return strcmp(name, "list_models/1") == 0 ? &list : NULL;
}

TACKROOM_ENTRY(hooked, host, plugin) {
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  const tackroom_hooks_table *hooks = host->get_table(host->ctx, "hooks/1");
  const tackroom_catalog_table *catalog = host->get_table(host->ctx, "catalog/1");
  read_fault(host);
  calls = host->get_table(host->ctx, "call/1");
  turns = host->get_table(host->ctx, "turn/1");
  plugin->get_table = get_table;
  if (hooks == NULL && is("older-host")) return TACKROOM_OK;
  if (hooks == NULL && !is("null-table")) return registry->refuse(host->ctx, S("it needs ABI 1.1"));

  hooks->register_guard(host->ctx, host->ctx);
  hooks->register_prompt_hook(host->ctx, host->ctx);
  registry->register_provider(host->ctx, S("{\"id\": \"hooked\"}"));
  return catalog->register_model_list(host->ctx, host->ctx, S("hooked"));
}
