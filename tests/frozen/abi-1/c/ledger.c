/* A plugin as it was written for ABI 1.0, from the header alone. It acts on a one-word
 * prompt, numbers its replies, and writes what else befalls it to the file `config.journal`. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tackroom.h"

#define S tackroom_cstr
#define FMT(str) (int)(str).len, (str).len ? (str).ptr : ""

TACKROOM_MANIFEST(ledger) =
    "{\"abi\": \"1.0\", \"id\": \"ledger\", \"name\": \"Ledger\", \"version\": \"1.0.0\","
    " \"description\": \"Numbers its replies.\", \"harnesses\": [\"ledger\"],"
    " \"contracts\": {\"agentToolResultMiddleware\": [\"*\"]},"
    " \"configSchema\": {\"type\": \"object\", \"required\": [\"journal\"]}}";

typedef struct ledger {
  void *host;
  const tackroom_call_table *calls;
  const tackroom_attempt_table *turn;
  const tackroom_plan_table *plan;
  const tackroom_log_table *log;
  char journal[4096];
  pthread_mutex_t lock;
  pthread_cond_t changed; /* An answer came, a call was cancelled, or a thread ended. */
  int threads;
} ledger;

/* Where the JSON value or key that starts at `at` ends. */
static const char *skip(const char *at, const char *end) {
  for (int depth = 0, quoted = 0; at < end; at++) {
    if (quoted && *at == '\\') at++;
    else if (*at == '"') quoted = !quoted;
    else if (quoted) continue;
    else if (*at == '{' || *at == '[') depth++;
    else if (depth == 0 && strchr(",:]}", *at)) break;
    else if (*at == '}' || *at == ']') depth--;
  }
  return at;
}

/* Takes the next key or value off an object or array, without its spaces and quotes. Escapes are
 * left as they are. */
static tackroom_str next(tackroom_str *rest) {
  if (rest->len < 2) return S("");
  const char *end = rest->ptr + rest->len, *from = rest->ptr + 1, *to = skip(from, end);
  *rest = (tackroom_str){to, (size_t)(end - to)};
  while (from < to && strchr(" \t\r\n", *from)) from++;
  while (from < to && strchr(" \t\r\n", to[-1])) to--;
  if (from < to && *from == '"') from++, to--;
  return (tackroom_str){from, (size_t)(to - from)};
}

static tackroom_str field(tackroom_str object, const char *name) {
  while (object.len > 1) {
    tackroom_str key = next(&object), value = next(&object);
    if (tackroom_str_is(key, name)) return value;
  }
  return S("");
}

static long number(tackroom_str text) {
  char digits[32];
  snprintf(digits, sizeof digits, "%.*s", FMT(text));
  return atol(digits);
}

static void note(ledger *self, const char *what, tackroom_str detail) {
  FILE *file = fopen(self->journal, "a");
  if (!file) return;
  fprintf(file, "%s %.*s\n", what, FMT(detail));
  fclose(file);
}

static tackroom_status finish(ledger *self, uint64_t call, tackroom_status status, const char *text,
                              const char *json) {
  tackroom_payload payload = {S(text), S(json), NULL, 0};
  self->calls->complete(self->host, call, status, &payload);
  return TACKROOM_OK;
}

/* One attempt, on a thread of its own, with the answer of its last service. */
typedef struct job {
  ledger *self;
  uint64_t id;
  const tackroom_attempt *attempt;
  int answered;
  tackroom_status status;
  tackroom_str text, json;
} job;

static void keep(tackroom_str *kept, tackroom_str lent) {
  char *copy = realloc((void *)kept->ptr, lent.len + 1);
  if (!copy) abort();
  if (lent.len) memcpy(copy, lent.ptr, lent.len);
  *kept = (tackroom_str){copy, lent.len};
}

static void done(void *ctx, tackroom_status status, const tackroom_payload *payload) {
  job *job = ctx;
  ledger *self = job->self;
  pthread_mutex_lock(&self->lock);
  keep(&job->text, payload->text);
  keep(&job->json, payload->json);
  job->status = status;
  job->answered = 1;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
}

typedef void service(void *, uint64_t, tackroom_str, tackroom_completion);

/* Starts a service and waits for it. No lock is held, as `done` may run before `start` returns. */
static void use(job *job, service *start, const char *json) {
  ledger *self = job->self;
  job->answered = 0;
  start(self->host, job->id, S(json), (tackroom_completion){job, done});
  pthread_mutex_lock(&self->lock);
  while (!job->answered) pthread_cond_wait(&self->changed, &self->lock);
  pthread_mutex_unlock(&self->lock);
}

static void say(job *job, tackroom_str text) {
  job->self->turn->emit_text(job->self->host, job->id, text);
}

static void emit(job *job, const char *json) {
  job->self->turn->emit(job->self->host, job->id, S(json));
}

