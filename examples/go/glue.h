/* Go can neither call a C function pointer nor keep a handle in a `void *`. These do it for it. */

#include "tackroom.h"

typedef struct {
  /* Opaque, and perhaps no address, which Go would not allow in a pointer. */
  uintptr_t ctx;
  const tackroom_call_table *calls;
  const tackroom_attempt_table *attempts;
} glue_host;

tackroom_status glue_state(glue_host host, uint64_t call);
void glue_complete(glue_host host, uint64_t call, tackroom_status status, tackroom_str text);
void glue_emit_text(glue_host host, uint64_t call, tackroom_str text);
/* The answer goes to goToolDone, with `handle`. */
void glue_call_tool(glue_host host, uint64_t call, tackroom_str json, uintptr_t handle);
