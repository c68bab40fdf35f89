#include "cli/tour.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "cli/environment.hpp"
#include "cli/run.hpp"
#include "cli/supervise.hpp"
#include "cli/view.hpp"
#include "tour/lessons.hpp"
#include "view/read.hpp"
#include "view/writers.hpp"

namespace urnic::cli {
namespace {

namespace fs = std::filesystem;

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(fs::temp_directory_path() / "urnic-tour-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) base::throw_errno("make the folder " + path_);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// In a fabric of its own, whatever the user's variables say.
int become_workload(const std::string& trace) try {
  for (const base::Option& option : base::options()) unsetenv(option.variable().c_str());
  for (const auto& [name, value] : Variables{{"URNIC_WIRE", "1"},
                                             {"URNIC_QUIET", "1"},
                                             {"URNIC_FABRIC", base::format("tour-{}", getpid())},
                                             {"URNIC_FAULTS", std::string(tour::fault_plan)},
                                             {"URNIC_TRACE", trace}}) {
    setenv(name.c_str(), value.c_str(), 1);
  }
  std::string program = fs::path(own_program()).parent_path().parent_path() / "lib/urnic/tour";
  const std::array<char*, 2> command{program.data(), nullptr};
  return run_program(std::span(command).first(1), 0);
} catch (const std::exception& error) {
  base::say(error.what());
  return 1;
}

// A lesson's request has the lesson's index as its wr_id.
std::vector<view::Caption> captions_for(const view::Story& story) {
  std::vector<view::Caption> captions;
  for (size_t index = 0; index < tour::lessons.size(); ++index) {
    const tour::Lesson& lesson = tour::lessons[index];
    const auto op = std::ranges::find(story.ops, index, &view::Op::wr_id);
    if (op == story.ops.end()) base::refuse(EIO, "the tour's trace lacks \"{}\"", lesson.title);
    captions.push_back(
        {static_cast<size_t>(op - story.ops.begin()), lesson.family, lesson.title, lesson.text});
  }
  return captions;
}

}  // namespace

void give_tour(const std::string& output) {
  protect_recording(output);
  const TemporaryFolder folder;
  const std::array traces{folder.path() + "/tour.trace"};
  if (const int status = supervise([&] { return become_workload(traces.front()); }); status != 0) {
    base::refuse(EIO, "the tour's programs ended with status {}", status);
  }
  view::Progress progress;
  const view::Story story = view::read_story(traces, progress);
  view::Output page(output);
  view::write_page(story, {}, "A tour of RC", captions_for(story), page);
  page.finish();
}

}  // namespace urnic::cli
