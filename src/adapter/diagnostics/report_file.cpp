#include "adapter/diagnostics/report_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text_file.hpp"

namespace urnic::findings {
namespace {

using Json = nlohmann::json;

constexpr int report_version = 1;
constexpr size_t max_report_bytes = 64 << 20;

Json empty_report() { return {{"version", report_version}, {"entries", Json::array()}}; }

base::Descriptor open_locked(const std::string& path) {
  base::Descriptor file(static_cast<int>(
      syscall(SYS_openat, AT_FDCWD, path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)));
  if (!file) base::throw_errno("open the report " + path);
  while (flock(file.get(), LOCK_EX) != 0 && errno == EINTR) continue;
  return file;
}

// The old text is cut off last, so that a full disk does not empty the file.
void rewrite(const base::Descriptor& file, const std::string& path, const Json& report) {
  const std::string text = report.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
  if (lseek(file.get(), 0, SEEK_SET) != 0 ||
      !base::write_all(file.get(), std::as_bytes(std::span(text))) ||
      ftruncate(file.get(), static_cast<off_t>(text.size())) != 0) {
    base::throw_errno("write the report " + path);
  }
}

}  // namespace

base::Descriptor start_report(const std::string& path) {
  base::Descriptor file = open_locked(path);
  // Each run holds a lock for reading, of a kind that is independent of flock.
  struct flock other {
    .l_type = F_WRLCK
  };
  fcntl(file.get(), F_OFD_GETLK, &other);
  if (other.l_type != F_RDLCK) rewrite(file, path, empty_report());
  struct flock own {
    .l_type = F_RDLCK
  };
  fcntl(file.get(), F_OFD_SETLK, &own);
  flock(file.get(), LOCK_UN);
  return file;
}

void add_to_report(const std::string& path, const Entry& entry) noexcept try {
  if (path.empty()) return;
  const base::Descriptor file = open_locked(path);
  const std::string text = base::read_all(file, path, max_report_bytes);
  Json report = text.empty() ? empty_report() : Json::parse(text);
  Json places = Json::array();
  for (const Place& place : entry.places)
    places.push_back({{"what", place.what}, {"frames", place.frames}});
  report.at("entries").push_back({{"kind", std::array{"finding", "stall", "note"}[raw(entry.kind)]},
                                  {"check", core::check_names[raw(entry.check)]},
                                  {"pid", entry.pid},
                                  {"summary", entry.text.substr(0, entry.text.find('\n'))},
                                  {"text", entry.text},
                                  {"places", std::move(places)}});
  rewrite(file, path, report);
} catch (const std::exception& error) {
  base::warn(base::format("the report {} lacks an entry: {}", path, error.what()));
}

}  // namespace urnic::findings
