// Starts a helper process from inside a program that must not notice: it is not the program's
// child, raises no SIGCHLD, and keeps none of its descriptors.
#pragma once

#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/settings.hpp"

namespace urnic::fabric {

// A helper finds its listening socket here.
inline constexpr int inherited_listener = 3;

// `name` is for errors. The first of the `words` is the program's path.
void launch(std::string_view name, std::vector<std::string> words,
            std::vector<std::string> variables, const base::Descriptor& listener);
void launch_daemon(const base::Settings& settings, const std::string& program,
                   const base::Descriptor& listener);

// A helper calls this first. It gives up its launcher's descriptors, limits and cores.
void detach_from_launcher();

}  // namespace urnic::fabric
