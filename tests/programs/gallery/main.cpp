#include "programs/gallery/gallery.hpp"

int main(int count, char** arguments) {
  using namespace urnic::test;
  Cases all;
  for (const auto part : {hangs, stale_memory, races, resources}) all.merge(part());
  if (count > 1) return run_case(all, {arguments, static_cast<size_t>(count)});
  for (const auto& [name, run] : all) std::cout << name << '\n';
  return 0;
}
