// Bootstrap under mpirun or srun: RankInfos are exchanged through the launcher's PMIx server.
#include "zerocopy/bootstrap/job.hpp"

#ifdef URNIC_HAS_PMIX
#include <pmix.h>

#include <atomic>
#endif

namespace urnic::zerocopy::detail {

#ifdef URNIC_HAS_PMIX
namespace {

void require_success(pmix_status_t status, const std::string& action) {
  if (status == PMIX_SUCCESS) return;
  throw Error(status == PMIX_ERR_TIMEOUT ? Status::timed_out : Status::unreachable,
              "PMIx cannot " + action + ": " + PMIx_Error_string(status));
}

// A launcher treats a process that exits without PMIx_Finalize as failed.
struct Session {
  Session() { require_success(PMIx_Init(&self, nullptr, 0), "reach the launcher"); }
  Session(const Session&) = delete;
  ~Session() { PMIx_Finalize(nullptr, 0); }

  pmix_proc_t self{};
  std::atomic<int> bootstraps = 0;
};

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
    Job job;
    for (uint32_t process = 0; process < processes; ++process) {
      const auto value = fetch(process, key_.c_str(), PMIX_BYTE_OBJECT);
      const size_t first = job.ranks.size();
      const size_t count = value->data.bo.size / sizeof(RankInfo);
      if (process == self_.rank) job.self = static_cast<Rank>(first);
      job.ranks.resize(first + count);
      std::memcpy(job.ranks.data() + first, value->data.bo.bytes, count * sizeof(RankInfo));
      if (count == 0 || job.ranks[first].version != protocol_version) {
        throw Error(Status::invalid, "a peer speaks another version of the protocol");
      }
    }
    return job;
  }

 private:
  void publish(std::vector<RankInfo> own) {
    pmix_value_t value{.type = PMIX_BYTE_OBJECT};
    value.data.bo = {reinterpret_cast<char*>(own.data()), own.size() * sizeof(RankInfo)};
    require_success(PMIx_Put(PMIX_GLOBAL, key_.c_str(), &value), "store this process's address");
    require_success(PMIx_Commit(), "publish this process's address");

    const bool collects = true;
    std::array<pmix_info_t, 2> directives{};
    PMIx_Info_load(&directives[0], PMIX_COLLECT_DATA, &collects, PMIX_BOOL);
    PMIx_Info_load(&directives[1], PMIX_TIMEOUT, &seconds_, PMIX_INT);
    require_success(PMIx_Fence(nullptr, 0, directives.data(), directives.size()), "gather the job");
  }

  Value fetch(pmix_rank_t process, const char* key, pmix_data_type_t type) const {
    pmix_proc_t owner = self_;
    owner.rank = process;
    pmix_value_t* found = nullptr;
    const std::string action = std::string("fetch ") + key;
    require_success(PMIx_Get(&owner, key, nullptr, 0, &found), action);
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
  throw Error(Status::unreachable,
              "a PMIx launcher started this program, but the library was built without PMIx");
}
#endif

}  // namespace urnic::zerocopy::detail
