/* A harness that does all its work on a thread of its own, one attempt at a time. It streams the
 * status and the payload of each service that it uses, and a semicolon. */

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "tackroom.h"

TACKROOM_MANIFEST(threaded) =
    "{\"abi\": \"1.0\", \"id\": \"threaded\", \"name\": \"Threaded\", \"version\": \"1.0.0\","
    " \"description\": \"Uses the services from its own thread.\"}";

static const tackroom_call_table *calls;
static const tackroom_attempt_table *attempts;
static void *host;
static uint64_t running;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int answered, cancelled;

static void raise_flag(int *flag) {
  pthread_mutex_lock(&lock);
  *flag = 1;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
}

static void await_flag(int *flag) {
  pthread_mutex_lock(&lock);
  while (!*flag) pthread_cond_wait(&changed, &lock);
  *flag = 0;
  pthread_mutex_unlock(&lock);
}

static void say(const char *text) { attempts->emit_text(host, running, tackroom_cstr(text)); }

static void done(void *flag, tackroom_status status, const tackroom_payload *payload) {
  char number[16];
  snprintf(number, sizeof number, "%u ", status);
  say(number);
  attempts->emit_text(host, running, payload->text.len ? payload->text : payload->json);
  say(";");
  raise_flag(flag);
}

static void *work(void *argument) {
  const tackroom_attempt *attempt = argument;
  const tackroom_completion answer = {&answered, done};
  tackroom_status status = TACKROOM_OK;

  if (tackroom_str_is(attempt->prompt, "cancel")) {
    say("waiting");
    await_flag(&cancelled);
    status = calls->state(host, running);
    attempts->save_binding(host, running, tackroom_cstr("\"saved on cancel\""), answer);
  } else if (tackroom_str_is(attempt->prompt, "withdraw")) {
    attempts->call_tool(host, running, tackroom_cstr("{\"name\": \"mirror\", \"args\": {\"text\": \"gnah\"}}"), answer);
    attempts->withdraw(host, running, &answered);
  } else if (tackroom_str_is(attempt->prompt, "history")) {
    attempts->read_history(host, running, tackroom_cstr(""), answer);
  } else if (tackroom_str_is(attempt->prompt, "attempt")) {
    attempts->emit_text(host, running, attempt->json);
    raise_flag(&answered);
  } else {
    attempts->call_tool(host, running, attempt->prompt, answer);
  }
  await_flag(&answered);
  calls->complete(host, running, status, NULL);
  return NULL;
}

static tackroom_status supports(void *object, uint64_t call, const tackroom_model_query *query) {
  calls->complete(host, call, TACKROOM_OK, NULL);
  return TACKROOM_OK;
}

static tackroom_status run_attempt(void *object, uint64_t call, const tackroom_attempt *attempt) {
  pthread_t thread;
  running = call;
  if (pthread_create(&thread, NULL, work, (void *)attempt) != 0) return TACKROOM_FAILED;
  pthread_detach(thread);
  return TACKROOM_OK;
}

static void cancel(void *ctx, uint64_t call) {
  if (call == running) raise_flag(&cancelled);
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  static const tackroom_cancel_table cancels = {cancel};
  if (strcmp(name, "harness/1") == 0) return &harness;
  return strcmp(name, "cancel/1") == 0 ? &cancels : NULL;
}

TACKROOM_ENTRY(threaded, given, plugin) {
  const tackroom_registry_table *registry = given->get_table(given->ctx, "registry/1");
  const tackroom_str id = tackroom_cstr("{\"id\": \"threaded\"}");
  host = given->ctx;
  calls = given->get_table(host, "call/1");
  attempts = given->get_table(host, "attempt/1");
  plugin->get_table = get_table;
  registry->register_provider(host, id);
  return registry->register_agent_harness(host, NULL, id);
}
