/* A harness that is hard to unload: it has thread-locals with destructors, and a thread that never
 * ends. A turn says VERSION, waits for the file that its prompt names, and says VERSION again. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tackroom.h"

TACKROOM_MANIFEST(lingering) =
    "{\"abi\": \"1.0\", \"id\": \"lingering\", \"version\": \"" VERSION "\","
    " \"name\": \"Lingering\", \"description\": \"Stays around.\"}";

static const tackroom_call_table *calls;
static const tackroom_attempt_table *attempts;
static pthread_key_t key;
static __thread volatile unsigned uses;

struct job {
  void *host;
  uint64_t call;
  char file[4096];
};

static void thread_ends(void *value) { uses++; }

static void *tick(void *unused) {
  for (;; uses++) usleep(1000);
  return NULL;
}

static void *work(void *argument) {
  struct job *job = argument;
  pthread_setspecific(key, &key);
  attempts->emit_text(job->host, job->call, tackroom_cstr(VERSION));
  for (; access(job->file, F_OK) != 0; uses++) usleep(5000);
  attempts->emit_text(job->host, job->call, tackroom_cstr("/" VERSION));
  calls->complete(job->host, job->call, TACKROOM_OK, NULL);
  free(job);
  return NULL;
}

static tackroom_status detach(void *(*run)(void *), void *argument) {
  pthread_t thread;
  return pthread_create(&thread, NULL, run, argument) || pthread_detach(thread) ? TACKROOM_FAILED : TACKROOM_OK;
}

static tackroom_status supports(void *host, uint64_t call, const tackroom_model_query *query) {
  if (!tackroom_str_is(query->provider, "lingering")) return TACKROOM_UNSUPPORTED;
  calls->complete(host, call, TACKROOM_OK, NULL);
  return TACKROOM_OK;
}

static tackroom_status run_attempt(void *host, uint64_t call, const tackroom_attempt *attempt) {
  struct job *job = malloc(sizeof *job);
  *job = (struct job){host, call};
  snprintf(job->file, sizeof job->file, "%.*s", (int)attempt->prompt.len, (const char *)attempt->prompt.ptr);
  pthread_setspecific(key, &key);
  return detach(work, job);
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  return tackroom_str_is(tackroom_cstr(name), "harness/1") ? &harness : NULL;
}

TACKROOM_ENTRY(lingering, host, plugin) {
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  const tackroom_str id = tackroom_cstr("{\"id\": \"lingering\"}");
  calls = host->get_table(host->ctx, "call/1");
  attempts = host->get_table(host->ctx, "attempt/1");
  plugin->get_table = get_table;
  registry->register_provider(host->ctx, id);
  registry->register_agent_harness(host->ctx, host->ctx, id);
  pthread_key_create(&key, thread_ends);
  return detach(tick, NULL);
}
