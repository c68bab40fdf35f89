// The three kinds of broadcast: at start-up straight into place, into memory that the library
// provides, and into buffers that the receivers post.
//   urnic run -n 8 -- build/release/examples/broadcast
#include <cstdio>
#include <numeric>
#include <urnic/zerocopy.hpp>

namespace zc = urnic::zerocopy;

namespace {

struct Series {
  uint32_t first;
};

constexpr zc::Handler<Series> into_library_memory{1};
constexpr zc::Handler<Series> into_posted_buffers{2};
constexpr size_t items = 200'000;

std::vector<uint32_t> series_from(uint32_t first) {
  std::vector<uint32_t> series(items);
  std::iota(series.begin(), series.end(), first);
  return series;
}

bool is_series_from(uint32_t first, std::span<const uint32_t> values) {
  const std::vector<uint32_t> series = series_from(first);
  return std::equal(values.begin(), values.end(), series.begin(), series.end());
}

}  // namespace

int main() try {
  zc::Node node = zc::Node::join();
  int right = 0;
  const auto check = [&](const zc::Call<Series>& call) {
    right += is_series_from(call.arguments.first, call.buffers[0].as<uint32_t>());
  };
  node.handle(into_library_memory, check);

  std::vector<std::vector<uint32_t>> buffers(node.size());
  const auto post = [&](zc::Offer<Series> offer) {
    buffers[offer.from].resize(offer.sizes[0] / sizeof(uint32_t));
    offer.post({buffers[offer.from]});
  };
  node.handle(into_posted_buffers, post, check);

  std::vector<uint32_t> table = node.rank() == 0 ? series_from(7) : std::vector<uint32_t>(items);
  node.share(0, table).value();
  right += is_series_from(7, table);

  // All ranks broadcast at the same time.
  for (const auto handler : {into_library_memory, into_posted_buffers}) {
    const Series series{1000 * handler.id + node.rank()};
    std::vector<uint32_t> values = series_from(series.first);
    const zc::Broadcasting broadcast = node.broadcast(handler, series, {values});
    broadcast.source_free.value();
    values.assign(items, 0);
    broadcast.everyone.value();
  }
  node.quiescence().value();

  const bool is_right = right == 1 + 2 * (node.size() - 1);
  std::printf("rank %d has %d right copies: %s\n", node.rank(), right, is_right ? "ok" : "WRONG");
  return is_right ? 0 : 1;
} catch (const zc::Error& error) {
  std::fprintf(stderr, "broadcast: %s\n", error.what());
  return 1;
}
