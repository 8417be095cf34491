/* A plugin with one of everything in ABI 1.0, which fails no conformance check until it is given a
 * fault; see faults.h. Other macros spoil the file itself. */

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "faults.h"

#ifndef ID
#define ID "broken"
#endif
#ifndef VERSION
#define VERSION "1.0.0"
#endif
#ifndef ABI
#define ABI "1.0"
#endif
#ifndef TOOL_FIELDS
#define TOOL_FIELDS ""
#endif
#ifndef SCHEMA
#define SCHEMA "{}"
#endif
#ifndef MANIFEST_FIELDS
#define MANIFEST_FIELDS ""
#endif

TACKROOM_MANIFEST(broken) =
    "{\"abi\": \"" ABI "\", \"id\": \"" ID "\", \"name\": \"Broken\", \"version\": \"" VERSION "\","
    " \"description\": \"Breaks rules on request.\", \"configSchema\": " SCHEMA ","
    MANIFEST_FIELDS
    " \"contracts\": {\"agentToolResultMiddleware\": [\"*\"]}}";

#ifdef UNBOUND
extern void defined_nowhere(void);
void calls_it(void) { defined_nowhere(); }
#endif

typedef struct {
  void *host;
  int threads;
} instance;

typedef struct {
  instance *self;
  uint64_t call;
  const tackroom_attempt *attempt;
  int answered;
} work;

static const tackroom_registry_table *registry;
static const tackroom_call_table *calls;
static const tackroom_attempt_table *attempts;
static instance *latest;
static char shared[4096];
static int running;
static uint64_t finished;

static void *for_ever(void *unused) {
  for (;;) sleep(1000);
  return unused;
}

static void detach(void *(*run)(void *), void *argument) {
  pthread_t thread;
  pthread_create(&thread, NULL, run, argument);
  pthread_detach(thread);
}

/* A daemon, which leaves its parent and its session. */
static void start_daemon(void) {
  if (fork() != 0) return;
  setsid();
  if (fork() != 0) _exit(0);
  dprintf(2, "daemon %d\n", (int)getpid());
  execl("/bin/sleep", "sleep", "1000", (char *)NULL);
  _exit(1);
}

static tackroom_status end(instance *self, uint64_t call, tackroom_status status, const char *text,
                           const char *json) {
  const tackroom_payload payload = {S(text), S(json), NULL, 0};
  calls->complete((is("instances") ? latest : self)->host, call, status, &payload);
  return TACKROOM_OK;
}

static tackroom_status supports(void *self, uint64_t call, const tackroom_model_query *query) {
  static int asked;
  if (is("supports-answers")) sleep(8);
  if (is("supports-input") && query->model.len > 256) abort();
  if (!tackroom_str_is(query->provider, ID)) return TACKROOM_UNSUPPORTED;
  if (is("supports-stable") && __sync_fetch_and_add(&asked, 1) % 2) return TACKROOM_UNSUPPORTED;
  return end(self, call, TACKROOM_OK, "", "{\"priority\": 1}");
}

static void answered(void *ctx, tackroom_status status, const tackroom_payload *payload) {
  work *it = ctx;
  if (is("tool-errors") && find(payload->json, "\"isError\":true")) abort();
  if (is("service-failures") && status == TACKROOM_FAILED) abort();
  if (is("cancel-in-service") && status == TACKROOM_CANCELLED) return;
  __sync_fetch_and_add(&it->answered, 1);
}

