#include "tools/view/input/input_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cassert>
#include <cstdio>

#include "base/error.hpp"

namespace urnic::view {
namespace {

constexpr size_t read_bytes = size_t{256} * 1024;

void write_to_terminal(const std::string& text) {
  const std::string line = "\r\033[K" + text;
  base::write_all(STDERR_FILENO, std::as_bytes(std::span(line)));
}

base::Descriptor open_for_reading(const std::string& path) {
  const int number = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  return base::Descriptor(base::checked(number, "read " + path));
}

}  // namespace

Progress::~Progress() {
  if (!shown_.empty() && isatty(STDERR_FILENO) != 0) write_to_terminal("");
}

void Progress::show(std::string_view stage, uint64_t done, uint64_t total) {
  if (items_ < items_between_reports) return;
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  // When stderr is a log file, print only a few lines.
  const uint64_t stride = is_terminal ? 1 : 25;
  std::string text(stage);
  if (total != 0) text += base::format(": {}%", done * 100 / total / stride * stride);
  if (std::exchange(shown_, text) == text) return;
  if (is_terminal) {
    write_to_terminal("urnic: " + text);
  } else {
    base::warn(text);
  }
}

InputFile::InputFile(const std::string& path)
    : path_(path), descriptor_(open_for_reading(path)), stream_(nullptr, gzclose) {
  struct stat status {};
  base::checked(fstat(descriptor_.get(), &status), "read " + path);
  if (S_ISDIR(status.st_mode)) base::refuse(EISDIR, "{} is a directory", path);
  if (S_ISREG(status.st_mode)) file_bytes_ = static_cast<uint64_t>(status.st_size);
  stream_.reset(gzdopen(base::checked(dup(descriptor_.get()), "read " + path), "rb"));
  if (!stream_) throw std::bad_alloc();
  gzbuffer(stream_.get(), read_bytes / 4);
}

uint64_t InputFile::file_bytes_read() const {
  return static_cast<uint64_t>(std::max<z_off_t>(gzoffset(stream_.get()), 0));
}

ConstBytes InputFile::peek(size_t count) {
  if (end_ - start_ < count) {
    buffer_.resize(std::max(buffer_.size(), count + read_bytes));
    std::memmove(buffer_.data(), buffer_.data() + start_, end_ - start_);
    end_ -= std::exchange(start_, 0);
    const int size =
        gzread(stream_.get(), &buffer_[end_], static_cast<unsigned>(buffer_.size() - end_));
    int error = Z_OK;
    gzerror(stream_.get(), &error);
    if (error == Z_ERRNO) base::throw_errno("read " + path_);
    damaged_ = damaged_ || error != Z_OK;
    end_ += static_cast<size_t>(std::max(size, 0));
  }
  return ConstBytes(buffer_).subspan(start_, std::min(count, end_ - start_));
}

ConstBytes InputFile::take(size_t count) {
  const ConstBytes bytes = peek(count);
  start_ += bytes.size();
  return bytes;
}

base::Descriptor InputFile::seekable() {
  assert(start_ == 0);
  if (file_bytes_ != 0 && gzdirect(stream_.get()) != 0) return std::move(descriptor_);
  const std::unique_ptr<FILE, int (*)(FILE*)> temporary(std::tmpfile(), std::fclose);
  if (!temporary) base::throw_errno("make a temporary file");
  base::Descriptor copy(base::checked(dup(fileno(temporary.get())), "make a temporary file"));
  for (ConstBytes bytes = take(read_bytes); !bytes.empty(); bytes = take(read_bytes)) {
    if (!base::write_all(copy.get(), bytes)) base::throw_errno("unpack " + path_);
  }
  return copy;
}

}  // namespace urnic::view
