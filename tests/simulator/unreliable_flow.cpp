// UC or UD traffic in one direction. Any message may be lost, but one that arrives is whole, and it
// arrives more than once or out of turn only if the network did that.
#include "simulator/activity.hpp"

namespace urnic::sim {
namespace {

constexpr uint32_t max_messages = 64;
constexpr uint32_t last_round_messages = 6;

class UnreliableFlow final : public Activity {
 public:
  UnreliableFlow(const Setting& setting, ibv_qp_type type)
      : rng_(setting.rng),
        network_(setting.network),
        from_(setting.first, type),
        to_(setting.second, type),
        header_bytes_(type == IBV_QPT_UD ? sizeof(protocol::RouteHeader) : 0),
        longest_(type == IBV_QPT_UD ? 4096 : 6000) {
    ibv_qp_attr values = Qp::usual_attributes();
    values.path_mtu = static_cast<ibv_mtu>(IBV_MTU_256 + rng_.below(5));
    values.sq_psn = values.rq_psn = mask_24_bits - rng_.spread(1000);
    from_.connect(to_, values);
    to_.connect(from_, values);
  }

  void act() override {
    if (messages_.size() < max_messages) post(rng_.hits(0.9));
  }

  bool observe() override {
    while (!from_.send_cq.empty()) {
      const ibv_wc wc = from_.send_cq.pop().wc;
      expect(wc.status == IBV_WC_SUCCESS && wc.wr_id == sent_++,
             "unreliable request {} failed, or completed out of turn", wc.wr_id);
    }
    while (!to_.receive_cq.empty()) on_receive(to_.receive_cq.pop().wc);
    return sent_ == messages_.size();
  }

  void begin_last_round() override {
    for (uint32_t count = 0; count < last_round_messages; ++count) post(true);
  }

  void check_last_round() override {
    expect(arrivals_.size() >= last_round_messages, "messages were lost on a calm network");
    for (size_t back = 1; back <= last_round_messages; ++back) {
      expect(arrivals_[arrivals_.size() - back] == messages_.size() - back,
             "message {} did not arrive once and in turn on a calm network",
             messages_.size() - back);
    }
  }

  uint64_t successes() const override { return arrivals_.size(); }

 private:
  struct Message {
    Message(Host& from, Host& to, const std::vector<std::byte>& payload)
        : source(from, payload), target(to, std::vector<std::byte>(payload.size())) {}

    Buffer source;
    Buffer target;  // Of a WRITE.
  };

  void post(bool with_receive) {
    if (with_receive) {
      receives_.emplace_back(to_.host, std::vector<std::byte>(header_bytes_ + longest_));
      to_.post_receive(receives_.size() - 1, receives_.back());
    }
    const uint32_t length = rng_.hits(0.5) ? rng_.below(longest_ + 1) : rng_.spread(longest_);
    const auto id = static_cast<uint32_t>(messages_.size());
    const Message& message = messages_.emplace_back(from_.host, to_.host, rng_.bytes(length));
    const bool writes = header_bytes_ == 0 && rng_.hits(0.4);
    from_.post(id,
               {.operation = writes ? Operation::write : Operation::send,
                .tag_kind = Tag::immediate,
                .tag = id,
                .length = length,
                .rkey = message.target.key},
               message.source, {.first_sge_bytes = rng_.below(length + 1)});
  }

  void on_receive(const ibv_wc& wc) {
    const uint32_t id = ntohl(wc.imm_data);
    expect(wc.status == IBV_WC_SUCCESS && wc.wr_id == arrivals_.size() && id < messages_.size(),
           "unreliable receive {} failed, or is no message's", wc.wr_id);
    const Message& message = messages_[id];
    const ConstBytes landed = wc.opcode == IBV_WC_RECV
                                  ? ConstBytes(receives_[wc.wr_id].bytes).subspan(header_bytes_)
                                  : ConstBytes(message.target.bytes);
    expect(wc.byte_len == header_bytes_ + message.source.bytes.size() &&
               std::ranges::equal(landed.first(message.source.bytes.size()), message.source.bytes),
           "unreliable message {} arrived, but not whole", id);
    expect(arrivals_.empty() || arrivals_.back() < id || network_.faults_on(to_.qp.number()) != 0,
           "unreliable message {} arrived twice, or out of turn", id);
    arrivals_.push_back(id);
  }

  Rng& rng_;
  FaultyNetwork& network_;
  Qp from_;
  Qp to_;
  uint32_t header_bytes_;
  uint32_t longest_;
  std::deque<Message> messages_;
  std::deque<Buffer> receives_;
  size_t sent_ = 0;
  std::vector<uint32_t> arrivals_;
};

}  // namespace

std::unique_ptr<Activity> unreliable_flow(const Setting& setting, ibv_qp_type type) {
  return std::make_unique<UnreliableFlow>(setting, type);
}

}  // namespace urnic::sim