static tackroom_status reply(work *it) {
  const tackroom_attempt *attempt = it->attempt;
  const tackroom_completion done = {it, answered}, dropped = {NULL, NULL};
  void *host = it->self->host;
  tackroom_str text = attempt->prompt;

  if (is("attempt-completes")) for_ever(NULL);
  if (is("cancel-before") && calls->state(host, it->call) != TACKROOM_OK) for_ever(NULL);
  if (is("empty-input") && text.len == 0) abort();
  if (is("large-input") && text.len > 65536) abort();
  if (is("unknown-fields") && find(attempt->json, NEWER)) return TACKROOM_FAILED;
  if (is("bindings") && find(attempt->json, "thread-1")) return TACKROOM_FAILED;
  if (is("key-secrecy")) printf("%.*s\n", (int)attempt->json.len, attempt->json.ptr);
  if (is("non-ascii-input") && text.len > 256) {
    attempts->emit_text(host, it->call, (tackroom_str){text.ptr, 256});
  }
  if (is("concurrent-attempts")) {
    snprintf(shared, sizeof shared, "%.*s", (int)text.len, text.ptr);
    usleep(500000);
    text = S(shared);
  }
  if (is("native-tools")) {
    attempts->emit(host, it->call, S("{\"type\": \"tool_start\", \"id\": \"1\", \"name\": \"sh\"}"));
  }
  if (is("streaming")) attempts->emit(host, it->call, S("{\"type\": \"tool_end\", \"id\": \"1\"}"));

  const tackroom_status state = attempts->emit_text(host, it->call, text);
  if (state != TACKROOM_OK) {
    if (is("cancel-during")) for_ever(NULL);
    return TACKROOM_CANCELLED;
  }
  attempts->call_tool(host, it->call, S("{\"name\": \"lookup\", \"args\": {}}"), done);
  while (!__sync_fetch_and_add(&it->answered, 0)) usleep(1000);
  attempts->save_binding(host, it->call, S("\"thread-1\""), dropped);
  for (int waited = 0; waited < 100 && calls->state(host, it->call) == TACKROOM_OK; waited++) {
    usleep(is("shutdown-busy") ? 10000 : 1000);
  }
  if (is("shutdown-busy") && calls->state(host, it->call) == TACKROOM_GONE) abort();
  return calls->state(host, it->call) == TACKROOM_OK ? TACKROOM_OK : TACKROOM_CANCELLED;
}

static void *attempt_thread(void *argument) {
  work *it = argument;
  const tackroom_status status = reply(it);
  finished = it->call;
  end(it->self, it->call, status, "", "");
  if (is("completes-once")) end(it->self, it->call, status, "", "");
  if (is("no-late-calls")) {
    usleep(50000);
    attempts->emit_text(it->self->host, it->call, S("late"));
  }
  __sync_fetch_and_sub(&it->self->threads, 1);
  free(it);
  return NULL;
}

static tackroom_status run_attempt(void *object, uint64_t call, const tackroom_attempt *attempt) {
  if (is("any-use")) abort();
  instance *self = object;
  if (is("needs-login")) return end(self, call, TACKROOM_FAILED, "log in", "{\"kind\": \"auth\"}");
  if (is("needs-program")) return end(self, call, TACKROOM_FAILED, "no such program", "");
  if (is("both-ends")) {
    end(self, call, TACKROOM_OK, "", "");
    return TACKROOM_FAILED;
  }
  if (is("hang")) {
    start_daemon();
    kill(getpid(), SIGSTOP);
  }
  work *it = calloc(1, sizeof *it);
  it->self = self, it->call = call, it->attempt = attempt;
  __sync_fetch_and_add(&self->threads, 1);
  detach(attempt_thread, it);
  return TACKROOM_OK;
}

static void cancel(void *self, uint64_t call) {
  if (is("cancel-after") && call == finished) abort();
}

static tackroom_status reset(void *self, uint64_t call, tackroom_str json) {
  return is("reset") && !find(json, "thread-1") ? TACKROOM_FAILED : end(self, call, TACKROOM_OK, "", "");
}

static tackroom_status compact(void *self, uint64_t call, const tackroom_attempt *attempt) {
  if (!is("compact")) attempts->emit(((instance *)self)->host, call, S("{\"type\": \"compaction\"}"));
  return end(self, call, TACKROOM_OK, "", "");
}

static tackroom_status steer(void *self, uint64_t call, tackroom_str run, tackroom_str text) {
  if (is("any-use")) abort();
  return is("steer") ? end(self, call, TACKROOM_OK, "", "") : TACKROOM_FAILED;
}

static tackroom_status diagnose(void *self, uint64_t call) {
  return end(self, call, TACKROOM_OK, "", is("diagnose") ? "{\"loggedIn\": \"yes\"}" : "{}");
}

static tackroom_status transform(void *self, uint64_t call, const tackroom_tool_result_event *event) {
  if (is("any-use")) abort();
  const tackroom_str text = event->result.text;
  if (is("middleware-verdict")) calls->complete(((instance *)self)->host, call, TACKROOM_OK, NULL);
  if (is("middleware-verdict")) return TACKROOM_OK;
  if (is("in-place")) *(char *)text.ptr = '#';
  if (is("middleware-input") && text.len == 0) abort();
  if (is("middleware-unknown-fields") && find(event->result.json, NEWER)) return TACKROOM_FAILED;
  if (is("middleware-concurrent")) {
    snprintf(shared, sizeof shared, "%.*s", (int)text.len, text.ptr);
    usleep(500000);
    return end(self, call, TACKROOM_OK, shared, "");
  }
  return TACKROOM_UNCHANGED;
}

