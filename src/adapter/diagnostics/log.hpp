// When a process speaks of what has failed in it. All but last_words() needs the adapter's lock.
#pragma once

#include <string_view>

#include "base/identifiers.hpp"

namespace urnic::observe {

// Whether this `cause` has been spoken of. Each is only once, however often it recurs.
bool was_told(std::string_view cause);

// Speaks now, unless --quiet forbids it.
void tell(std::string_view cause, std::string_view text, Qpn qp = {});

// For --strict. A finding decides the run's status, so it is printed even under --quiet.
void tell_finding(std::string_view cause, std::string_view text, Qpn qp = {});

// For what healthy programs do on purpose, such as probing a limit: speaks only if the process
// then dies or exits with an error. A later text replaces one of the same `cause`.
void keep_for_the_end(std::string_view cause, std::string_view text) noexcept;
void withdraw(std::string_view cause) noexcept;

// Prints what was kept. Safe in a signal handler.
void last_words() noexcept;

// In a forked child, which has a story of its own.
void forget_what_was_said();

}  // namespace urnic::observe
