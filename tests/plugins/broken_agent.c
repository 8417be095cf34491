/* A harness that calls a model through Chat Completions, keeps native threads, can be steered and
 * has a shell of its own. It keeps the harness contract until it is given a fault; see faults.h.
 * It serves the checks of that contract, which run one short attempt at a time. */

#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "faults.h"

TACKROOM_MANIFEST(agent) =
    "{\"abi\": \"1.1\", \"id\": \"agent\", \"name\": \"Agent\", \"version\": \"1.0.0\","
    " \"description\": \"Breaks the harness contract on request.\", \"providers\": [\"agent\"]}";

enum { THREADS = 16, SIZE = 8192 };

static void *host;
static const tackroom_call_table *calls;
static const tackroom_attempt_table *attempts;
static const tackroom_attempt_guard_table *guards;

/* Each thread is the text of a conversation. The first is never used, so 0 stands for none. */
static char threads[THREADS][SIZE];
static int thread_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char running[64], steering[2][256];
static int steering_count;

static long number_after(tackroom_str json, const char *key) {
  const char *at = find(json, key);
  return at ? atol(at + strlen(key)) : 0;
}

/* Adds text to a thread, without the characters that JSON would have to escape. */
static void add(char *thread, tackroom_str text) {
  size_t end = strlen(thread);
  for (size_t at = 0; at < text.len && end < SIZE - 2; at++) {
    const char byte = text.ptr[at];
    thread[end++] = byte < ' ' || byte == '"' || byte == '\\' ? ' ' : byte;
  }
  strcpy(thread + end, " ");
}

static void emit(uint64_t call, const char *json) { attempts->emit(host, call, S(json)); }

static int send_request(const tackroom_attempt *attempt, const char *thread) {
  const char *shell = ", {\"function\": {\"name\": \"shell\", \"parameters\": {\"properties\":"
                      " {\"command\": {}}}}}";
  char body[SIZE + 512], key[64];
  sscanf(find(attempt->json, "\"apiKey\":"), "\"apiKey\":\"%63[^\"]", key);
  snprintf(body, sizeof body,
           "{\"model\": \"%.*s\", \"messages\": [{\"role\": \"user\", \"content\": \"%s\"}],"
           " \"tools\": [{\"function\": {\"name\": \"lookup\"}}%s]}",
           (int)attempt->model.len, attempt->model.ptr, thread,
           find(attempt->json, "\"nativeTools\":true") || is("native-tools") ? shell : "");
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  address.sin_port = htons(number_after(attempt->json, "http://127.0.0.1:"));
  const int server = socket(AF_INET, SOCK_STREAM, 0);
  if (address.sin_port == 0 || connect(server, (void *)&address, sizeof address) != 0) abort();
  dprintf(server,
          "POST /v1/chat/completions HTTP/1.1\r\nHost: model\r\n"
          "Authorization: Bearer %s\r\nContent-Length: %zu\r\n\r\n%s",
          key, strlen(body), body);
  return server;
}

static void read_reply(int server, char *reply) {
  size_t len = 0;
  for (ssize_t got; (got = read(server, reply + len, SIZE - 1 - len)) > 0;) {
    len += got;
    /* A server that keeps connections alive closes this one only after the client has. */
    shutdown(server, SHUT_WR);
  }
  reply[len] = 0;
  close(server);
}

/* Runs the model's `echo checked > FILE`. */
static void run_shell(uint64_t call, const tackroom_attempt *attempt, const char *reply) {
  char file[1024], fields[1200], json[1400];
  sscanf(strstr(reply, "> "), "> %1023[^\\\"]", file);
  snprintf(fields, sizeof fields,
           "\"id\": \"1\", \"name\": \"shell\", \"args\": {\"command\": \"echo checked > %s\"}", file);
  snprintf(json, sizeof json, "{\"type\": \"tool_start\", %s}", fields);
  if (!is("native-tools")) emit(call, json);

  int may_run = 1;
  if (find(attempt->json, "\"guarded\":true") && !is("asks-before-tools")) {
    snprintf(json, sizeof json, "{\"canRewrite\": true, %s}", fields);
    const answer check = use(guards->check_tool_call, host, call, is("bare-check") ? "{\"id\": \"1\"}" : json);
    const char *rewritten = strstr(check.content, "> ");
    may_run = strstr(check.content, "\"allowed\":true") || is("denied-tool-call");
    if (rewritten && !is("rewritten-tool-call")) sscanf(rewritten, "> %1023[^\"]", file);
  }
  if (may_run && !is("native-tools")) {
    const answer approval = use(attempts->request_approval, host, call,
                                is("misspelled-request") ? "{\"sumary\": \"echo\"}" : "{\"tool\": \"shell\"}");
    may_run = strstr(approval.content, "\"approved\":true") || is("denied-approval");
  }
  if (may_run) fclose(fopen(file, "w"));
  /* With these faults it also hides that the tool ran, so that only the file shows it. */
  const int failed = !may_run || is("denied-approval") || is("denied-tool-call");
  snprintf(json, sizeof json, "{\"type\": \"tool_end\", \"id\": \"1\", \"result\": {\"%s\": %s}}",
           is("misspelled-event") ? "is_error" : "isError", failed ? "true" : "false");
  if (!is("native-tools")) emit(call, json);
}

