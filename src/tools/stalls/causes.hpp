// Why a wait can never end. Nothing is named that a slow or idle program would also show.
#pragma once

#include "tools/stalls/picture.hpp"

namespace urnic::stalls {

struct Cause {
  std::vector<const Process*> processes;
  std::string text;
  // What the program did at each place, and the place as text.
  std::vector<std::pair<std::string, std::string>> sites{};

  std::string text_with_sites() const;
};

std::vector<Cause> find_causes(const Picture& picture);

}  // namespace urnic::stalls
