/* The sizes, offsets and constants of ABI 1.0. Sizes and offsets are in pointers. */
#include "tackroom.h"

#define HOLDS(fact) _Static_assert(fact, #fact)
#define SIZE(type, words) HOLDS(sizeof(tackroom_##type) == words * sizeof(void *))
#define AT(type, field, words) HOLDS(offsetof(tackroom_##type, field) == words * sizeof(void *))

HOLDS(sizeof(tackroom_status) == 4 && sizeof(tackroom_log_level) == 4);
HOLDS(TACKROOM_ABI_MAJOR == 1);
HOLDS(TACKROOM_OK == 0);
HOLDS(TACKROOM_UNCHANGED == 1);
HOLDS(TACKROOM_UNSUPPORTED == 2);
HOLDS(TACKROOM_CANCELLED == 3);
HOLDS(TACKROOM_FAILED == 4);
HOLDS(TACKROOM_INVALID == 5);
HOLDS(TACKROOM_GONE == 6);

AT(str, ptr, 0);
AT(str, len, 1);
SIZE(str, 2);

AT(host, ctx, 0);
AT(host, get_table, 1);
AT(host, info, 2);
SIZE(host, 4);

AT(plugin, ctx, 0);
AT(plugin, get_table, 1);
AT(plugin, shutdown, 2);
SIZE(plugin, 3);

AT(registry_table, register_agent_harness, 0);
AT(registry_table, register_provider, 1);
AT(registry_table, register_agent_tool_result_middleware, 2);
AT(registry_table, register_tool, 3);
AT(registry_table, on_agent_end, 4);
AT(registry_table, refuse, 5);
SIZE(registry_table, 6);

AT(media, mime, 0);
AT(media, data, 2);
AT(media, len, 3);
SIZE(media, 4);

AT(payload, text, 0);
AT(payload, json, 2);
AT(payload, media, 4);
AT(payload, media_len, 5);
SIZE(payload, 6);

AT(call_table, complete, 0);
AT(call_table, state, 1);
SIZE(call_table, 2);

AT(completion, ctx, 0);
AT(completion, done, 1);
SIZE(completion, 2);

AT(attempt_table, emit_text, 0);
AT(attempt_table, emit, 1);
AT(attempt_table, call_tool, 2);
AT(attempt_table, request_approval, 3);
AT(attempt_table, ask_user, 4);
AT(attempt_table, read_history, 5);
AT(attempt_table, save_binding, 6);
AT(attempt_table, withdraw, 7);
SIZE(attempt_table, 8);

AT(log_table, max_level, 0);
AT(log_table, log, 1);
SIZE(log_table, 2);

AT(model_query, provider, 0);
AT(model_query, model, 2);
AT(model_query, json, 4);
SIZE(model_query, 6);

AT(attempt, prompt, 0);
AT(attempt, instructions, 2);
AT(attempt, provider, 4);
AT(attempt, model, 6);
AT(attempt, session, 8);
AT(attempt, run, 10);
AT(attempt, workspace, 12);
AT(attempt, images, 14);
AT(attempt, images_len, 15);
AT(attempt, json, 16);
SIZE(attempt, 18);

AT(harness_table, supports, 0);
AT(harness_table, run_attempt, 1);
SIZE(harness_table, 2);

AT(reset_table, reset, 0);
SIZE(reset_table, 1);

AT(compact_table, compact, 0);
SIZE(compact_table, 1);

AT(steer_table, steer, 0);
SIZE(steer_table, 1);

AT(diagnose_table, diagnose, 0);
SIZE(diagnose_table, 1);

AT(tool_result_event, tool, 0);
AT(tool_result_event, runtime, 2);
AT(tool_result_event, session, 4);
AT(tool_result_event, run, 6);
AT(tool_result_event, call_id, 8);
AT(tool_result_event, args, 10);
AT(tool_result_event, result, 12);
SIZE(tool_result_event, 18);

AT(middleware_table, transform, 0);
SIZE(middleware_table, 1);

AT(tool_table, execute, 0);
SIZE(tool_table, 1);

AT(agent_end_table, agent_end, 0);
SIZE(agent_end_table, 1);

AT(cancel_table, cancel, 0);
SIZE(cancel_table, 1);

AT(plan_table, normalize_tools, 0);
AT(plan_table, log_tool_diagnostics, 1);
AT(plan_table, resolve_transcript_policy, 2);
AT(plan_table, is_silent_payload, 3);
AT(plan_table, classify_run_result, 4);
AT(plan_table, observability, 5);
SIZE(plan_table, 6);
