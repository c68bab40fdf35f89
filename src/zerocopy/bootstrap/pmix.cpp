// Bootstrap under mpirun or srun: RankInfos are exchanged through the launcher's PMIx server.
#include "zerocopy/bootstrap/job.hpp"

#ifdef URNIC_HAS_PMIX
#include <dlfcn.h>
#include <pmix.h>

#include <atomic>
#endif

namespace urnic::zerocopy::detail {

#ifdef URNIC_HAS_PMIX
namespace {

// The library is loaded only under a launcher, so programs link and run without it.
template <typename Function>
Function* pmix_function(const char* name) {
  const char* const soname = "libpmix.so.2";
  // Its plugins expect its symbols to be global. It is never unloaded, since it has threads.
  void* const library = dlopen(soname, RTLD_NOW | RTLD_GLOBAL);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function != nullptr) return reinterpret_cast<Function*>(function);
  throw Error(Status::unreachable, std::string("a PMIx launcher started this program, but ") +
                                       dlerror() + "; put its folder in LD_LIBRARY_PATH");
}
#define PMIX(name) pmix_function<decltype(PMIx_##name)>("PMIx_" #name)

void require_success(pmix_status_t status, const std::string& action) {
  if (status == PMIX_SUCCESS) return;
  throw Error(status == PMIX_ERR_TIMEOUT ? Status::timed_out : Status::unreachable,
              "PMIx cannot " + action + ": " + PMIX(Error_string)(status));
}

// A launcher treats a process that exits without PMIx_Finalize as failed.
struct Session {
  Session() { require_success(PMIX(Init)(&self, nullptr, 0), "reach the launcher"); }
  Session(const Session&) = delete;
  ~Session() { finalize(nullptr, 0); }

  decltype(PMIx_Finalize)* finalize = PMIX(Finalize);
  pmix_proc_t self{};
  std::atomic<int> bootstraps = 0;
};

pmix_info_t directive(std::string_view key, const pmix_value_t& value) {
  pmix_info_t info{.value = value};
  key.copy(info.key, PMIX_MAX_KEYLEN);
  return info;
}

void free_value(pmix_value_t* value) {
  if (value->type == PMIX_BYTE_OBJECT) std::free(value->data.bo.bytes);
  std::free(value);
}
using Value = Owned<pmix_value_t, free_value>;

class PmixBootstrap : public Bootstrap {
 public:
  PmixBootstrap(Session& session, std::chrono::milliseconds timeout)
      : self_(session.self),
        key_("urnic.zerocopy." + std::to_string(session.bootstraps++)),
        seconds_(static_cast<int>(std::chrono::ceil<std::chrono::seconds>(timeout).count())) {}

  Job exchange(const std::vector<RankInfo>& own) override {
    publish(own);
    const uint32_t processes = fetch(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32)->data.uint32;
    Rank self = 0;
    std::vector<RankInfo> ranks;
    for (uint32_t process = 0; process < processes; ++process) {
      const auto value = fetch(process, key_.c_str(), PMIX_BYTE_OBJECT);
      const size_t first = ranks.size();
      const size_t count = value->data.bo.size / sizeof(RankInfo);
      if (process == self_.rank) self = static_cast<Rank>(first);
      ranks.resize(first + count);
      std::memcpy(ranks.data() + first, value->data.bo.bytes, count * sizeof(RankInfo));
      if (count == 0 || ranks[first].version != protocol_version) {
        throw Error(Status::invalid, "a peer speaks another version of the protocol");
      }
    }
    return job_of(self, std::move(ranks));
  }

 private:
  void publish(std::vector<RankInfo> own) {
    pmix_value_t value{.type = PMIX_BYTE_OBJECT};
    value.data.bo = {reinterpret_cast<char*>(own.data()), own.size() * sizeof(RankInfo)};
    require_success(PMIX(Put)(PMIX_GLOBAL, key_.c_str(), &value), "store this process's address");
    require_success(PMIX(Commit)(), "publish this process's address");

    const std::array directives{directive(PMIX_COLLECT_DATA, {PMIX_BOOL, {.flag = true}}),
                                directive(PMIX_TIMEOUT, {PMIX_INT, {.integer = seconds_}})};
    require_success(PMIX(Fence)(nullptr, 0, directives.data(), directives.size()),
                    "gather the job");
  }

  Value fetch(pmix_rank_t process, const char* key, pmix_data_type_t type) const {
    pmix_proc_t owner = self_;
    owner.rank = process;
    pmix_value_t* found = nullptr;
    const std::string action = std::string("fetch ") + key;
    require_success(PMIX(Get)(&owner, key, nullptr, 0, &found), action);
    Value value(found);
    if (value->type != type) require_success(PMIX_ERR_TYPE_MISMATCH, action);
    return value;
  }

  pmix_proc_t self_;
  std::string key_;
  int seconds_;
};

}  // namespace

std::unique_ptr<Bootstrap> pmix_bootstrap(std::chrono::milliseconds timeout) {
  static Session session;
  return std::make_unique<PmixBootstrap>(session, timeout);
}
#else
std::unique_ptr<Bootstrap> pmix_bootstrap(std::chrono::milliseconds /*timeout*/) {
  throw Error(
      Status::unreachable,
      "a PMIx launcher started this program, but the library was built without PMIx's header");
}
#endif

}  // namespace urnic::zerocopy::detail
