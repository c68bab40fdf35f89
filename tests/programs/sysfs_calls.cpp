// Prints what each kind of libc call finds of the devices in sysfs, a line each.
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <iostream>
#include <span>

namespace {

constexpr const char* device = "/sys/class/infiniband/urnic0";

void print_contents(const char* call, long file) {
  std::array<char, 64> text{};
  const bool is_read = read(static_cast<int>(file), text.data(), text.size() - 1) > 0;
  std::cout << call << ' ' << (is_read ? text.data() : "nothing\n");
}

void print_matches(const char* pattern) {
  glob_t matches{};
  glob(pattern, 0, nullptr, &matches);
  std::cout << "glob";
  for (const char* path : std::span(matches.gl_pathv, matches.gl_pathc)) std::cout << ' ' << path;
  std::cout << '\n';
  globfree(&matches);
}

int print_state_file(const char* path, const struct stat* /*status*/, int /*kind*/, FTW* place) {
  if (std::string_view(path + place->base) == "state") std::cout << "nftw " << path << '\n';
  return 0;
}

}  // namespace

int main() {
  const std::string name_file = std::string(device) + "/node_desc";
  print_contents("syscall", syscall(SYS_openat, AT_FDCWD, name_file.c_str(), O_RDONLY));
  print_contents("slashes", open("/sys//class/./net/../infiniband/urnic0/node_desc", O_RDONLY));
  print_contents("openat",
                 openat(open("/sys", O_PATH), "class/infiniband/urnic0/node_desc", O_RDONLY));

  std::array<char, PATH_MAX> text{};
  const ssize_t size = readlinkat(AT_FDCWD, device, text.data(), text.size());
  std::cout << "readlinkat " << std::string_view(text.data(), std::max<ssize_t>(size, 0)) << '\n';
  if (realpath((std::string(device) + "/device").c_str(), text.data()) == nullptr) return 1;
  std::cout << "realpath " << text.data() << '\n';
  print_contents("class", open((std::string(text.data()) + "/class").c_str(), O_RDONLY));

  print_matches("/sys/class/infini*");
  print_matches("/sys/class/infiniband_verbs/*/ibdev");
  nftw((std::string(device) + "/ports").c_str(), print_state_file, 4, FTW_PHYS);
  dirent** entries = nullptr;
  std::cout << "scandirat "
            << scandirat(open("/sys/class", O_PATH), "infiniband", &entries, nullptr, nullptr)
            << '\n';
}
