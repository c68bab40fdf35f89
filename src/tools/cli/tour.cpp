#include "tools/cli/tour.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "tools/cli/advice.hpp"
#include "tools/cli/run.hpp"
#include "tools/cli/supervise.hpp"
#include "tools/cli/view.hpp"
#include "tools/tour/lessons.hpp"
#include "tools/view/analysis/load.hpp"
#include "tools/view/output/writers.hpp"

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

int exec_workload(const std::string& trace) try {
  return run_tour_program({{"URNIC_WIRE", "1"},
                           {"URNIC_QUIET", "1"},
                           {"URNIC_FABRIC", base::format("tour-{}", getpid())},
                           {"URNIC_FAULTS", std::string(tour::fault_plan)},
                           {"URNIC_TRACE", trace}});
} catch (const std::exception& error) {
  base::warn(error.what());
  return 1;
}

// A lesson's request has the lesson's index as its wr_id.
std::vector<view::Caption> captions_for(const view::Recording& recording) {
  std::vector<view::Caption> captions;
  for (size_t index = 0; index < tour::lessons.size(); ++index) {
    const tour::Lesson& lesson = tour::lessons[index];
    const auto op = std::ranges::find(recording.ops, index, &view::Op::wr_id);
    if (op == recording.ops.end()) base::refuse(EIO, "the tour's trace lacks \"{}\"", lesson.title);
    captions.push_back({static_cast<size_t>(op - recording.ops.begin()), lesson.family,
                        lesson.title, lesson.text});
  }
  return captions;
}

}  // namespace

void run_tour(const std::string& output) {
  require_writable(output);
  protect_recording(output);
  const TemporaryFolder folder;
  const std::array traces{folder.path() + "/tour.trace"};
  if (const int status = supervise([&] { return exec_workload(traces.front()); }); status != 0) {
    base::refuse(EIO, "the tour's programs ended with status {}", status);
  }
  view::Progress progress;
  const view::Recording recording = view::load_recording(traces, progress);
  view::OutputFile page(output);
  view::write_page(recording, {}, "A tour of RC", captions_for(recording), page);
  page.finish();
}

}  // namespace urnic::cli
