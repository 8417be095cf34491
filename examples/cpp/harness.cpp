// A harness in C++17, built from tackroom.h alone. It claims the provider `cpp` and streams the
// prompt's words back, last first, from a thread of its own.

#include <chrono>
#include <exception>
#include <future>
#include <list>
#include <mutex>
#include <new>
#include <string_view>

#include "tackroom.h"

TACKROOM_MANIFEST(reverse) = R"({
  "abi": "1.0", "id": "cpp-harness", "name": "C++ harness", "version": "0.1.0",
  "description": "Streams the prompt's words back, last first.",
  "harnesses": ["cpp-harness"], "providers": ["cpp"]
})";

namespace {

tackroom_str lend(std::string_view text) { return {text.data(), text.size()}; }
std::string_view view(tackroom_str text) { return {text.ptr, text.len}; }

template <typename Table>
const Table &table(const tackroom_host &host, const char *name) {
  return *static_cast<const Table *>(host.get_table(host.ctx, name));
}

class Harness {
 public:
  explicit Harness(const tackroom_host &host)
      : host_(host.ctx),
        calls_(table<tackroom_call_table>(host, "call/1")),
        attempts_(table<tackroom_attempt_table>(host, "attempt/1")) {}

  tackroom_status supports(uint64_t call, const tackroom_model_query &query) const noexcept {
    if (view(query.provider) != "cpp") return TACKROOM_UNSUPPORTED;
    calls_.complete(host_, call, TACKROOM_OK, nullptr);
    return TACKROOM_OK;
  }

  // No exception may reach the host, so one becomes the call's failure.
  tackroom_status run_attempt(uint64_t call, const tackroom_attempt &attempt) noexcept try {
    const std::lock_guard lock(mutex_);
    threads_.remove_if([](const auto &thread) {
      return !thread.valid() ||
             thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    // The place comes first: nothing may throw once the thread can complete the call.
    auto &place = threads_.emplace_back();
    // The prompt stays valid until the call is completed, so it needs no copy.
    place = std::async(std::launch::async, [this, call, prompt = view(attempt.prompt)] {
      calls_.complete(host_, call, reverse(call, prompt), nullptr);
    });
    return TACKROOM_OK;
  } catch (const std::exception &error) {
    const tackroom_payload reason{lend(error.what()), {}, nullptr, 0};
    calls_.complete(host_, call, TACKROOM_FAILED, &reason);
    return TACKROOM_OK;
  }

 private:
  // Each piece's status tells of a cancel, so this harness needs no "cancel/1".
  tackroom_status reverse(uint64_t call, std::string_view rest) const noexcept {
    const auto emit = [&](std::string_view text) {
      return attempts_.emit_text(host_, call, lend(text)) == TACKROOM_OK;
    };
    for (size_t space; (space = rest.rfind(' ')) != rest.npos; rest = rest.substr(0, space)) {
      if (!emit(rest.substr(space + 1)) || !emit(" ")) return TACKROOM_CANCELLED;
    }
    return emit(rest) ? TACKROOM_OK : TACKROOM_CANCELLED;
  }

  void *host_;
  const tackroom_call_table &calls_;
  const tackroom_attempt_table &attempts_;
  std::mutex mutex_;
  // Last, so that it is destroyed first, which joins every thread.
  std::list<std::future<void>> threads_;
};

constexpr tackroom_harness_table harness_table{
    [](void *self, uint64_t call, const tackroom_model_query *query) {
      return static_cast<Harness *>(self)->supports(call, *query);
    },
    [](void *self, uint64_t call, const tackroom_attempt *attempt) {
      return static_cast<Harness *>(self)->run_attempt(call, *attempt);
    },
};

}  // namespace

TACKROOM_ENTRY(reverse, host, plugin) {
  const auto &registry = table<tackroom_registry_table>(*host, "registry/1");
  plugin->ctx = new (std::nothrow) Harness(*host);
  if (!plugin->ctx) return registry.refuse(host->ctx, lend("out of memory"));
  plugin->get_table = [](void *, const char *name) -> const void * {
    return std::string_view(name) == "harness/1" ? &harness_table : nullptr;
  };
  plugin->shutdown = [](void *self) { delete static_cast<Harness *>(self); };
  registry.register_provider(host->ctx, lend(R"({"id": "cpp"})"));
  registry.register_agent_harness(host->ctx, plugin->ctx, lend(R"({"id": "cpp-harness"})"));
  return TACKROOM_OK;
}
