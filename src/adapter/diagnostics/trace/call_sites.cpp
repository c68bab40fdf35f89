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

constexpr size_t max_sites = 1 << 16;

// A stack that has been walked, with the place on it of each return address.
struct KnownStack {
  uintptr_t top = 0;
  size_t depth = 0;
  Stack stack{};
  Stack places{};
  CallSite site{};

  // Each address that matches shows that the next place is in the same frame as before.
  [[gnu::no_sanitize_address, gnu::no_sanitize_thread]] bool is_current() const {
    for (size_t index = 0; index < depth; ++index) {
      if (*reinterpret_cast<const uintptr_t*>(pointer_at(places[index])) != stack[index])
        return false;
    }
    return true;
  }
};

struct Sites {
  std::map<Stack, CallSite> by_stack;
  std::vector<const Stack*> by_number;
  std::array<std::array<KnownStack, 4>, 64> recent;  // By the top of the stack.
  size_t walks = 0;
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
  // The parameters of a template can fill a screen.
  constexpr size_t max_name_bytes = 120;
  const std::string_view text = plain ? plain.get() : name;
  return base::format("{}{}", text.substr(0, max_name_bytes),
                      text.size() > max_name_bytes ? "..." : "");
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

// Leaves out the frames below `top`.
KnownStack walk_stack(uintptr_t top) {
  KnownStack walk{top};
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* context) {
        KnownStack& so_far = *static_cast<KnownStack*>(context);
        const uintptr_t place = _Unwind_GetCFA(frame) - sizeof(uintptr_t);
        if (so_far.depth == 0 && place < so_far.top) return _URC_NO_REASON;
        if (_Unwind_GetIP(frame) == 0) return _URC_END_OF_STACK;
        so_far.places[so_far.depth] = place;
        so_far.stack[so_far.depth++] = _Unwind_GetIP(frame);
        return so_far.depth < so_far.stack.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &walk);
  return walk;
}

// The program's part of a site's stack.
std::vector<uintptr_t> addresses_of(CallSite site) {
  std::vector<uintptr_t> addresses;
  if (site == CallSite{}) return addresses;
  const void* own_module = module_at(reinterpret_cast<uintptr_t>(&describe)).dli_fbase;
  for (const uintptr_t return_address : *sites().by_number[raw(site) - 1]) {
    if (return_address == 0) break;
    const Dl_info module = module_at(return_address);
    const bool is_preloaded =
        module.dli_fname != nullptr &&
        std::string_view(module.dli_fname).find("liburnic-") != std::string::npos;
    if (module.dli_fbase != own_module && !is_preloaded) addresses.push_back(return_address - 1);
  }
  return addresses;
}

}  // namespace

Stack current_stack() { return walk_stack(0).stack; }

CallSite site_of(const Stack& stack) {
  Sites& all = sites();
  if (all.by_number.size() == max_sites && !all.by_stack.contains(stack)) return {};
  all.by_number.reserve(std::bit_ceil(all.by_number.size() + 1));
  const auto [known, is_new] =
      all.by_stack.try_emplace(stack, CallSite{static_cast<uint32_t>(all.by_number.size() + 1)});
  if (is_new) all.by_number.push_back(&known->first);
  return known->second;
}

[[gnu::noinline]] CallSite current_call_site() {
  const uintptr_t top = address_of(__builtin_frame_address(0));
  Sites& all = sites();
  auto& candidates = all.recent[top / 16 % all.recent.size()];
  for (const KnownStack& known : candidates) {
    if (known.top == top && known.is_current()) return known.site;
  }
  KnownStack walked = walk_stack(top);
  walked.site = site_of(walked.stack);
  // Only x86 always keeps a return address at the end of its frame.
  if (walked.depth != 0 && walked.is_current())
    candidates[all.walks++ % candidates.size()] = walked;
  return walked.site;
}

std::vector<std::string> frames_of(CallSite site, size_t most) {
  std::vector<std::string> frames;
  for (const uintptr_t address : addresses_of(site)) {
    add_frames_at(address, frames);
    if (frames.size() >= most || (!frames.empty() && frames.back().ends_with(" in main"))) break;
  }
  frames.resize(std::min(frames.size(), most));
  return frames;
}

std::vector<std::string> modules_of(CallSite site) {
  std::vector<std::string> modules;
  for (const uintptr_t address : addresses_of(site)) {
    if (const char* name = module_at(address).dli_fname) modules.emplace_back(name);
  }
  return modules;
}

std::string describe(CallSite site) {
  if (site == CallSite{}) return "an unknown place";
  std::string text;
  for (const std::string& frame : frames_of(site, shown_frames))
    text += (text.empty() ? "" : "\n    called from ") + frame;
  return text;
}

}  // namespace urnic::trace
