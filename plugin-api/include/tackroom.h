/* tackroom.h: ABI 1 between the Tackroom host and its plugins. C99 or C++.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 * Generated from the tackroom-abi crate; do not edit.
 *
 * A plugin is one shared library with two exports, which the macros at the end of this file write:
 *
 *     TACKROOM_MANIFEST(hello) = "{\"abi\": \"1.1\", \"id\": \"hello\", ...}";
 *     TACKROOM_ENTRY(hello, host, plugin) { ... }
 *
 * The host reads the manifest from the file, before any of the library's code runs. Its fields are
 * `abi`, `id`, `name`, `version`, `description` and, optionally, `host`, `requires`, `harnesses`,
 * `providers`, `anyProviderWhenNamed`, `idsFromConfig`, `configSchema` and
 * `contracts.agentToolResultMiddleware`.
 *
 * These rules hold for every function.
 *
 * Tables.   Each side fetches the other's function tables by name. A released table never changes;
 *           a new ability is a new table, and null means that the other side does not have it.
 * Structs.  None ever gains a field. What a later version adds comes in JSON or in a new table.
 * Memory.   Nothing changes owner. Whoever receives a pointer copies what it wants to keep.
 * Text.     UTF-8 with a length, not NUL-terminated. Structure is JSON, in which both sides ignore
 *           fields that they do not know. Its spacing, escapes and order of fields may change, so
 *           read it with a parser.
 * Calls.    The host gives each call into the plugin an id that is never used again. The plugin
 *           either returns a final status other than TACKROOM_OK, or returns TACKROOM_OK and calls
 *           `complete` exactly once: before it returns or later, on any thread. A second
 *           completion, or any use of the id after it, does nothing and gets TACKROOM_GONE. A status
 *           that is returned has no payload: to say why a call failed, complete it.
 * Threads.  The host calls on any thread, concurrently, and holds no lock while it does. A plugin
 *           may call the host from any thread, inside a call or not.
 * Cancel.   A request: the plugin winds down and completes the call as TACKROOM_CANCELLED. The
 *           host stops waiting 2 seconds later, whatever the plugin does.
 * Faults.   No exception or panic may cross the boundary. The host checks for null pointers and
 *           for text that is not UTF-8, and fails the one call. A crash ends the process that the
 *           plugin runs in.
 */

#ifndef TACKROOM_H
#define TACKROOM_H

#include <stddef.h>
#include <stdint.h>

/**
 * The ABI's major version. A host loads only plugins with the same one.
 */
#define TACKROOM_ABI_MAJOR 1

/**
 * The ABI's minor version, which counts added tables. Any minor loads in any host.
 */
#define TACKROOM_ABI_MINOR 1

/**
 * How a call went. A status that the receiver does not know is a failure.
 */
typedef uint32_t tackroom_status;

/**
 * UTF-8 text, not terminated. When `len` is 0, `ptr` may be null or any other value.
 */
typedef struct tackroom_str {
  /**
   * The first byte.
   */
  const char *ptr;
  /**
   * The number of bytes.
   */
  size_t len;
} tackroom_str;

/**
 * The host, as one instance of a plugin sees it. The plugin may copy `ctx` and `get_table`.
 */
typedef struct tackroom_host {
  /**
   * The first argument of every host function. It may be no address, and is safe to pass for ever.
   */
  void *ctx;
  /**
   * Fetches one of the host's tables by name.
   *
   * Thread:    any. Never blocks.
   * Ownership: `name` is NUL-terminated and borrowed for this call. The table is the host's.
   * Lifetime:  the table is valid, and unchanged, until the process ends.
   * Returns:   null if this host has no such table. Those of ABI 1.0 are always there. A later
   *            one names its ABI, and may be missing even if the manifest `requires` it, because
   *            a host of ABI 1.0 ignores that field.
   */
  const void *(*get_table)(void *ctx, const char *name);
  /**
   * `{"config", "dataDir", "pluginDir", "hostVersion"}`, valid until the entry returns. `config`
   * is the operator's, checked against the manifest's schema. `dataDir` is a private place for
   * the plugin's files, which it creates if it needs it. Since ABI 1.1, `config` has the
   * schema's defaults, and `pluginDir` is the folder of the library, which must not be changed.
   */
  struct tackroom_str info;
} tackroom_host;

/**
 * One instance of a plugin. The host passes it zeroed, and the entry fills it in.
 */
typedef struct tackroom_plugin {
  /**
   * The first argument of `get_table`, `shutdown` and `cancel`. The host never looks at it.
   */
  void *ctx;
  /**
   * Fetches one of the plugin's tables by name. Required.
   *
   * Thread:    the one that called the entry, straight after it. Must not block.
   * Ownership: `name` is NUL-terminated and borrowed for this call. The table is the plugin's.
   * Lifetime:  the table must stay valid, and unchanged, until `shutdown`.
   * Returns:   null for any name that the plugin does not know.
   */
  const void *(*get_table)(void *ctx, const char *name);
  /**
   * Ends the instance: it stops its threads and child processes and frees what it holds.
   * May be null.
   *
   * Thread:    any, while no other function of this instance is running. May block briefly;
   *            the host waits 3 seconds at most.
   * Ownership: the plugin frees `ctx` and whatever it registered.
   * Lifetime:  called at most once, and only if the entry returned TACKROOM_OK. Calls that are
   *            still open were cancelled before. The library itself is never unloaded.
   */
  void (*shutdown)(void *ctx);
} tackroom_plugin;

