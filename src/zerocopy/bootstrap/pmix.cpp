// Start-up under mpirun or srun: cards travel through the launcher's PMIx server.
#include "zerocopy/bootstrap/roster.hpp"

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

// A launcher takes a process that ends without finalizing for one that failed.
struct Session {
  Session() { require_success(PMIx_Init(&self, nullptr, 0), "reach the launcher"); }
  Session(const Session&) = delete;
  ~Session() { PMIx_Finalize(nullptr, 0); }

  pmix_proc_t self{};
  std::atomic<int> meetings = 0;
};

void free_value(pmix_value_t* value) {
  if (value->type == PMIX_BYTE_OBJECT) std::free(value->data.bo.bytes);
  std::free(value);
}
using Value = Owned<pmix_value_t, free_value>;

class PmixMeeting : public Meeting {
 public:
  PmixMeeting(Session& session, std::chrono::milliseconds timeout)
      : self_(session.self),
        key_("urnic.zerocopy." + std::to_string(session.meetings++)),
        seconds_(static_cast<int>(std::chrono::ceil<std::chrono::seconds>(timeout).count())) {}

  Roster exchange(const std::vector<Card>& own) override {
    publish(own);
    const uint32_t processes = fetch(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32)->data.uint32;
    Roster roster;
    for (uint32_t process = 0; process < processes; ++process) {
      const auto value = fetch(process, key_.c_str(), PMIX_BYTE_OBJECT);
      const size_t first = roster.cards.size();
      const size_t count = value->data.bo.size / sizeof(Card);
      if (process == self_.rank) roster.rank = static_cast<Rank>(first);
      roster.cards.resize(first + count);
      std::memcpy(roster.cards.data() + first, value->data.bo.bytes, count * sizeof(Card));
      if (count == 0 || roster.cards[first].version != protocol_version) {
        throw Error(Status::invalid, "a peer speaks another version of the protocol");
      }
    }
    return roster;
  }

 private:
  void publish(std::vector<Card> own) {
    pmix_value_t value{.type = PMIX_BYTE_OBJECT};
    value.data.bo = {reinterpret_cast<char*>(own.data()), own.size() * sizeof(Card)};
    require_success(PMIx_Put(PMIX_GLOBAL, key_.c_str(), &value), "store this process's address");
    require_success(PMIx_Commit(), "publish this process's address");

    const bool collects = true;
    std::array<pmix_info_t, 2> wishes{};
    PMIx_Info_load(&wishes[0], PMIX_COLLECT_DATA, &collects, PMIX_BOOL);
    PMIx_Info_load(&wishes[1], PMIX_TIMEOUT, &seconds_, PMIX_INT);
    require_success(PMIx_Fence(nullptr, 0, wishes.data(), wishes.size()), "gather the job");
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

std::unique_ptr<Meeting> pmix_meeting(std::chrono::milliseconds timeout) {
  static Session session;
  return std::make_unique<PmixMeeting>(session, timeout);
}
#else
std::unique_ptr<Meeting> pmix_meeting(std::chrono::milliseconds /*timeout*/) {
  throw Error(Status::unreachable,
              "a PMIx launcher started this program, but the library was built without PMIx");
}
#endif

}  // namespace urnic::zerocopy::detail
