// An explanation that is being built, and the phrases that several explanations share.
#pragma once

#include "adapter/core/queue_pair.hpp"
#include "adapter/diagnostics/findings.hpp"
#include "base/text.hpp"

namespace urnic::explain {

class Explanation {
 public:
  explicit Explanation(std::string headline) : text_(std::move(headline)) {}

  template <typename... Args>
  void add(fmt::format_string<Args...> pattern, Args&&... arguments) {
    text_ += "\n  " + base::format(pattern, std::forward<Args>(arguments)...);
  }

  // Explanations with the same cause are reported once.
  void narrow_cause(std::string_view more) {
    if (!cause_is_final_) cause_.append(more).push_back('/');
  }
  template <typename Enum>
  requires std::is_enum_v<Enum>
  void narrow_cause(Enum more) { narrow_cause(std::to_string(raw(more))); }

  void freeze_cause() { cause_is_final_ = true; }

  // Makes it a finding, because a check of --strict brought it about.
  void attribute_to(core::Check check) {
    check_ = check;
    narrow_cause(core::check_names[raw(check)]);
  }
  // A place in the program, which ends the text as "WHAT at PLACE". An unknown one is left out.
  void add_site(std::string_view what, trace::CallSite site) {
    if (site != trace::CallSite{}) sites_.push_back({what, site});
  }
  // Replaces the fix of the failure's row, where the facts show a better one.
  std::string_view better_fix;

  bool was_reported() const;

  const std::string& cause() const { return cause_; }
  const std::string& text() const { return text_; }

  // If the cause has been reported before, this only counts a finding. Returns false for one that
  // is suppressed.
  bool report(core::Nic& nic, Qpn qp = {}) const;

 private:
  std::string text_;
  std::string cause_;
  bool cause_is_final_ = false;
  std::optional<core::Check> check_;
  std::vector<findings::Site> sites_;
};

// What the program calls the settings of a QP.
struct FieldNames {
  std::string_view read_depth;
  std::string_view responder_depth;
  std::string_view retries;
  std::string_view rnr_retries;
  std::string_view timeout;
  std::string_view mtu;
};
const FieldNames& field_names(const core::QueuePair& qp);

// "1 byte", "2 bytes".
std::string counted(uint64_t count, std::string_view noun);
std::string in_words(Duration duration);
std::string names_of_rights(uint32_t rights, std::string_view prefix = "IBV_ACCESS_");
std::string_view name_of(Service service);

// "RDMA WRITE (wr_id 42) on QP 0x1a0003".
std::string name_of(const core::QueuePair& qp, const core::SendWqe& wqe);

}  // namespace urnic::explain
