// Listing folders. /sys/class gains the devices' two classes behind its own entries.
#include <cstdint>

#include "adapter/abi/sysfs/interpose.hpp"
#include "adapter/abi/sysfs/paths.hpp"

using namespace urnic::sysfs;

namespace {

// struct dirent, on 64-bit Linux.
struct Entry {
  uint64_t inode;
  int64_t offset;
  uint16_t size;
  uint8_t type;
  std::array<char, 256> name;
};

constexpr uint8_t folder_type = 4;

std::array<Entry, 2> classes{{{1, 0, sizeof(Entry), folder_type, {"infiniband"}},
                              {1, 0, sizeof(Entry), folder_type, {"infiniband_verbs"}}}};

// An open stream of /sys/class. A program that has more of them sees only the real entries there.
struct ClassStream {
  void* stream;
  std::array<bool, classes.size()> was_listed;
};

std::array<ClassStream, 16> class_streams;
unsigned class_stream_count;

ClassStream* find_stream(const void* stream) {
  if (__atomic_load_n(&class_stream_count, __ATOMIC_RELAXED) == 0) return nullptr;
  for (ClassStream& each : class_streams) {
    if (__atomic_load_n(&each.stream, __ATOMIC_ACQUIRE) == stream) return &each;
  }
  return nullptr;
}

void add_stream(void* stream) {
  for (ClassStream& each : class_streams) {
    void* vacant = nullptr;
    if (!__atomic_compare_exchange_n(&each.stream, &vacant, stream, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
      continue;
    each.was_listed = {};
    __atomic_add_fetch(&class_stream_count, 1, __ATOMIC_RELAXED);
    return;
  }
}

// A machine with a real adapter lists the classes itself.
Entry* with_classes(const void* stream, Entry* real) {
  ClassStream* found = find_stream(stream);
  for (size_t index = 0; found != nullptr && index < classes.size(); ++index) {
    if (found->was_listed[index]) continue;
    found->was_listed[index] =
        real == nullptr || std::strcmp(real->name.data(), classes[index].name.data()) == 0;
    if (real == nullptr) return &classes[index];
  }
  return real;
}

}  // namespace

URNIC_VISIBLE void* opendir(const char* original) {
  URNIC_NEXT(opendir);
  void* stream = redirect(working_directory, original, next);
  if (stream != nullptr && is_class_folder(original)) add_stream(stream);
  return stream;
}

URNIC_VISIBLE void* readdir(void* stream) {
  URNIC_NEXT(readdir);
  return with_classes(stream, static_cast<Entry*>(next(stream)));
}

URNIC_VISIBLE void* readdir64(void* stream) {
  URNIC_NEXT(readdir64);
  return with_classes(stream, static_cast<Entry*>(next(stream)));
}

URNIC_VISIBLE int closedir(void* stream) {
  URNIC_NEXT(closedir);
  if (ClassStream* found = stream != nullptr ? find_stream(stream) : nullptr) {
    __atomic_sub_fetch(&class_stream_count, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&found->stream, nullptr, __ATOMIC_RELEASE);
  }
  return next(stream);
}
