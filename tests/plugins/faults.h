/* What the broken plugins share. A fault is named for the check that must find it. It comes from
 * `{"fault": NAME}` in the configuration, or from the macro FAULT. */

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tackroom.h"

#ifndef FAULT
#define FAULT ""
#endif

#define S tackroom_cstr
/* A field that the checker adds when it plays a newer host. */
#define NEWER "fromNewerHost"

static char fault[64] = FAULT;

static inline int is(const char *name) { return strcmp(fault, name) == 0; }

static inline const char *find(tackroom_str text, const char *part) {
  for (size_t at = 0; at + strlen(part) <= text.len; at++) {
    if (memcmp(text.ptr + at, part, strlen(part)) == 0) return text.ptr + at;
  }
  return NULL;
}

static inline void read_fault(const tackroom_host *host) {
  const char *named = find(host->info, "\"fault\":\"");
  if (named != NULL) sscanf(named, "\"fault\":\"%63[^\"]", fault);
}

/* A service's answer, as its text and then its JSON. */
typedef struct {
  int is_ready;
  tackroom_status status;
  char content[4096];
} answer;

typedef void service(void *host, uint64_t call, tackroom_str json, tackroom_completion done);

static inline void keep_answer(void *ctx, tackroom_status status, const tackroom_payload *payload) {
  answer *it = ctx;
  snprintf(it->content, sizeof it->content, "%.*s%.*s", (int)payload->text.len,
           payload->text.len ? payload->text.ptr : "", (int)payload->json.len,
           payload->json.len ? payload->json.ptr : "");
  it->status = status;
  __sync_fetch_and_add(&it->is_ready, 1);
}

/* Starts a service and waits for its answer. */
static inline answer use(service *start, void *host, uint64_t call, const char *json) {
  answer it = {0};
  start(host, call, S(json), (tackroom_completion){&it, keep_answer});
  while (!__sync_fetch_and_add(&it.is_ready, 0)) usleep(1000);
  return it;
}
