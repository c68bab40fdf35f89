// What instructions.cpp does, with two UCX workers.
//
//   instructions_ucx tag|progress
#include <ucp/api/ucp.h>

#include <stdexcept>
#include <string_view>

#include "counted.hpp"

namespace urnic::test {
namespace {

void require(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(ucs_status_string(status));
}

// The process ends without closing them.
class Workers {
 public:
  Workers() {
    const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                                .features = UCP_FEATURE_TAG};
    ucp_context_h context = nullptr;
    require(ucp_init(&features, nullptr, &context));
    const ucp_worker_params_t defaults{};
    require(ucp_worker_create(context, &defaults, &sender_));
    require(ucp_worker_create(context, &defaults, &receiver_));
    ucp_address_t* address = nullptr;
    size_t address_bytes = 0;
    require(ucp_worker_get_address(receiver_, &address, &address_bytes));
    const ucp_ep_params_t remote{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                 .address = address};
    require(ucp_ep_create(sender_, &remote, &endpoint_));
  }

  void send_batch() {
    ucp_request_param_t receiving{
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .user_data = &awaited_};
    receiving.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t*,
                           void* awaited) {
      require(status);
      --*static_cast<int*>(awaited);
      ucp_request_free(request);
    };
    awaited_ = batch_size;
    for (int left = batch_size; left > 0; --left)
      ucp_tag_recv_nbx(receiver_, &received_, sizeof received_, 1, UINT64_MAX, &receiving);
    const ucp_request_param_t sending{};
    for (int left = batch_size; left > 0; --left) {
      void* request = ucp_tag_send_nbx(endpoint_, &sent_, sizeof sent_, 1, &sending);
      if (UCS_PTR_IS_ERR(request)) require(UCS_PTR_STATUS(request));
      if (request != nullptr) ucp_request_free(request);
    }
    while (awaited_ > 0) {
      if (ucp_worker_progress(receiver_) == 0) ucp_worker_progress(sender_);
    }
  }

  void progress_batch() const {
    for (int left = batch_size; left > 0; --left) ucp_worker_progress(receiver_);
  }

 private:
  ucp_worker_h sender_ = nullptr;
  ucp_worker_h receiver_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  int awaited_ = 0;
};

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  const std::string_view what = count == 2 ? arguments[1] : "";
  if (what != "tag" && what != "progress") {
    std::cerr << "usage: instructions_ucx tag|progress\n";
    return 2;
  }
  Workers workers;
  workers.send_batch();
  count_instructions([&] { what == "tag" ? workers.send_batch() : workers.progress_batch(); });
}
