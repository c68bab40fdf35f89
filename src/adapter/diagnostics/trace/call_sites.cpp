#include "adapter/diagnostics/trace/call_sites.hpp"

#include <backtrace.h>
#include <cxxabi.h>
#include <dlfcn.h>
#include <unwind.h>

#include <map>
#include <memory>
#include <vector>

#include "base/bytes.hpp"
#include "base/text.hpp"

namespace urnic::trace {
namespace {

constexpr size_t shown_frames = 3;

// Enough to get past our own frames in a build that inlines nothing.
using Stack = std::array<uintptr_t, 20>;

struct Sites {
  std::map<Stack, CallSite> by_stack;
  std::vector<const Stack*> by_number;
};

// Never destroyed: the program's threads may use the adapter while it exits.
Sites& sites() {
  static auto* const instance = new Sites;
  return *instance;
}

Dl_info module_at(uintptr_t address) {
  Dl_info module{};
  dladdr(pointer_at(address), &module);
  return module;
}

std::string demangled(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

struct Lookup {
  std::vector<std::string>& frames;
  bool has_lines = false;
};

// Called for each function that is inlined at an address, innermost first.
int add_frame(void* context, uintptr_t /*address*/, const char* file, int line,
              const char* function) {
  if (file == nullptr) return 0;
  Lookup& lookup = *static_cast<Lookup*>(context);
  lookup.has_lines = true;
  const std::string_view path = file;
  if (path.ends_with("infiniband/verbs.h") || path.ends_with("rdma/rdma_verbs.h")) return 0;
  lookup.frames.push_back(
      base::format("{}:{}{}", path, line, function != nullptr ? " in " + demangled(function) : ""));
  return 0;
}

void add_frames_at(uintptr_t address, std::vector<std::string>& frames) {
  constexpr auto ignore_error = [](void*, const char*, int) {};
  static backtrace_state* const state = backtrace_create_state(nullptr, 0, ignore_error, nullptr);
  Lookup lookup{frames};
  if (state != nullptr) backtrace_pcinfo(state, address, add_frame, ignore_error, &lookup);
  const Dl_info module = module_at(address);
  if (lookup.has_lines || module.dli_fname == nullptr) return;
  frames.push_back(
      base::format("{}+{:#x}{}", module.dli_fname, address - address_of(module.dli_fbase),
                   module.dli_sname != nullptr ? " in " + demangled(module.dli_sname) : ""));
}

}  // namespace

CallSite current_call_site() {
  struct Walk {
    Stack stack{};
    size_t depth = 0;
  } walk;
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* context) {
        Walk& so_far = *static_cast<Walk*>(context);
        so_far.stack[so_far.depth++] = _Unwind_GetIP(frame);
        return so_far.depth < so_far.stack.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &walk);

  Sites& all = sites();
  all.by_number.reserve(std::bit_ceil(all.by_number.size() + 1));
  const auto [known, is_new] = all.by_stack.try_emplace(
      walk.stack, CallSite{static_cast<uint32_t>(all.by_number.size() + 1)});
  if (is_new) all.by_number.push_back(&known->first);
  return known->second;
}

std::string describe(CallSite site) {
  if (site == CallSite{}) return "an unknown place";
  const void* own_module = module_at(reinterpret_cast<uintptr_t>(&describe)).dli_fbase;
  std::vector<std::string> frames;
  for (const uintptr_t return_address : *sites().by_number[raw(site) - 1]) {
    if (return_address == 0 || frames.size() >= shown_frames) break;
    if (module_at(return_address).dli_fbase == own_module) continue;
    add_frames_at(return_address - 1, frames);
    if (!frames.empty() && frames.back().ends_with(" in main")) break;
  }
  frames.resize(std::min(frames.size(), shown_frames));
  std::string text;
  for (const std::string& frame : frames)
    text += (text.empty() ? "" : "\n    called from ") + frame;
  return text;
}

}  // namespace urnic::trace
