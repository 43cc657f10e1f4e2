#include "cpu/backend.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "base/text.h"
#include "cpu/chain.h"
#include "cpu/eight_bit.h"
#include "cpu/kernels.h"
#include "cpu/legalize.h"
#include "cpu/workspaces.h"

namespace tfkiln::cpu {
namespace {

using Progress = decltype(plan::BackendOptions::progress);

constexpr Index alignment = 64;

/// Names the kernel after its heaviest group, and counts only the bytes that enter and leave it.
plan::KernelProfile describe(const ir::Graph& graph, std::span<const passes::Group> groups,
                             std::string kernel) {
  const passes::Group& main =
      *std::ranges::max_element(groups, {}, [&](const passes::Group& group) { return group.flops(graph); });
  plan::KernelProfile profile{.origin = graph[main.anchor >= 0 ? main.anchor : main.output].origin,
                              .kernel = std::move(kernel)};
  for (const passes::Group& group : groups) {
    const ir::Type& output = graph[group.output].type;
    // An image inside a chain is neither written nor read.
    const double unmoved = &group == &groups.back() ? 0 : 2.0 * output.size() * size_of(output.dtype);
    profile.flops += group.flops(graph);
    profile.bytes += group.bytes(graph) - unmoved;
  }
  return profile;
}

/// For each node, the position of the last group that reads it.
std::vector<std::ptrdiff_t> last_readers(const passes::FusedGraph& fused) {
  std::vector<std::ptrdiff_t> last(fused.graph.nodes.size());
  for (std::ptrdiff_t position = 0; const passes::Group& group : fused.groups) {
    for (const ir::NodeId buffer : group.reads()) last[buffer] = position;
    ++position;
  }
  return last;
}

class CpuExecutable final : public plan::Executable {
 public:
  CpuExecutable(passes::FusedGraph fused, int threads, WeightCache& weights,
                std::shared_ptr<Workspaces> workspaces, const Progress& progress)
      : threads_(threads),
        inputs_(fused.graph.inputs),
        outputs_(fused.graph.outputs),
        workspaces_(std::move(workspaces)) {
    Planner planner(fused.graph, threads, weights);
    const std::vector<std::ptrdiff_t> last_reader = last_readers(fused);
    for (const std::span<const passes::Group> groups : find_chains(planner, fused)) {
      Kernel kernel = compile_chain(planner, groups);
      planner.finish_kernel();
      steps_.push_back(std::move(kernel.run));
      descriptions_.push_back(describe(fused.graph, groups, std::move(kernel.name)));
      // A weight that only lives on in packed form goes now, in case nothing else holds it.
      for (const passes::Group& group : groups) {
        for (const ir::NodeId buffer : group.reads()) {
          if (planner.constant(buffer) != nullptr && planner.lifetimes()[buffer].bytes == 0 &&
              last_reader[buffer] == &group - fused.groups.data()) {
            fused.graph.nodes[buffer].operation = ir::Constant();
          }
        }
      }
      if (progress)
        progress("preparing kernels", &groups.back() - fused.groups.data() + 1, fused.groups.size());
    }
    lay_out(planner, fused.graph);
    for (const auto& [slot, tensor] : constants_) weights.count_in(tensor);
  }

  void run(const plan::Call& call) const override {
    with_frame(call, [this](const Frame& frame) {
      for (const auto& step : steps_) step(frame);
    });
  }

  std::vector<plan::KernelProfile> profile(const plan::Call& call) const override {
    using Clock = std::chrono::steady_clock;
    constexpr std::size_t min_runs = 5;
    constexpr std::size_t max_runs = 200;
    const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(500);
    std::vector<std::vector<double>> times(steps_.size());
    with_frame(call, [&](const Frame& frame) {
      for (std::size_t run = 0; run < min_runs || (run < max_runs && Clock::now() < deadline); ++run) {
        for (std::size_t step = 0; step < steps_.size(); ++step) {
          const Clock::time_point start = Clock::now();
          steps_[step](frame);
          times[step].push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
        }
      }
    });
    std::vector<plan::KernelProfile> rows = descriptions_;
    for (std::size_t step = 0; step < rows.size(); ++step) {
      std::ranges::sort(times[step]);
      rows[step].microseconds = times[step][times[step].size() / 2];
    }
    return rows;
  }

  /// The backend counts it all, since plans share it.
  std::size_t memory_bytes() const override { return 0; }