/**
 * The exported function `tackroom_entry_<name>`: creates an instance and registers what it has.
 *
 * Thread:    any. May block briefly. It may be called again, concurrently too, and each call
 *            makes an independent instance: keep state in `plugin->ctx`, not in globals.
 * Ownership: both structs are the host's, borrowed for this call.
 * Lifetime:  the instance lives until its `shutdown`.
 * Returns:   TACKROOM_OK. With anything else the host refuses the plugin and keeps nothing of
 *            what it registered.
 */
typedef tackroom_status (*tackroom_entry)(const struct tackroom_host *host,
                                          struct tackroom_plugin *plugin);

/**
 * The host's table `"registry/1"`.
 *
 * Each `register` function takes an `object`, which the host hands back as the first argument of
 * the functions in the matching plugin table. One failed registration refuses the whole plugin.
 */
typedef struct tackroom_registry_table {
  /**
   * Registers a harness, served by the plugin's `"harness/1"`. `json` is `{"id", "label",
   * "nativeTools": "none" | "switchable" | "always", "hasOwnSandbox", "canCompact", "canSteer",
   * "reportsSteering", "ignoresWorkspace", "asksBeforeTools", "readsWorkspaceInstructions"}`;
   * only `id` is required.
   *
   * - `hasOwnSandbox`: native tools run commands in the runtime's own sandbox. When an attempt
   *   ends, the host undoes any Git setting that those commands added.
   * - `reportsSteering`: the harness emits `steering_consumed`. If it does not, the host stores
   *   steering text at the moment when `steer` accepts it.
   * - `ignoresWorkspace`: the harness reaches the workspace only through host tools. The host
   *   then creates a session's own folder only when a tool is called.
   * - `asksBeforeTools`: the harness calls `check_tool_call` before each call of its own tools.
   *   Without it, those tools must be off while a guard is enabled.
   * - `readsWorkspaceInstructions`: the runtime reads the workspace's `AGENTS.md` or `CLAUDE.md`
   *   by itself. Without it, the host adds that file to the attempt's instructions.
   *
   * Thread:    any, until the entry returns. Never blocks.
   * Ownership: `json` is borrowed for this call. `object` stays the plugin's and may be null.
   * Lifetime:  `object` must stay valid until `shutdown`.
   * Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
   */
  tackroom_status (*register_agent_harness)(void *host, void *object, struct tackroom_str json);
  /**
   * Registers a provider. `json` is `{"id", "label", "models": [{"id", "name",
   * "contextWindow", "maxTokens"}], "baseUrl", "api", "apiKeyEnv", "loginHarness"}`; only `id`
   * is required.
   *
   * Thread:    any, until the entry returns. Never blocks.
   * Ownership: `json` is borrowed for this call.
   * Lifetime:  the provider is listed until `shutdown`.
   * Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
   */
  tackroom_status (*register_provider)(void *host, struct tackroom_str json);
  /**
   * Registers middleware, served by the plugin's `"middleware/1"`, for the runtimes in the
   * manifest's `contracts.agentToolResultMiddleware`. `json` is `{"tools": [glob]}`; without
   * globs it sees every tool.
   *
   * Thread:    any, until the entry returns. Never blocks.
   * Ownership: `json` is borrowed for this call. `object` stays the plugin's and may be null.
   * Lifetime:  `object` must stay valid until `shutdown`.
   * Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
   */
  tackroom_status (*register_agent_tool_result_middleware)(void *host,
                                                           void *object,
                                                           struct tackroom_str json);
  /**
   * Registers a tool, served by the plugin's `"tool/1"`. `json` is `{"name", "description",
   * "inputSchema", "readOnly"}`.
   *
   * Thread:    any, until the entry returns. Never blocks.
   * Ownership: `json` is borrowed for this call. `object` stays the plugin's and may be null.
   * Lifetime:  `object` must stay valid until `shutdown`.
   * Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
   */
  tackroom_status (*register_tool)(void *host, void *object, struct tackroom_str json);
  /**
   * Registers a hook for finished turns, served by the plugin's `"agent_end/1"`.
   *
   * Thread:    any, until the entry returns. Never blocks.
   * Ownership: `object` stays the plugin's and may be null.
   * Lifetime:  `object` must stay valid until `shutdown`.
   * Returns:   TACKROOM_OK; TACKROOM_GONE after the entry has returned.
   */
  tackroom_status (*on_agent_end)(void *host, void *object);
  /**
   * Refuses the plugin, with a reason for the operator. The entry should return its result.
   *
   * Thread:    any, until the entry returns. Never blocks.
   * Ownership: `reason` is borrowed for this call.
   * Lifetime:  the refusal is final for this instance.
   * Returns:   TACKROOM_FAILED.
   */
  tackroom_status (*refuse)(void *host, struct tackroom_str reason);
} tackroom_registry_table;

/**
 * A file's content with its type.
 */
typedef struct tackroom_media {
  /**
   * The media type, such as `image/png`.
   */
  struct tackroom_str mime;
  /**
   * The first byte; may be null when `len` is 0.
   */
  const uint8_t *data;
  /**
   * The number of bytes.
   */
  size_t len;
} tackroom_media;

/**
 * What a completion carries. A null payload is an empty one, and empty JSON stands for `{}`.
 *
 * A tool result is a payload: its text, its media, and the JSON `{"isError", "details"}`.
 */
