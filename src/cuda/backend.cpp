#include "cuda/backend.h"

#include "base/text.h"
#include "cuda/codegen/nvrtc.h"
#include "cuda/eight_bit.h"
#include "cuda/executable.h"
#include "cuda/range_compiler.h"
#include "cuda/tasks/tasks.h"
#include "cuda/tuner.h"

namespace tfkiln::cuda {
namespace {

Target target_for(const Device& device, const plan::BackendOptions& options) {
  Target target = device.target(options.precision);
  target.fp32_layers = options.fp32_layers;
  target.workspace_bytes = options.workspace_bytes;
  return target;
}

class Backend final : public plan::Backend {
 public:
  Backend(int ordinal, plan::BackendOptions options)
      : device_(ordinal),
        target_(target_for(device_, options)),
        records_(std::move(options.records)),
        progress_(std::move(options.progress)),
        ranges_(*commons_, target_, records_, progress_) {
    const ActiveDevice active(device_);
    pool_ = device_.pool();
  }

  std::string name() const override { return text("cuda:{} ({})", device_.ordinal(), target_.name); }

  std::unique_ptr<plan::Executable> compile(ir::Graph graph, plan::Fit fit) override {
    const std::unique_ptr<Layout> layout = lay_out(std::move(graph), target_);
    const ActiveDevice active(device_);
    const bool is_ranged = fit == plan::Fit::ranged && !layout->is_huge();
    return make_executable(commons_, is_ranged ? ranges_.schedule(*layout) : exact_schedule(*layout));
  }

  void cover(const plan::Range& range) override {
    const ActiveDevice active(device_);
    ranges_.cover(range);
  }

  bool wants_cover() const override { return true; }
  std::size_t kernels_compiled() const override { return records_.compiled; }
  std::size_t memory_bytes() const override {
    return commons_->weights.memory_bytes() + commons_->lanes.memory_bytes();
  }

  bool gains_from_8_bits(const ir::Graph& graph, ir::NodeId product) const override {
    return cuda::gains_from_8_bits(target_, graph, product);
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
    commons_->stream_faults.report(static_cast<CUstream>(stream));
  }

 private:
  Schedule exact_schedule(const Layout& layout) {
    const std::vector<Task> tasks = make_tasks(layout);
    CodeLibrary code(device_, target_, records_, progress_);
    const std::vector<Pick> picks = tune(layout, tasks, device_, code, records_, progress_);
    code.compile(picks);
    for (const Pick& pick : picks) code.keep(*pick.candidate);
    return {layout, picks, code};
  }

  const Device device_;
  const Target target_;
  RecordStore records_;
  const Progress progress_;
  const std::shared_ptr<Commons> commons_ = std::make_shared<Commons>(device_);
  RangeCompiler ranges_;
  Handle<CUmemoryPool> pool_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(int ordinal, plan::BackendOptions options) {
  const bool needs_compiler = options.records.empty();
  auto backend = std::make_unique<Backend>(ordinal, std::move(options));
  if (needs_compiler) require_nvrtc();
  return backend;
}

}  // namespace tfkiln::cuda
