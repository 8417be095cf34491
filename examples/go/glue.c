/* The two exports and the tables, which must be C data, and the calls between Go and the host. */

#include <string.h>

#include "_cgo_export.h"

TACKROOM_MANIFEST(count) =
    "{\"abi\": \"1.0\", \"id\": \"go-harness\", \"name\": \"Go harness\", \"version\": \"0.1.0\","
    " \"description\": \"Counts the words of the prompt or of a file.\","
    " \"harnesses\": [\"go-harness\"], \"providers\": [\"go\"]}";

tackroom_status glue_state(glue_host host, uint64_t call) {
  return host.calls->state((void *)host.ctx, call);
}

void glue_complete(glue_host host, uint64_t call, tackroom_status status, tackroom_str text) {
  const tackroom_payload payload = {.text = text};
  host.calls->complete((void *)host.ctx, call, status, &payload);
}

void glue_emit_text(glue_host host, uint64_t call, tackroom_str text) {
  host.attempts->emit_text((void *)host.ctx, call, text);
}

/* An empty text's `ptr` may be any value, which Go would not allow in a pointer either. */
static tackroom_str for_go(tackroom_str text) {
  return text.len > 0 ? text : (tackroom_str){NULL, 0};
}

static void tool_done(void *handle, tackroom_status status, const tackroom_payload *payload) {
  goToolDone((uintptr_t)handle, status, for_go(payload->text), for_go(payload->json));
}

void glue_call_tool(glue_host host, uint64_t call, tackroom_str json, uintptr_t handle) {
  const tackroom_completion completion = {(void *)handle, tool_done};
  host.attempts->call_tool((void *)host.ctx, call, json, completion);
}

static tackroom_status supports(void *handle, uint64_t call, const tackroom_model_query *query) {
  return goSupports((uintptr_t)handle, call, for_go(query->provider));
}

static tackroom_status run_attempt(void *handle, uint64_t call, const tackroom_attempt *attempt) {
  return goRunAttempt((uintptr_t)handle, call, for_go(attempt->prompt));
}

static void cancel(void *handle, uint64_t call) { goCancel((uintptr_t)handle, call); }

static void shut_down(void *handle) { goShutdown((uintptr_t)handle); }

static const void *get_table(void *handle, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  static const tackroom_cancel_table cancels = {cancel};
  (void)handle;
  if (strcmp(name, "harness/1") == 0) return &harness;
  if (strcmp(name, "cancel/1") == 0) return &cancels;
  return NULL;
}

TACKROOM_ENTRY(count, host, plugin) {
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  const glue_host link = {(uintptr_t)host->ctx, host->get_table(host->ctx, "call/1"),
                          host->get_table(host->ctx, "attempt/1")};
  plugin->ctx = (void *)goStart(link);
  plugin->get_table = get_table;
  plugin->shutdown = shut_down;
  registry->register_provider(host->ctx, tackroom_cstr("{\"id\": \"go\"}"));
  registry->register_agent_harness(host->ctx, plugin->ctx,
                                   tackroom_cstr("{\"id\": \"go-harness\"}"));
  return TACKROOM_OK;
}