typedef struct tackroom_payload {
  /**
   * Bulk text, or the message of a failure.
   */
  struct tackroom_str text;
  /**
   * Structure.
   */
  struct tackroom_str json;
  /**
   * Files; may be null when `media_len` is 0.
   */
  const struct tackroom_media *media;
  /**
   * The number of files.
   */
  size_t media_len;
} tackroom_payload;

/**
 * The host's table `"call/1"`: the end of every call into the plugin.
 */
typedef struct tackroom_call_table {
  /**
   * Completes a call, exactly once.
   *
   * Thread:    any, also inside the function that started the call. Never blocks, and calls
   *            nothing in the plugin.
   * Ownership: `payload` may be null and is borrowed for this call.
   * Lifetime:  the call's arguments end here, or when the starting function returns if that
   *            is later. Services that are still open complete as TACKROOM_CANCELLED.
   * Returns:   TACKROOM_OK; TACKROOM_GONE if the call was over already; TACKROOM_INVALID for a
   *            malformed payload, which completes the call as failed.
   */
  tackroom_status (*complete)(void *host,
                              uint64_t call,
                              tackroom_status status,
                              const struct tackroom_payload *payload);
  /**
   * Says whether a call should go on, for plugins that poll and have no `"cancel/1"`.
   *
   * Thread:    any. Never blocks.
   * Ownership: nothing changes hands.
   * Lifetime:  any time, also after the call is over.
   * Returns:   TACKROOM_OK; TACKROOM_CANCELLED if it should wind down and complete;
   *            TACKROOM_GONE if it is over.
   */
  tackroom_status (*state)(void *host, uint64_t call);
} tackroom_call_table;

/**
 * Where the answer of a service goes.
 */
typedef struct tackroom_completion {
  /**
   * The first argument of `done`. The host never looks at it.
   */
  void *ctx;
  /**
   * Takes the answer. If this is null, the service runs and its answer is dropped.
   *
   * Thread:    any, perhaps inside the function that started the service. So hold no lock that
   *            this takes while you start one. It should return soon, and may call the host.
   * Ownership: `payload` is never null and is borrowed for this call.
   * Lifetime:  called exactly once per service, also when the attempt has ended meanwhile, so
   *            this is the place to free `ctx`. Open services complete before `shutdown`.
   */
  void (*done)(void *ctx, tackroom_status status, const struct tackroom_payload *payload);
} tackroom_completion;

/**
 * The host's table `"attempt/1"`: what a harness can do while an attempt runs.
 *
 * `attempt` is the id of the `run_attempt` or `compact` call. A malformed argument to any of
 * these fails the attempt. A service completes with TACKROOM_OK and the stated payload, or with
 * TACKROOM_FAILED, TACKROOM_INVALID, TACKROOM_CANCELLED or TACKROOM_GONE.
 */
typedef struct tackroom_attempt_table {
  /**
   * Streams a piece of the reply. A piece ends between characters, never inside one.
   *
   * Thread:    any; pieces are kept in the order of the calls. Never blocks.
   * Ownership: `text` is borrowed for this call.
   * Lifetime:  until the attempt is completed.
   * Returns:   TACKROOM_OK; TACKROOM_CANCELLED if the attempt should wind down;
   *            TACKROOM_INVALID; TACKROOM_GONE.
   */
  tackroom_status (*emit_text)(void *host, uint64_t attempt, struct tackroom_str text);
  /**
   * Reports any other event. `json` has a `type`, and unknown types are ignored:
   * `supersede`, `message_end`, `reasoning {text}`, `plan {text}`, `progress {text}`,
   * `notice {text}`,
   * `tool_start {id, name, args}`, `tool_end {id, result: {text, isError, details, media}}`,
   * `usage {inputTokens, cachedInputTokens, outputTokens}`, `compaction {summary, through}`,
   * `provider_state {state}`, `steering_consumed`.
   *
   * A harness that declares `reportsSteering` emits `steering_consumed` once for each text that
   * `steer` accepted, in order, when the model gets that text. The host stores the text there,
   * and delivers it again if it is never consumed. The event may come before `steer` completes.
   *
   * Thread:    any; events are kept in the order of the calls. Never blocks.
   * Ownership: `json` is borrowed for this call.
   * Lifetime:  until the attempt is completed.
   * Returns:   as `emit_text`.
   */
  tackroom_status (*emit)(void *host, uint64_t attempt, struct tackroom_str json);
  /**
   * Runs a host tool, `{"id", "name", "args"}`, with policy, approval and middleware, and
   * records it. The payload is a tool result; a denied or failed call is one too.
   *
   * Thread:    any. Never blocks. Several calls may be open at once.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*call_tool)(void *host,
                    uint64_t attempt,
                    struct tackroom_str json,
                    struct tackroom_completion completion);
  /**
   * Asks whether a native tool may act, `{"tool", "summary", "details"}`. The payload's JSON
   * is `{"approved", "reason"}`; any other status is a no.
   *
   * An action that stays within the attempt's sandbox may add `"equivalents": [{"tool",
   * "command", "path"}]`, the calls of host tools that would do the same. The host may then
   * approve it by a rule, without asking anybody.
   *
   * Thread:    any. Never blocks.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*request_approval)(void *host,
                           uint64_t attempt,
                           struct tackroom_str json,
                           struct tackroom_completion completion);
  /**
   * Asks the user, `{"questions": [{"id", "header", "question", "options": [{"label",
   * "description"}], "isOther", "isSecret"}]}`. The payload's JSON maps each id to its answer,
   * or to null.
   *
   * Thread:    any. Never blocks.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*ask_user)(void *host,
                   uint64_t attempt,
                   struct tackroom_str json,
                   struct tackroom_completion completion);
  /**
   * Reads the session as it was before this turn, `{"after", "maxTokens", "raw"}`. The
   * payload's JSON is `{"summary", "truncated", "messages": [{"id", "role", "text", "images",
   * "toolCalls", "toolCallId", "toolName", "isError", "providerState"}]}`.
   *
   * Thread:    any. Never blocks.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*read_history)(void *host,
                       uint64_t attempt,
                       struct tackroom_str json,
                       struct tackroom_completion completion);
  /**
   * Stores any JSON value as this harness's binding for the session; `null` clears it. Save it
   * in every attempt that uses the native thread, as soon as the thread exists. The payload is
   * empty; wait for it before you complete the attempt.
   *
   * The host offers a binding only with a cursor that is true of its thread:
   *
   * - The cursor moves to the attempt's last stored message if the attempt saved the binding and
   *   then completed, failed because of the model, or was cancelled after some output.
   * - The cursor stays if the attempt completed without saving.
   * - After any other end, the host calls `reset` with the binding and offers none. That is a
   *   crash, a `harness_failure`, a cancel before any output, or a failure without saving. The
   *   host does the same if an earlier attempt of a fallback chain has given the thread this
   *   turn's prompt.
   *
   * Thread:    any. Never blocks.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*save_binding)(void *host,
                       uint64_t attempt,
                       struct tackroom_str json,
                       struct tackroom_completion completion);
  /**
   * Withdraws the open services of this attempt whose completion has this `ctx`, such as a
   * question that the runtime no longer asks. Each still completes, as TACKROOM_CANCELLED
   * unless its answer was already on the way.
   *
   * Thread:    any. Never blocks.
   * Ownership: `ctx` is only compared.
   * Lifetime:  any time; it does nothing if no such service is open.
   */
  void (*withdraw)(void *host, uint64_t attempt, void *ctx);
} tackroom_attempt_table;

