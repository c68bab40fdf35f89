#include "tools/view/output/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"

namespace urnic::view {
namespace {

constexpr size_t buffer_bytes = size_t{256} * 1024;

}  // namespace

OutputFile::OutputFile(const std::string& path) : path_(path) {
  if (path == "-") {
    path_ = "to the standard output";
    descriptor_ = base::Descriptor(base::checked(dup(STDOUT_FILENO), "write " + path_));
    return;
  }
  // A device, a pipe or a link must not be replaced.
  struct stat status {};
  const bool in_place = lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  const std::string opened = in_place ? path : base::format("{}.{}.part", path, getpid());
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (in_place ? O_TRUNC : O_EXCL);
  descriptor_ = base::Descriptor(base::checked(open(opened.c_str(), flags, 0666), "write " + path));
  if (!in_place) unfinished_path_ = opened;
}

OutputFile::~OutputFile() {
  if (!unfinished_path_.empty()) unlink(unfinished_path_.c_str());
}

OutputFile& OutputFile::operator<<(std::string_view text) {
  buffer_ += text;
  if (buffer_.size() >= buffer_bytes) flush();
  return *this;
}

void OutputFile::flush() {
  if (!base::write_all(descriptor_.get(), std::as_bytes(std::span(buffer_))))
    base::throw_errno("write " + path_);
  buffer_.clear();
}

void OutputFile::finish() {
  flush();
  if (unfinished_path_.empty()) return;
  base::checked(rename(unfinished_path_.c_str(), path_.c_str()), "write " + path_);
  unfinished_path_.clear();
}

}  // namespace urnic::view
