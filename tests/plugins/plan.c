/* A harness whose model id names a function of the runtime plan, and whose prompt is its argument.
 * It streams the answer. It also brings ten tools, one of which no model can be offered. */

#include <stdio.h>
#include <string.h>

#include "tackroom.h"

TACKROOM_MANIFEST(plan) =
    "{\"abi\": \"1.0\", \"id\": \"planner\", \"name\": \"Planner\", \"version\": \"1.0.0\","
    " \"description\": \"Uses the runtime plan.\"}";

static const tackroom_call_table *calls;
static const tackroom_attempt_table *attempts;
static const tackroom_plan_table *plan;
static void *host;

static void done(void *call, tackroom_status status, const tackroom_payload *payload) {
  attempts->emit_text(host, (uintptr_t)call, payload->text);
  attempts->emit_text(host, (uintptr_t)call, payload->json.len ? payload->json : tackroom_cstr("{}"));
  calls->complete(host, (uintptr_t)call, status, NULL);
}

static tackroom_status supports(void *object, uint64_t call, const tackroom_model_query *query) {
  if (!tackroom_str_is(query->provider, "plan")) return TACKROOM_UNSUPPORTED;
  return calls->complete(host, call, TACKROOM_OK, NULL);
}

static tackroom_status run_attempt(void *object, uint64_t call, const tackroom_attempt *attempt) {
  const tackroom_completion answer = {(void *)(uintptr_t)call, done};
  const tackroom_payload whole = {.json = attempt->json};
#define SERVICE(table, name) \
  if (tackroom_str_is(attempt->model, #name)) return table->name(host, call, attempt->prompt, answer), TACKROOM_OK
  SERVICE(plan, normalize_tools);
  SERVICE(plan, log_tool_diagnostics);
  SERVICE(plan, resolve_transcript_policy);
  SERVICE(plan, is_silent_payload);
  SERVICE(plan, classify_run_result);
  SERVICE(plan, observability);
  SERVICE(attempts, call_tool);
  done(answer.ctx, TACKROOM_OK, &whole);
  return TACKROOM_OK;
}

static tackroom_status execute(void *object, uint64_t call, tackroom_str args, tackroom_str json) {
  const tackroom_payload result = {.text = tackroom_cstr("ran")};
  return calls->complete(host, call, TACKROOM_OK, &result);
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  static const tackroom_tool_table tool = {execute};
  if (strcmp(name, "tool/1") == 0) return &tool;
  return strcmp(name, "harness/1") == 0 ? &harness : NULL;
}

TACKROOM_ENTRY(plan, given, plugin) {
  const tackroom_registry_table *registry = given->get_table(host = given->ctx, "registry/1");
  calls = given->get_table(host, "call/1");
  attempts = given->get_table(host, "attempt/1");
  plan = given->get_table(host, "plan/1");
  plugin->get_table = get_table;
  for (int number = 0; number < 10; number++) {
    char json[128];
    snprintf(json, sizeof json, "{\"name\": \"kit.%d\", \"readOnly\": true, \"inputSchema\": {\"type\": \"%s\"}}",
             number, number == 4 ? "string" : "object");
    registry->register_tool(host, NULL, tackroom_cstr(json));
  }
  registry->register_provider(host, tackroom_cstr("{\"id\": \"plan\"}"));
  return registry->register_agent_harness(host, NULL, tackroom_cstr("{\"id\": \"planner\"}"));
}