/**
 * A log level: 1 error, 2 warning, 3 information, 4 debug, 5 trace.
 */
typedef uint32_t tackroom_log_level;

/**
 * The host's table `"log/1"`.
 */
typedef struct tackroom_log_table {
  /**
   * The most detailed level that the host's log keeps from plugins; 0 if it keeps nothing.
   *
   * Thread:    any. Never blocks.
   * Ownership: nothing changes hands.
   * Lifetime:  any time.
   */
  tackroom_log_level (*max_level)(void *host);
  /**
   * Writes one record to the host's log, under the plugin's id. `target` names the part of the
   * plugin that speaks, and may be empty. Malformed text is dropped.
   *
   * Thread:    any. Blocks no longer than a write to standard error.
   * Ownership: both texts are borrowed for this call.
   * Lifetime:  any time, also after `shutdown`.
   */
  void (*log)(void *host,
              tackroom_log_level level,
              struct tackroom_str target,
              struct tackroom_str message);
} tackroom_log_table;

/**
 * The model that a harness is asked about.
 */
typedef struct tackroom_model_query {
  /**
   * The provider id, in lower case.
   */
  struct tackroom_str provider;
  /**
   * The model id, without the provider.
   */
  struct tackroom_str model;
  /**
   * `{"endpoint": {"baseUrl", "api", "custom"}, "hasApiKey", "explicit"}`, where `explicit`
   * says that the operator's policy names this harness.
   */
  struct tackroom_str json;
} tackroom_model_query;

/**
 * One try at answering a turn, on one model and one harness.
 */
typedef struct tackroom_attempt {
  /**
   * What the user said, after any context that prompt hooks have added.
   */
  struct tackroom_str prompt;
  /**
   * The instructions for the model, with the workspace's `AGENTS.md`; empty if there are none.
   */
  struct tackroom_str instructions;
  /**
   * The provider id, in lower case.
   */
  struct tackroom_str provider;
  /**
   * The model id, without the provider.
   */
  struct tackroom_str model;
  /**
   * The session's key.
   */
  struct tackroom_str session;
  /**
   * The turn's id, unique for ever.
   */
  struct tackroom_str run;
  /**
   * The absolute path of the folder that the agent works in.
   */
  struct tackroom_str workspace;
  /**
   * The images that came with the prompt; may be null when `images_len` is 0.
   */
  const struct tackroom_media *images;
  /**
   * The number of images.
   */
  size_t images_len;
  /**
   * Everything else: `{"agent", "endpoint": {"baseUrl", "api", "custom", "headers",
   * "timeoutMs"}, "apiKey", "apiKeyIsAmbient", "fallbacks",
   * "thinking", "contextWindow", "maxTokens", "sampling", "sandbox", "tools": [{"name",
   * "description", "inputSchema", "readOnly"}], "toolPolicy": {"nativeTools", "preApproved",
   * "protectedPaths", "keysOnDisk", "writablePaths", "readOnlyPaths", "network", "keyDigests",
   * "guarded"}, "deadlineMs", "waitMs", "binding": {"data", "cursor"}, "historyCursor",
   * "contextBytes", "isSideCompletion"}`. It may hold a key, so never log it.
   */
  struct tackroom_str json;
} tackroom_attempt;

