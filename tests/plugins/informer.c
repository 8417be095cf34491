/* A plugin whose manifest is the macro MANIFEST. It refuses to start, with its `info` as the reason.
 * If GUARDS is defined, it registers a guard instead. */

#include <string.h>

#include "tackroom.h"

TACKROOM_MANIFEST(informer) = MANIFEST;

#ifdef GUARDS
static tackroom_status pass(void *object, uint64_t call, const tackroom_tool_call_event *event) {
  return TACKROOM_UNCHANGED;
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_before_tool_call_table guard = {pass};
  return strcmp(name, "before_tool_call/1") ? NULL : &guard;
}
#endif

TACKROOM_ENTRY(informer, host, plugin) {
#ifdef GUARDS
  const tackroom_hooks_table *hooks = host->get_table(host->ctx, "hooks/1");
  plugin->get_table = get_table;
  return hooks->register_guard(host->ctx, NULL);
#else
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  return registry->refuse(host->ctx, host->info);
#endif
}