static tackroom_status execute(void *self, uint64_t call, tackroom_str args, tackroom_str json) {
  if (is("any-use")) abort();
  return end(self, call, TACKROOM_OK, is("tool-calls") ? "caf\xe9" : "done", "");
}

static tackroom_status agent_end(void *self, uint64_t call, tackroom_str json) {
  if (is("any-use")) abort();
  if (is("agent-end") && find(json, "\"failed\"")) abort();
  return end(self, call, TACKROOM_OK, "", "");
}

static const void *get_table(void *self, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  static const tackroom_reset_table resets = {reset};
  static const tackroom_compact_table compacts = {compact};
  static const tackroom_steer_table steers = {steer};
  static const tackroom_diagnose_table diagnoses = {diagnose};
  static const tackroom_middleware_table middleware = {transform};
  static const tackroom_tool_table tool = {execute};
  static const tackroom_agent_end_table hook = {agent_end};
  static const tackroom_cancel_table cancels = {cancel};
  if (is("unknown-tables") && strncmp(name, "harness/1", 9) == 0) return &harness;
  if (strcmp(name, "harness/1") == 0) return &harness;
  if (strcmp(name, "harness.reset/1") == 0) return &resets;
  if (strcmp(name, "harness.compact/1") == 0) return &compacts;
  if (strcmp(name, "harness.steer/1") == 0) return &steers;
  if (strcmp(name, "harness.diagnose/1") == 0) return &diagnoses;
  if (strcmp(name, "middleware/1") == 0) return &middleware;
  if (strcmp(name, "tool/1") == 0) return is("registration") ? NULL : &tool;
  if (strcmp(name, "agent_end/1") == 0) return &hook;
  return strcmp(name, "cancel/1") == 0 ? &cancels : NULL;
}

static void end_instance(void *ctx) {
  instance *self = ctx;
  if (is("shutdown")) for_ever(NULL);
  while (__sync_fetch_and_add(&self->threads, 0) > 0) usleep(1000);
  if (!is("instances")) free(self);
}

#ifdef NO_ENTRY
TACKROOM_ENTRY(misnamed, host, plugin) {
#else
TACKROOM_ENTRY(broken, host, plugin) {
#endif
  read_fault(host);
  registry = host->get_table(host->ctx, "registry/1");
  calls = host->get_table(host->ctx, "call/1");
  attempts = host->get_table(host->ctx, "attempt/1");

  if (is("entry")) abort();
  if (is("entry-unknown-fields") && find(host->info, NEWER)) return TACKROOM_INVALID;
  if (is("environment")) {
    char seen[1024];
    const char *key = getenv("OPENAI_API_KEY"), *token = getenv("VENDOR_TOKEN");
    snprintf(seen, sizeof seen, "<&\x1b key=%s token=%s HOME=%s TACKROOM_HOME=%s",
             key ? "set" : "unset", token ? token : "unset", getenv("HOME"), getenv("TACKROOM_HOME"));
    return registry->refuse(host->ctx, S(seen));
  }
  if (is("leaked-threads")) detach(for_ever, NULL);
  if (is("leaked-descriptors")) open("/dev/null", O_RDONLY);
  if (is("leaked-children")) start_daemon();
  /* One of each for the whole process, as a language's runtime has, is no leak. */
  if (__sync_fetch_and_add(&running, 1) == 0) detach(for_ever, NULL), open("/dev/null", O_RDONLY);

  instance *self = latest = calloc(1, sizeof *self);
  self->host = host->ctx;
  plugin->ctx = self, plugin->get_table = get_table, plugin->shutdown = end_instance;
  registry->register_provider(host->ctx, S("{\"id\": \"" ID "\"}"));
  if (is("declarations")) registry->register_provider(host->ctx, S("{\"id\": \"openai\"}"));
  registry->register_agent_harness(
      host->ctx, self, S("{\"id\": \"" ID "\", \"canCompact\": true, \"canSteer\": true}"));
  registry->register_agent_tool_result_middleware(host->ctx, self, S("{}"));
  registry->register_tool(
      host->ctx, self,
      S(is("tool-schemas") ? "{\"name\": \"" ID "\", \"inputSchema\": {\"type\": \"thing\"}}"
                           : "{\"name\": \"" ID "\", \"readOnly\": true" TOOL_FIELDS "}"));
  return registry->on_agent_end(host->ctx, self);
}