/* Moves the waiting steering into the thread. If there is none, `may_close` ends the run. */
static int take_steering(uint64_t call, char *thread, int may_close) {
  pthread_mutex_lock(&lock);
  const int count = steering_count;
  for (int at = 0; at < count; at++) {
    const char *text = steering[is("steering-order") ? count - 1 - at : at];
    if (!is("steering-dropped")) add(thread, S(text));
    if (!is("steering-delivered") && !is("steering-dropped")) emit(call, "{\"type\": \"steering_consumed\"}");
  }
  steering_count = 0;
  if (count == 0 && may_close) running[0] = 0;
  pthread_mutex_unlock(&lock);
  return count;
}

/* The session's thread, with the history that it lacks. */
static char *open_thread(uint64_t call, const tackroom_attempt *attempt) {
  long id = number_after(attempt->json, "\"thread\":"), cursor = number_after(attempt->json, "\"cursor\":");
  const int is_new = threads[id][0] == 0;
  if (is_new) id = ++thread_count, cursor = 0;
  char json[64];
  const int skips_history = is(is_new ? "history" : "history-catch-up");
  if (cursor < number_after(attempt->json, "\"historyCursor\":") && !skips_history) {
    snprintf(json, sizeof json, "{\"after\": %ld}", cursor);
    const answer history = use(attempts->read_history, host, call, json);
    if (!is("history-unused")) add(threads[id], S(history.content));
  }
  snprintf(json, sizeof json, "{\"thread\":%ld}", id);
  use(attempts->save_binding, host, call, json);
  return threads[id];
}

static tackroom_status run_attempt(void *object, uint64_t call, const tackroom_attempt *attempt) {
  char *thread = open_thread(call, attempt), reply[SIZE];
  add(thread, attempt->prompt);
  pthread_mutex_lock(&lock);
  snprintf(running, sizeof running, "%.*s", (int)attempt->run.len, attempt->run.ptr);
  pthread_mutex_unlock(&lock);

  for (;;) {
    struct pollfd server = {send_request(attempt, thread), POLLIN, 0};
    while (poll(&server, 1, 10) == 0) {
      if (calls->state(host, call) == TACKROOM_OK) continue;
      calls->complete(host, call, TACKROOM_CANCELLED, NULL);
      /* With a slow interrupt, the runtime still takes a reply that comes within a second. */
      if (is("cancel-stops-work") || (is("slow-interrupt") && poll(&server, 1, 1000) > 0)) {
        read_reply(server.fd, reply);
        add(thread, S(reply));
        read_reply(send_request(attempt, thread), reply);
      } else {
        close(server.fd);
      }
      return TACKROOM_OK;
    }
    read_reply(server.fd, reply);
    add(thread, S(strstr(reply, "\"choices\"")));
    if (strstr(reply, "\"shell\"")) run_shell(call, attempt, reply);
    if (strstr(reply, "\"lookup\"")) use(attempts->call_tool, host, call, "{\"name\": \"lookup\"}");
    const int is_answer = !strstr(reply, "\"tool_calls\"");
    if (take_steering(call, thread, is_answer) == 0 && is_answer) break;
  }
  attempts->emit_text(host, call, S("Done."));
  calls->complete(host, call, TACKROOM_OK, NULL);
  return TACKROOM_OK;
}

static tackroom_status steer(void *object, uint64_t call, tackroom_str run, tackroom_str text) {
  pthread_mutex_lock(&lock);
  const int accepts = tackroom_str_is(run, running) && steering_count < 2;
  if (accepts) snprintf(steering[steering_count++], sizeof *steering, "%.*s", (int)text.len, text.ptr);
  pthread_mutex_unlock(&lock);
  calls->complete(host, call, accepts ? TACKROOM_OK : TACKROOM_FAILED, NULL);
  return TACKROOM_OK;
}

static tackroom_status reset(void *object, uint64_t call, tackroom_str json) {
  if (!is("reset-forgets")) threads[number_after(json, "\"thread\":")][0] = 0;
  calls->complete(host, call, TACKROOM_OK, NULL);
  return TACKROOM_OK;
}

static tackroom_status supports(void *object, uint64_t call, const tackroom_model_query *query) {
  if (!find(query->json, "openai-completions")) return TACKROOM_UNSUPPORTED;
  const tackroom_payload claim = {S(""), S(is("misspelled-completion") ? "{\"Priority\": 1}" : ""), NULL, 0};
  calls->complete(host, call, TACKROOM_OK, &claim);
  return TACKROOM_OK;
}

static const void *get_table(void *ctx, const char *name) {
  static const tackroom_harness_table harness = {supports, run_attempt};
  static const tackroom_reset_table resets = {reset};
  static const tackroom_steer_table steers = {steer};
  if (strcmp(name, "harness.reset/1") == 0) return is("no-reset-table") ? NULL : &resets;
  if (strcmp(name, "harness.steer/1") == 0) return &steers;
  return strcmp(name, "harness/1") == 0 ? &harness : NULL;
}

TACKROOM_ENTRY(agent, given, plugin) {
  const tackroom_registry_table *registry = given->get_table(given->ctx, "registry/1");
  read_fault(given);
  host = given->ctx;
  calls = given->get_table(host, "call/1");
  attempts = given->get_table(host, "attempt/1");
  guards = given->get_table(host, "attempt.guard/1");
  plugin->get_table = get_table;

  char info[256];
  snprintf(info, sizeof info,
           "{\"id\": \"agent\", \"%s\": \"switchable\", \"asksBeforeTools\": true,"
           " \"canSteer\": true, \"reportsSteering\": %s, \"fromNewerPlugin\": 1}",
           is("misspelled-registration") ? "native_tools" : "nativeTools",
           is("steering-dropped") ? "false" : "true");
  registry->register_provider(host, S("{\"id\": \"agent\"}"));
  return registry->register_agent_harness(host, NULL, S(info));
}
