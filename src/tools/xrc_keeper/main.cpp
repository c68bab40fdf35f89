// ibv_open_xrcd starts this program. Its code is in libibverbs, which holds the adapter.
#include <cstdint>
#include <cstdlib>

extern "C" int urnic_keep_xrc_domain(uint8_t device);

int main(int count, char** words) {
  return urnic_keep_xrc_domain(count == 2 ? static_cast<uint8_t>(std::atoi(words[1])) : 0);
}