static void answer(job *job) {
  ledger *self = job->self;
  const tackroom_attempt *attempt = job->attempt;
  tackroom_str prompt = attempt->prompt;
  char line[4096];

  if (tackroom_str_is(prompt, "read")) {
    use(job, self->turn->call_tool, "{\"name\": \"read\", \"args\": {\"path\": \"note.txt\"}}");
    say(job, job->text);
  } else if (tackroom_str_is(prompt, "stamp")) {
    use(job, self->turn->call_tool, "{\"name\": \"stamp\", \"args\": {\"word\": \"paid\"}}");
    say(job, job->text);
  } else if (tackroom_str_is(prompt, "history")) {
    use(job, self->turn->read_history, "");
    say(job, field(job->json, "summary"));
    tackroom_str rest = field(job->json, "messages");
    for (tackroom_str message; (message = next(&rest)).len;) {
      snprintf(line, sizeof line, "|%.*s:%.*s", FMT(field(message, "role")),
               FMT(field(message, "text")));
      say(job, S(line));
    }
  } else if (tackroom_str_is(prompt, "ask")) {
    use(job, self->turn->ask_user, "{\"questions\": [{\"id\": \"ink\", \"question\": \"Which ink?\"}]}");
    say(job, field(job->json, "ink"));
  } else if (tackroom_str_is(prompt, "approve")) {
    use(job, self->turn->request_approval, "{\"tool\": \"erase\", \"summary\": \"a page\"}");
    say(job, field(job->json, "approved"));
  } else if (tackroom_str_is(prompt, "plan")) {
    use(job, self->plan->observability, "");
    say(job, field(job->json, "resolvedRef"));
  } else if (tackroom_str_is(prompt, "wait")) {
    note(self, "waiting", attempt->session);
    pthread_mutex_lock(&self->lock);
    while ((job->status = self->calls->state(self->host, job->id)) == TACKROOM_OK) {
      pthread_cond_wait(&self->changed, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    note(self, "cancelled", attempt->session);
  } else {
    say(job, prompt);
    for (size_t at = 0; at < attempt->images_len; at++) {
      const tackroom_media *image = &attempt->images[at];
      snprintf(line, sizeof line, " %.*s:%zu", FMT(image->mime), image->len);
      say(job, S(line));
    }
  }
}

static void *work(void *ctx) {
  job *job = ctx;
  ledger *self = job->self;
  long page = number(field(field(field(job->attempt->json, "binding"), "data"), "page")) + 1;
  char line[64];

  snprintf(line, sizeof line, "{\"page\": %ld}", page);
  use(job, self->turn->save_binding, line);
  emit(job, "{\"type\": \"reasoning\", \"text\": \"Turning the page\"}");
  snprintf(line, sizeof line, "%ld. ", page);
  say(job, S(line));
  if (job->status == TACKROOM_OK) answer(job);
  emit(job, "{\"type\": \"provider_state\", \"state\": {\"seal\": \"wax\"}}");
  emit(job, "{\"type\": \"usage\", \"inputTokens\": 3, \"cachedInputTokens\": 1, \"outputTokens\": 2}");
  finish(self, job->id, job->status, "", "");

  free((void *)job->text.ptr);
  free((void *)job->json.ptr);
  free(job);
  pthread_mutex_lock(&self->lock);
  self->threads--;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

static tackroom_status supports(void *self, uint64_t call, const tackroom_model_query *query) {
  if (!tackroom_str_is(query->provider, "ledger")) return TACKROOM_UNSUPPORTED;
  return finish(self, call, TACKROOM_OK, "", "{\"priority\": 7}");
}

static tackroom_status run_attempt(void *object, uint64_t call, const tackroom_attempt *attempt) {
  ledger *self = object;
  if (tackroom_str_is(attempt->model, "busy")) {
    return finish(self, call, TACKROOM_FAILED, "the ledger is busy", "{\"kind\": \"overloaded\"}");
  }
  job *started = malloc(sizeof *started);
  if (!started) return TACKROOM_FAILED;
  *started = (job){.self = self, .id = call, .attempt = attempt};
  pthread_t thread;
  pthread_mutex_lock(&self->lock);
  int failed = pthread_create(&thread, NULL, work, started);
  self->threads += !failed;
  pthread_mutex_unlock(&self->lock);
  if (failed) free(started);
  else pthread_detach(thread);
  return failed ? TACKROOM_FAILED : TACKROOM_OK;
}

static tackroom_status compact(void *object, uint64_t call, const tackroom_attempt *attempt) {
  ledger *self = object;
  char event[128];
  snprintf(event, sizeof event,
           "{\"type\": \"compaction\", \"summary\": \"carried forward\", \"through\": %ld}",
           number(field(attempt->json, "historyCursor")));
  self->turn->emit(self->host, call, S(event));
  return finish(self, call, TACKROOM_OK, "", "");
}

static tackroom_status reset(void *self, uint64_t call, tackroom_str json) {
  int deleted = tackroom_str_is(field(json, "delete"), "true");
  note(self, deleted ? "delete" : "reset", field(field(json, "binding"), "page"));
  return finish(self, call, TACKROOM_OK, "", "");
}

static tackroom_status steer(void *self, uint64_t call, tackroom_str run, tackroom_str text) {
  (void)run;
  note(self, "steer", text);
  return finish(self, call, TACKROOM_OK, "", "");
}

static tackroom_status diagnose(void *self, uint64_t call) {
  return finish(self, call, TACKROOM_OK, "", "{\"version\": \"ledger 1.0\"}");
}

static tackroom_status transform(void *self, uint64_t call, const tackroom_tool_result_event *event) {
  if (!tackroom_str_is(event->result.text, "DRAFT")) return TACKROOM_UNCHANGED;
  return finish(self, call, TACKROOM_OK, "(a draft)", "");
}

static tackroom_status execute(void *self, uint64_t call, tackroom_str args, tackroom_str json) {
  char text[256];
  snprintf(text, sizeof text, "%.*s in %.*s", FMT(field(args, "word")), FMT(field(json, "session")));
  return finish(self, call, TACKROOM_OK, text, "{\"details\": {\"ink\": \"red\"}}");
}

static tackroom_status agent_end(void *self, uint64_t call, tackroom_str json) {
  note(self, "end", field(json, "status"));
  return finish(self, call, TACKROOM_OK, "", "");
}

static void cancel(void *ctx, uint64_t call) {
  ledger *self = ctx;
  (void)call;
  pthread_mutex_lock(&self->lock);
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  static const tackroom_reset_table resets = {reset};
  static const tackroom_compact_table compacts = {compact};
  static const tackroom_steer_table steers = {steer};
  static const tackroom_diagnose_table diagnoses = {diagnose};
  static const tackroom_middleware_table middleware = {transform};
  static const tackroom_tool_table tool = {execute};
  static const tackroom_agent_end_table ends = {agent_end};
  static const tackroom_cancel_table cancels = {cancel};
  (void)ctx;
  if (!strcmp(name, "harness/1")) return &harness;
  if (!strcmp(name, "harness.reset/1")) return &resets;
  if (!strcmp(name, "harness.compact/1")) return &compacts;
  if (!strcmp(name, "harness.steer/1")) return &steers;
  if (!strcmp(name, "harness.diagnose/1")) return &diagnoses;
  if (!strcmp(name, "middleware/1")) return &middleware;
  if (!strcmp(name, "tool/1")) return &tool;
  if (!strcmp(name, "agent_end/1")) return &ends;
  if (!strcmp(name, "cancel/1")) return &cancels;
  return NULL;
}

static void shut_down(void *ctx) {
  ledger *self = ctx;
  pthread_mutex_lock(&self->lock);
  while (self->threads) pthread_cond_wait(&self->changed, &self->lock);
  pthread_mutex_unlock(&self->lock);
  pthread_cond_destroy(&self->changed);
  pthread_mutex_destroy(&self->lock);
  free(self);
}

TACKROOM_ENTRY(ledger, host, plugin) {
  const tackroom_registry_table *registry = host->get_table(host->ctx, "registry/1");
  ledger *self = calloc(1, sizeof *self);
  if (!self) return registry->refuse(host->ctx, S("out of memory"));
  self->host = host->ctx;
  self->calls = host->get_table(host->ctx, "call/1");
  self->turn = host->get_table(host->ctx, "attempt/1");
  self->plan = host->get_table(host->ctx, "plan/1");
  self->log = host->get_table(host->ctx, "log/1");
  snprintf(self->journal, sizeof self->journal, "%.*s",
           FMT(field(field(host->info, "config"), "journal")));
  pthread_mutex_init(&self->lock, NULL);
  pthread_cond_init(&self->changed, NULL);

  registry->register_provider(host->ctx, S("{\"id\": \"ledger\", \"models\": [{\"id\": \"any\"}]}"));
  registry->register_agent_harness(
      host->ctx, self, S("{\"id\": \"ledger\", \"canCompact\": true, \"canSteer\": true}"));
  registry->register_agent_tool_result_middleware(host->ctx, self, S("{\"tools\": [\"read\"]}"));
  registry->register_tool(host->ctx, self,
                          S("{\"name\": \"stamp\", \"description\": \"Stamps a word.\","
                            " \"inputSchema\": {\"type\": \"object\"}, \"readOnly\": true}"));
  registry->on_agent_end(host->ctx, self);
  self->log->log(host->ctx, 2, S("ledger"), S("the ledger is open"));
  *plugin = (tackroom_plugin){self, get_table, shut_down};
  return TACKROOM_OK;
}
