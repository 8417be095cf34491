/* The sizes and offsets of what ABI 1.1 adds, in pointers. */
#include "../../abi-1/c/layout.c"

HOLDS(TACKROOM_ABI_MINOR >= 1);

AT(tool_call_event, tool, 0);
AT(tool_call_event, runtime, 2);
AT(tool_call_event, session, 4);
AT(tool_call_event, agent, 6);
AT(tool_call_event, run, 8);
AT(tool_call_event, call_id, 10);
AT(tool_call_event, args, 12);
AT(tool_call_event, json, 14);
SIZE(tool_call_event, 16);

AT(hooks_table, register_guard, 0);
AT(hooks_table, register_prompt_hook, 1);
SIZE(hooks_table, 2);

AT(turn_table, emit, 0);
AT(turn_table, side_completion, 1);
AT(turn_table, withdraw, 2);
SIZE(turn_table, 3);

SIZE(catalog_table, 1);
SIZE(attempt_guard_table, 1);
SIZE(before_tool_call_table, 1);
SIZE(before_prompt_table, 1);
SIZE(list_models_table, 1);
