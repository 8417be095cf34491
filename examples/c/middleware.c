/* Middleware in C, built from tackroom.h alone. It masks every run of eight or more digits, such
 * as an account number, in the tool results of every runtime. */

#include <stdlib.h>
#include <string.h>

#include "tackroom.h"

TACKROOM_MANIFEST(digits) =
    "{\"abi\": \"1.0\", \"id\": \"c-middleware\", \"name\": \"C middleware\","
    " \"version\": \"0.1.0\", \"description\": \"Masks long numbers in tool results.\","
    " \"contracts\": {\"agentToolResultMiddleware\": [\"*\"]}}";

enum { LONG_NUMBER = 8 };

static const tackroom_call_table *calls;

static tackroom_status transform(void *host, uint64_t call,
                                 const tackroom_tool_result_event *event) {
  const tackroom_str text = event->result.text;
  tackroom_payload masked = {{NULL, 0}, {NULL, 0}, NULL, 0};
  char *copy = NULL;
  size_t digits = 0;

  for (size_t at = 0; at <= text.len; at++) {
    if (at < text.len && text.ptr[at] >= '0' && text.ptr[at] <= '9') {
      digits++;
      continue;
    }
    if (digits >= LONG_NUMBER) {
      if (copy == NULL) {
        if ((copy = malloc(text.len)) == NULL) {
          return TACKROOM_FAILED;
        }
        memcpy(copy, text.ptr, text.len);
      }
      memset(copy + at - digits, '#', digits);
    }
    digits = 0;
  }
  if (copy == NULL) {
    return TACKROOM_UNCHANGED;
  }

  /* Without JSON, the payload replaces the text and drops the result's details. */
  masked.text.ptr = copy;
  masked.text.len = text.len;
  calls->complete(host, call, TACKROOM_OK, &masked);
  free(copy);
  return TACKROOM_OK;
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_middleware_table middleware = {transform};
  (void)ctx;
  return strcmp(name, "middleware/1") == 0 ? &middleware : NULL;
}

TACKROOM_ENTRY(digits, host, plugin) {
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  calls = host->get_table(host->ctx, "call/1");
  plugin->get_table = get_table;
  return registry->register_agent_tool_result_middleware(host->ctx, host->ctx, tackroom_cstr("{}"));
}