 private:
  void lay_out(const Planner& planner, const ir::Graph& graph) {
    std::vector<plan::Lifetime> lifetimes = planner.lifetimes();
    for (const Slot slot : inputs_) lifetimes[slot].bytes = 0;
    for (const Slot slot : outputs_) lifetimes[slot].bytes = 0;
    for (Slot slot = 0; std::cmp_less(slot, graph.nodes.size()); ++slot) {
      if (lifetimes[slot].bytes == 0 || planner.constant(slot) == nullptr) continue;
      constants_.emplace_back(slot, planner.constant(slot)->value());
      lifetimes[slot].bytes = 0;
    }
    arena_ = plan::plan_arena(lifetimes, alignment);
    scratch_bytes_ = round_up(static_cast<Index>(planner.scratch_bytes()), alignment);
  }

  Workspace take_workspace() const {
    Workspace workspace = workspaces_->take(arena_.bytes + threads_ * scratch_bytes_);
    if (std::exchange(workspace.user, number_) == number_) return workspace;
    workspace.buffers.clear();
    for (const std::size_t offset : arena_.offsets)
      workspace.buffers.push_back(workspace.memory.get() + offset);
    for (const auto& [slot, tensor] : constants_) workspace.buffers[slot] = tensor.data();
    return workspace;
  }

  static void bind(Workspace& workspace, const std::vector<Slot>& slots,
                   std::span<const plan::Binding> bindings) {
    for (std::size_t position = 0; position < slots.size(); ++position) {
      if (bindings[position].on_device) fail<InputError>("an engine on the CPU takes host tensors only");
      workspace.buffers[slots[position]] = bindings[position].data;
    }
  }

  template <class Body>
  void with_frame(const plan::Call& call, const Body& body) const {
    Workspace workspace = take_workspace();
    bind(workspace, inputs_, call.inputs);
    bind(workspace, outputs_, call.outputs);
    std::atomic<const std::string*> error = nullptr;
    std::byte* scratch = workspace.memory.get() + arena_.bytes;
    body(Frame{workspace.buffers.data(), scratch, scratch_bytes_, &error});
    workspaces_->put_back(std::move(workspace));
    if (error != nullptr) throw InputError(*error);
  }

  int threads_;
  std::vector<Slot> inputs_, outputs_;
  std::vector<std::function<void(const Frame&)>> steps_;
  std::vector<plan::KernelProfile> descriptions_;
  std::vector<std::pair<Slot, Tensor>> constants_;
  plan::Arena arena_;
  std::size_t scratch_bytes_ = 0;
  std::shared_ptr<Workspaces> workspaces_;
  static inline std::atomic<std::uint64_t> count_ = 0;
  const std::uint64_t number_ = ++count_;
};

class CpuBackend final : public plan::Backend {
 public:
  CpuBackend(int threads, Precision precision, Progress progress)
      : threads_(threads), precision_(precision), progress_(std::move(progress)) {}

  std::string name() const override { return text("cpu ({} thread{})", threads_, threads_ == 1 ? "" : "s"); }

  std::unique_ptr<plan::Executable> compile(ir::Graph graph, plan::Fit /*fit*/) override {
    passes::FusedGraph fused = passes::fuse(legalize(std::move(graph)));
    inline_scatter_updates(fused);
    weights_.forget_unused();
    return std::make_unique<CpuExecutable>(std::move(fused), threads_, weights_, workspaces_, progress_);
  }

  std::size_t memory_bytes() const override { return weights_.bytes() + workspaces_->idle_bytes(); }

  bool gains_from_8_bits(const ir::Graph& graph, ir::NodeId product) const override {
    return precision_ == Precision::int8 && gains_from_bytes(graph, graph[product]);
  }

 private:
  int threads_;
  Precision precision_;
  Progress progress_;
  WeightCache weights_;
  std::shared_ptr<Workspaces> workspaces_ = std::make_shared<Workspaces>();
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(plan::BackendOptions options) {
  constexpr int max_threads = 1024;
  if (options.threads < 0 || options.threads > max_threads) {
    fail<InputError>("expected 1 to {} threads, or 0 for all the cores; got {}", max_threads,
                     options.threads);
  }

  return std::make_unique<CpuBackend>(options.threads == 0 ? available_threads() : options.threads,
                                      options.precision, std::move(options.progress));
}

}  // namespace tfkiln::cpu
