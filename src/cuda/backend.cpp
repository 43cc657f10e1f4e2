#include "cuda/backend.h"

#include "base/text.h"
#include "cuda/codegen/nvrtc.h"
#include "cuda/executable.h"
#include "cuda/tasks/tasks.h"
#include "cuda/tuner.h"

namespace tfkiln::cuda {
namespace {

class Backend final : public plan::Backend {
 public:
  Backend(int ordinal, plan::BackendOptions options)
      : device_(ordinal),
        target_(device_.target(options.precision)),
        records_(std::move(options.records)),
        progress_(std::move(options.progress)) {
    const ActiveDevice active(device_);
    pool_ = device_.make_pool();
  }

  std::string name() const override { return text("cuda:{} ({})", device_.ordinal(), target_.name); }

  std::unique_ptr<plan::Executable> compile(ir::Graph graph, plan::Fit /*fit*/) override {
    const std::unique_ptr<Layout> layout = lay_out(graph, target_);
    const std::vector<Task> tasks = make_tasks(*layout);
    const ActiveDevice active(device_);
    CodeLibrary code(device_, target_, records_, progress_);
    const std::vector<Pick> picks = tune(*layout, tasks, device_, code, records_, progress_);
    code.compile(picks);
    for (const Pick& pick : picks) code.keep(*pick.candidate);
    return make_executable(device_, Schedule(*layout, picks, code), weights_, faults_);
  }

  plan::Records records() const override { return records_.kept(); }

  std::optional<int> gpu() const override { return device_.ordinal(); }

  std::shared_ptr<void> allocate(std::size_t bytes, void* stream) override {
    const ActiveDevice active(device_);
    return device_.allocate(pool_, bytes, static_cast<CUstream>(stream));
  }

  void copy(plan::Binding to, plan::Binding from, std::size_t bytes, void* stream) override {
    const ActiveDevice active(device_);
    copy_async(to.data, from.data, bytes, static_cast<CUstream>(stream));
    synchronize(stream);
  }

  void synchronize(void* stream) override {
    const ActiveDevice active(device_);
    check(driver().cuStreamSynchronize(static_cast<CUstream>(stream)));
    faults_->report(static_cast<CUstream>(stream));
  }

 private:
  const Device device_;
  const Target target_;
  RecordStore records_;
  const Progress progress_;
  Handle<CUmemoryPool> pool_;
  WeightStore weights_;
  const std::shared_ptr<StreamFaults> faults_ = std::make_shared<StreamFaults>();
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(int ordinal, plan::BackendOptions options) {
  const bool needs_compiler = options.records.empty();
  auto backend = std::make_unique<Backend>(ordinal, std::move(options));
  if (needs_compiler) require_nvrtc();
  return backend;
}

}  // namespace tfkiln::cuda