/**
 * The plugin's table `"harness/1"`, required if it registers a harness.
 */
typedef struct tackroom_harness_table {
  /**
   * Starts a call that says whether the harness can run a model. TACKROOM_OK claims it, with
   * the optional JSON `{"priority", "note"}`; TACKROOM_UNSUPPORTED declines. It must contact
   * nobody and complete within 5 seconds, or the turn fails.
   *
   * Thread:    any, and concurrently with any other call.
   * Ownership: `query` is the host's.
   * Lifetime:  `query` is valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*supports)(void *object, uint64_t call, const struct tackroom_model_query *query);
  /**
   * Starts an attempt, whose id is `call`. It emits events and uses services through
   * `"attempt/1"`. TACKROOM_OK ends it, with the optional JSON `{"outcome": "truncated"}` if
   * the model ran out of tokens.
   *
   * Thread:    any, and concurrently with any other call. It may do all its work before it
   *            returns, or hand the work to a thread of its own.
   * Ownership: `attempt` is the host's.
   * Lifetime:  `attempt` is valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*run_attempt)(void *object, uint64_t call, const struct tackroom_attempt *attempt);
} tackroom_harness_table;

/**
 * The plugin's optional table `"harness.reset/1"`.
 */
typedef struct tackroom_reset_table {
  /**
   * Starts a call that forgets a session, `{"session", "binding", "delete"}`, along with any
   * native thread. `binding` is the value that was saved, or null. With `delete`, nothing of the
   * session should stay on disk.
   *
   * The host also calls it for a binding that is no longer safe to resume. It repeats a failed
   * call until one succeeds, so a thread that is already gone must count as removed.
   *
   * Thread:    any, and concurrently with any other call, an attempt of that session included.
   * Ownership: `json` is the host's.
   * Lifetime:  `json` is valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*reset)(void *object, uint64_t call, struct tackroom_str json);
} tackroom_reset_table;

/**
 * The plugin's table `"harness.compact/1"`, required if a harness declares `canCompact`.
 */
typedef struct tackroom_compact_table {
  /**
   * Starts an attempt that shortens the session's context and emits a `compaction` event. The
   * prompt is the user's advice on what to keep, and may be empty.
   *
   * Thread:    any, and concurrently with calls for other sessions.
   * Ownership: `attempt` is the host's.
   * Lifetime:  `attempt` is valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*compact)(void *object, uint64_t call, const struct tackroom_attempt *attempt);
} tackroom_compact_table;

/**
 * The plugin's table `"harness.steer/1"`, required if a harness declares `canSteer`.
 */
typedef struct tackroom_steer_table {
  /**
   * Starts a call that adds the user's `text` to the running attempt whose `run` is given. It
   * fails if that attempt has ended or cannot take the text yet.
   *
   * Thread:    any, and concurrently with any other call.
   * Ownership: both texts are the host's.
   * Lifetime:  they are valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*steer)(void *object,
                           uint64_t call,
                           struct tackroom_str run,
                           struct tackroom_str text);
} tackroom_steer_table;

/**
 * The plugin's optional table `"harness.diagnose/1"`.
 */
typedef struct tackroom_diagnose_table {
  /**
   * Starts a call that reports on the program behind the harness, for `doctor` and `models`,
   * as the JSON `{"version", "loggedIn", "problem", "remedy"}`.
   *
   * Thread:    any, and concurrently with any other call.
   * Ownership: nothing changes hands.
   * Lifetime:  the host waits 10 seconds for the completion.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*diagnose)(void *object, uint64_t call);
} tackroom_diagnose_table;

/**
 * A tool result on its way to the model.
 */
typedef struct tackroom_tool_result_event {
  /**
   * The tool's name.
   */
  struct tackroom_str tool;
  /**
   * The id of the harness that runs the turn.
   */
  struct tackroom_str runtime;
  /**
   * The session's key.
   */
  struct tackroom_str session;
  /**
   * The turn's id.
   */
  struct tackroom_str run;
  /**
   * The tool call's id within the session.
   */
  struct tackroom_str call_id;
  /**
   * The arguments that the tool ran with, as JSON.
   */
  struct tackroom_str args;
  /**
   * The result, whole.
   */
  struct tackroom_payload result;
} tackroom_tool_result_event;

/**
 * The plugin's table `"middleware/1"`, required if it registers middleware.
 */
typedef struct tackroom_middleware_table {
  /**
   * Starts a call that decides on one tool result. TACKROOM_UNCHANGED lets it pass with no
   * copy. TACKROOM_OK replaces it with the payload, which must not be null; if the payload's
   * JSON is empty, only the text is replaced and the details are dropped. With any other
   * status, or none within 10 seconds, the model gets an error result.
   *
   * Thread:    any, and concurrently with any other call.
   * Ownership: `event` is the host's.
   * Lifetime:  `event` is valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*transform)(void *object,
                               uint64_t call,
                               const struct tackroom_tool_result_event *event);
} tackroom_middleware_table;

/**
 * The plugin's table `"tool/1"`, required if it registers a tool.
 */
typedef struct tackroom_tool_table {
  /**
   * Starts a call that runs the tool. `args` is JSON that fits its schema, and `json` is
   * `{"callId", "session", "run", "workspace"}`. TACKROOM_OK carries a tool result.
   *
   * Thread:    any, and concurrently with any other call.
   * Ownership: both texts are the host's.
   * Lifetime:  they are valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*execute)(void *object,
                             uint64_t call,
                             struct tackroom_str args,
                             struct tackroom_str json);
} tackroom_tool_table;

/**
 * The plugin's table `"agent_end/1"`, required if it calls `on_agent_end`.
 */
typedef struct tackroom_agent_end_table {
  /**
   * Starts a call that takes a stored turn: `{"session", "run", "agent", "model", "harness",
   * "status", "error", "text", "messages", "usage", "startedMs", "durationMs"}`. Its failure
   * is logged and changes nothing.
   *
   * Thread:    any, and concurrently with any other call.
   * Ownership: `json` is the host's.
   * Lifetime:  `json` is valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*agent_end)(void *object, uint64_t call, struct tackroom_str json);
} tackroom_agent_end_table;

/**
 * The plugin's optional table `"cancel/1"`.
 */
typedef struct tackroom_cancel_table {
  /**
   * Asks for a call of any kind to wind down and complete. The host stops waiting 2 seconds
   * later, whatever the plugin does. `ctx` is the instance's.
   *
   * Thread:    any. Must not block.
   * Ownership: nothing changes hands.
   * Lifetime:  it may come twice, after the call was completed, or before the call has reached
   *            the plugin. Ignore an unknown id, and ask `state` once a call is on record.
   */
  void (*cancel)(void *ctx, uint64_t call);
} tackroom_cancel_table;

/**
 * The host's table `"plan/1"`: its own policies for an attempt's model, the same for the built-in
 * runtime and every plugin.
 *
 * The host applies all of them by itself. A harness asks only when it has tools, history or
 * decisions of its own that should follow the same rules. They are services, as in `"attempt/1"`.
 */
typedef struct tackroom_plan_table {
  /**
   * Fits `{"tools": [{"name", "description", "inputSchema"}]}` to the provider. The payload's
   * JSON is `{"tools", "renamed": {new: old}, "diagnostics": [{"tool", "reason"}]}`.
   *
   * Thread:    any. Never blocks.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*normalize_tools)(void *host,
                          uint64_t attempt,
                          struct tackroom_str json,
                          struct tackroom_completion completion);
  /**
   * Writes `{"diagnostics": [{"tool", "reason"}]}` to the host's log. The payload is empty.
   *
   * Thread:    any. Blocks no longer than a write to standard error.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*log_tool_diagnostics)(void *host,
                               uint64_t attempt,
                               struct tackroom_str json,
                               struct tackroom_completion completion);
  /**
   * Says how `read_history` cleans history for this model. `json` is empty. The payload's JSON
   * is `{"pairToolCalls", "maxCallIdLen", "keepImages", "providerStateOf"}`.
   *
   * Thread:    any. Never blocks.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*resolve_transcript_policy)(void *host,
                                    uint64_t attempt,
                                    struct tackroom_str json,
                                    struct tackroom_completion completion);
  /**
   * Says whether `{"text", "hasMedia"}` means that there is nothing to deliver. The payload's
   * JSON is `{"silent"}`.
   *
   * Thread:    any. Never blocks.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*is_silent_payload)(void *host,
                            uint64_t attempt,
                            struct tackroom_str json,
                            struct tackroom_completion completion);
  /**
   * Judges the end `{"turnCompleted", "promptError", "failure", "assistantTexts",
   * "reasoningText", "planText"}`, given the side effects that the host has recorded. The
   * payload's JSON is `{"class", "mayFallBack"}`, where `class` is `empty`, `reasoning-only`,
   * `planning-only` or null.
   *
   * Thread:    any. Never blocks.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*classify_run_result)(void *host,
                              uint64_t attempt,
                              struct tackroom_str json,
                              struct tackroom_completion completion);
  /**
   * Names the attempt for logs and metrics. `json` is empty. The payload's JSON is
   * `{"resolvedRef", "provider", "model", "harness"}`.
   *
   * Thread:    any. Never blocks.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*observability)(void *host,
                        uint64_t attempt,
                        struct tackroom_str json,
                        struct tackroom_completion completion);
} tackroom_plan_table;

/**
 * The host's table `"hooks/1"`. Since ABI 1.1.
 *
 * A plugin that uses it has `"hooks/1"` in its manifest's `requires`, and `"*"` in its
 * `contracts.agentToolResultMiddleware`. Its entry calls `refuse` if this table is null. A host of
 * ABI 1.0 then fails its turns, and does not run them unguarded.
 */
typedef struct tackroom_hooks_table {
  /**
   * Registers a guard, served by the plugin's `"before_tool_call/1"`.
   *
   * Thread:    any, until the entry returns. Never blocks.
   * Ownership: `object` stays the plugin's and may be null.
   * Lifetime:  `object` must stay valid until `shutdown`.
   * Returns:   TACKROOM_OK; TACKROOM_GONE after the entry has returned.
   */
  tackroom_status (*register_guard)(void *host, void *object);
  /**
   * Registers a prompt hook, served by the plugin's `"before_prompt/1"`.
   *
   * Thread:    any, until the entry returns. Never blocks.
   * Ownership: `object` stays the plugin's and may be null.
   * Lifetime:  `object` must stay valid until `shutdown`.
   * Returns:   TACKROOM_OK; TACKROOM_GONE after the entry has returned.
   */
  tackroom_status (*register_prompt_hook)(void *host, void *object);
} tackroom_hooks_table;

/**
 * A tool call that has not run yet. Since ABI 1.1.
 */
typedef struct tackroom_tool_call_event {
  /**
   * The tool's name. A harness's own tool has the name that its runtime gives it.
   */
  struct tackroom_str tool;
  /**
   * The id of the harness that runs the turn.
   */
  struct tackroom_str runtime;
  /**
   * The session's key.
   */
  struct tackroom_str session;
  /**
   * The agent's id.
   */
  struct tackroom_str agent;
  /**
   * The turn's id.
   */
  struct tackroom_str run;
  /**
   * The tool call's id.
   */
  struct tackroom_str call_id;
  /**
   * The arguments, as JSON.
   */
  struct tackroom_str args;
  /**
   * `{"workspace", "native", "canRewrite"}`. `native` says that the tool is the harness's own.
   */
  struct tackroom_str json;
} tackroom_tool_call_event;

/**
 * The plugin's table `"before_tool_call/1"`, required if it registers a guard. Since ABI 1.1.
 */
typedef struct tackroom_before_tool_call_table {
  /**
   * Starts a call that decides on one tool call. TACKROOM_UNCHANGED passes it. TACKROOM_OK
   * carries one of these as its JSON:
   *
   * - `{"decision": "pass"}`: the same as TACKROOM_UNCHANGED.
   * - `{"decision": "deny"}`: the call does not run. The payload's text tells the model why.
   * - `{"decision": "ask"}`: a person must approve it. The payload's text tells the person why.
   * - `{"decision": "rewrite", "args": {...}}`: it goes on with these arguments. If `canRewrite`
   *   is false, the call is denied.
   *
   * With any other answer, or none within 30 seconds, the call is denied. `call` can be used
   * with `"turn/1"`.
   *
   * Thread:    any, and concurrently with any other call.
   * Ownership: `event` is the host's.
   * Lifetime:  `event` is valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*before_tool_call)(void *object,
                                      uint64_t call,
                                      const struct tackroom_tool_call_event *event);
} tackroom_before_tool_call_table;

/**
 * The plugin's table `"before_prompt/1"`, required if it registers a prompt hook. Since ABI 1.1.
 */
typedef struct tackroom_before_prompt_table {
  /**
   * Starts a call that sees a turn before any model does. `json` is `{"session", "run", "agent",
   * "model", "harness", "workspace", "imageCount", "instructions", "history"}`. The last two are
   * what the caller brings beside the prompt, as a client of the OpenAI API does.
   *
   * TACKROOM_UNCHANGED lets the turn go on. TACKROOM_OK carries one of these as its JSON:
   *
   * - `{"decision": "pass"}`: the same as TACKROOM_UNCHANGED.
   * - `{"decision": "add"}`: the model gets the payload's text before the prompt.
   * - `{"decision": "refuse"}`: the turn fails. The payload's text tells the user why.
   *
   * With any other answer, or none within 30 seconds, the turn fails. `call` can be used with
   * `"turn/1"`.
   *
   * Thread:    any, and concurrently with any other call.
   * Ownership: both texts are the host's.
   * Lifetime:  they are valid until this has returned and the call is completed.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*before_prompt)(void *object,
                                   uint64_t call,
                                   struct tackroom_str prompt,
                                   struct tackroom_str json);
} tackroom_before_prompt_table;

/**
 * The host's table `"catalog/1"`. Since ABI 1.1.
 */
typedef struct tackroom_catalog_table {
  /**
   * Registers a live model list, served by the plugin's `"list_models/1"`. `provider` is the id
   * of a provider that the same entry registers.
   *
   * Thread:    any, until the entry returns. Never blocks.
   * Ownership: `provider` is borrowed for this call. `object` stays the plugin's and may be null.
   * Lifetime:  `object` must stay valid until `shutdown`.
   * Returns:   TACKROOM_OK; TACKROOM_INVALID; TACKROOM_GONE after the entry has returned.
   */
  tackroom_status (*register_model_list)(void *host, void *object, struct tackroom_str provider);
} tackroom_catalog_table;

/**
 * The plugin's table `"list_models/1"`, required if it registers a model list. Since ABI 1.1.
 */
typedef struct tackroom_list_models_table {
  /**
   * Starts a call that lists the provider's models as the JSON `{"models": [{"id", "name",
   * "contextWindow", "maxTokens"}]}`. It may start a program or ask a server, and no turn waits
   * for it.
   *
   * Thread:    any, and concurrently with any other call.
   * Ownership: nothing changes hands.
   * Lifetime:  the host waits 10 seconds for the completion.
   * Returns:   TACKROOM_OK if `complete` was or will be called, else the call's final status.
   */
  tackroom_status (*list_models)(void *object, uint64_t call);
} tackroom_list_models_table;

/**
 * The host's table `"turn/1"`: what any call that belongs to a turn can do. Since ABI 1.1.
 *
 * `call` is the id of an open call of `run_attempt`, `compact`, `execute`, `before_tool_call`,
 * `before_prompt` or `agent_end`. A malformed argument fails that call. Services complete as those
 * of `"attempt/1"` do.
 */
typedef struct tackroom_turn_table {
  /**
   * Reports `{"type": "notice", "text"}`, which the user is shown in full and which stays on the
   * screen, or `{"type": "progress", "text"}`. Only an attempt can report other events.
   *
   * Thread:    any; events are kept in the order of the calls. Never blocks.
   * Ownership: `json` is borrowed for this call.
   * Lifetime:  until `call` is completed.
   * Returns:   TACKROOM_OK; TACKROOM_CANCELLED; TACKROOM_INVALID; TACKROOM_GONE.
   */
  tackroom_status (*emit)(void *host, uint64_t call, struct tackroom_str json);
  /**
   * Asks a model once, without tools or history: `{"prompt", "instructions", "model",
   * "maxTokens"}`. `model` is `provider/model`, and the turn's own by default. The payload's text
   * is the answer, and its JSON is `{"model", "usage", "truncated"}`. It leaves no session and
   * fires no hook, and its usage counts towards the turn.
   *
   * Thread:    any. Never blocks. Several may be open at once.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*side_completion)(void *host,
                          uint64_t call,
                          struct tackroom_str json,
                          struct tackroom_completion completion);
  /**
   * Withdraws the open services of this call whose completion has this `ctx`. Each still
   * completes, as TACKROOM_CANCELLED unless its answer was already on the way.
   *
   * Thread:    any. Never blocks.
   * Ownership: `ctx` is only compared.
   * Lifetime:  any time; it does nothing if no such service is open.
   */
  void (*withdraw)(void *host, uint64_t call, void *ctx);
} tackroom_turn_table;

/**
 * The host's table `"attempt.guard/1"`, for a harness that declares `asksBeforeTools`. Since
 * ABI 1.1.
 */
typedef struct tackroom_attempt_guard_table {
  /**
   * Shows the guards a call of the harness's own tool, `{"id", "name", "args", "canRewrite"}`,
   * before it runs. `id` is that of its `tool_start` event, which may come before or after.
   * `canRewrite` says that the harness can run the tool with other arguments. A call without
   * a `name` or without `args` is not allowed.
   *
   * The payload's JSON is `{"allowed", "reason", "args", "approved"}`; any other status is a no.
   * If `args` is there, the tool must run with those. `approved` says that a person has just
   * approved this call, so that the harness need not ask again.
   *
   * The harness must use it whenever the attempt's `toolPolicy.guarded` is true. The attempt
   * fails if a `tool_end` reports success for a call that was not allowed here.
   *
   * Thread:    any. Never blocks. Several may be open at once.
   * Ownership: `json` is borrowed for this call; `completion.ctx` stays the plugin's.
   * Lifetime:  `completion.ctx` must stay valid until `completion.done` is called.
   */
  void (*check_tool_call)(void *host,
                          uint64_t attempt,
                          struct tackroom_str json,
                          struct tackroom_completion completion);
} tackroom_attempt_guard_table;

/**
 * Success. From a function that starts a call: the call is, or will be, completed.
 */
#define TACKROOM_OK 0

/**
 * Middleware, a guard or a prompt hook leaves things as they are.
 */
#define TACKROOM_UNCHANGED 1

/**
 * A harness declines a model. The payload's text may say why.
 */
#define TACKROOM_UNSUPPORTED 2

/**
 * The work was asked to stop.
 */
#define TACKROOM_CANCELLED 3

/**
 * The work failed. The payload's text says why, and its JSON may be `{"kind", "retryAfterMs"}`,
 * where `kind` is `rate_limit`, `overloaded`, `auth`, `billing`, `model_timeout`,
 * `context_overflow`, `model_error`, `tool_loop` or, by default, `harness_failure`.
 */
#define TACKROOM_FAILED 4

/**
 * An argument broke the rules: a null pointer, text that is not UTF-8, or malformed JSON.
 */
#define TACKROOM_INVALID 5

/**
 * The call is over, or never existed. Nothing was done.
 */
#define TACKROOM_GONE 6

#endif  /* TACKROOM_H */

#ifndef TACKROOM_H_MACROS
#define TACKROOM_H_MACROS

#ifdef __cplusplus
#define TACKROOM_EXTERN_C extern "C"
#else
#define TACKROOM_EXTERN_C
#endif

#ifdef _WIN32
#define TACKROOM_EXPORT TACKROOM_EXTERN_C __declspec(dllexport)
#else
#define TACKROOM_EXPORT TACKROOM_EXTERN_C __attribute__((visibility("default")))
#endif

/* Begins the manifest's definition. `name` is any C identifier, the same as the entry's. */
#define TACKROOM_MANIFEST(name) TACKROOM_EXPORT const char tackroom_manifest_##name[]

/* Begins the entry's definition; see tackroom_entry. The other two arguments name its parameters. */
#define TACKROOM_ENTRY(name, host, plugin) \
  TACKROOM_EXPORT tackroom_status tackroom_entry_##name(const tackroom_host *host, \
                                                        tackroom_plugin *plugin)

/* Lends a NUL-terminated string, which must outlive the result. Any thread. */
static inline tackroom_str tackroom_cstr(const char *text) {
  tackroom_str str;
  str.ptr = text;
  for (str.len = 0; text[str.len] != '\0'; str.len++) {
  }
  return str;
}

/* Whether `str` equals a NUL-terminated string. Both are borrowed for the call. Any thread. */
static inline int tackroom_str_is(tackroom_str str, const char *text) {
  size_t at = 0;
  while (at < str.len && text[at] != '\0' && text[at] == str.ptr[at]) {
    at++;
  }
  return at == str.len && text[at] == '\0';
}

#endif /* TACKROOM_H_MACROS */
