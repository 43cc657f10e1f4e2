#include "cuda/tasks/tasks.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "cuda/codegen/programs.h"
#include "cuda/fold_norms.h"
#include "cuda/parallel.h"
#include "cuda/rewrite.h"
#include "cuda/tasks/elementwise.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/indexed.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;

/// The longer a product runs, the more another candidate can save.
std::size_t pipelined_count(const Product& product) { return product.flops() > 1.5e10 ? 12 : 8; }

void append(Candidates& candidates, Candidates more) {
  std::ranges::move(more, std::back_inserter(candidates));
}

/// Only the pipelined kernel handles a folded norm's moments.
bool handles_norm(const Layout& layout, const Product& product) {
  return layout.norm_read_by(*product.group) != nullptr || layout.norm_written_by(*product.group) != nullptr;
}

Candidates product_candidates(const Layout& layout, const Product& product) {
  if (handles_norm(layout, product))
    return pipelined_candidates(layout, {{product}, product.group->program}, pipelined_count(product));
  if (product.is_depthwise()) return window_candidates(layout, *product.group);
  // Small products are bound by latency, which is the direct kernel's strength, and large ones by throughput.
  const bool is_small = product.flops() < 4e7 || product.m <= 32, is_large = product.flops() > 4e8;
  const Candidates pipelined = pipelined_candidates(layout, {{product}, product.group->program},
                                                    is_small ? 1 : pipelined_count(product));
  const bool is_thin = std::min(product.n, product.k) <= 48;
  Candidates candidates = direct_candidates(layout, product,
                                            pipelined.empty() || is_small ? 5
                                            : !is_large || is_thin        ? 2
                                                                          : 0);
  candidates.insert(is_small ? candidates.end() : candidates.begin(), pipelined.begin(), pipelined.end());
  if (candidates.empty()) candidates = scalar_candidates(layout, product);
  // Against the pipelined kernel, a library's separate epilogue only pays on the largest products.
  if (pipelined.empty() || product.flops() > 1e11) {
    append(candidates, cublas_candidates(layout, product));
    append(candidates, cudnn_candidates(layout, product));
  }
  return candidates;
}

Candidates group_candidates(const Layout& layout, const Group& group) {
  switch (group.kind) {
    case Group::Kind::loop:
      return loop_candidates(layout, {&group, 1});
    case Group::Kind::rows:
      return rows_candidates(layout, group);
    case Group::Kind::assemble:
      return assemble_candidates(layout, group);
    case Group::Kind::single:
      return indexed_candidates(layout, group);
    case Group::Kind::compute:
      break;
  }
  if (const auto product = Product::of(layout, &group)) return product_candidates(layout, *product);
  if (layout.node(group.anchor).is<ir::Pool>()) return window_candidates(layout, group);
  return attention_candidates(layout, group);
}

/// Drops the candidates that need more, unless there is no other way to do the task.
void limit_scratch(Task& task, std::size_t bytes) {
  const auto needs_more = [&](const Candidate& candidate) {
    return std::cmp_greater(candidate.scratch_bytes, bytes);
  };
  const auto is_frugal = [&](const Candidate& candidate) {
    return !needs_more(candidate) && !candidate.uses_library();
  };
  if (bytes == 0) return;
  const bool has_choice = std::ranges::any_of(task.candidates, is_frugal);
  std::erase_if(task.candidates, [&](const Candidate& candidate) {
    return needs_more(candidate) && (has_choice || candidate.uses_library());
  });
}

/// A candidate that came from no tiling is known by its code, and estimated by the work that it must do.
void complete_recipes(Task& task) {
  for (Candidate& candidate : task.candidates) {
    if (candidate.recipe.problem.empty())
      candidate.recipe.problem = ir::fingerprint(candidate.launches.back().source);
    if (candidate.cycles == 0) candidate.cycles = 2500 + task.bytes / 1500 + task.flops / 1e5;
  }
}

/// Finds the chains of groups that one kernel can do, and gives every other group a task of its own.
class TaskMaker {
 public:
  explicit TaskMaker(const Layout& layout) : layout_(layout), taken_(layout.groups().size()) {}

  std::vector<Task> make() && {
    std::vector<Product> products;
    for (const Group& group : layout_.groups()) {
      if (auto product = Product::of(layout_, &group)) products.push_back(std::move(*product));
    }
    std::vector<const Group*> alone;
    for (const Product& product : products) {
      if (!handles_norm(layout_, product)) continue;
      alone.push_back(product.group);
      taken_[layout_.position(*product.group)] = true;
    }
    for (const Product& product : products) add_stem(product);
    for (const Product& product : products) add_depthwise_block(product);
    for (const Product& product : products) add_shortcut(product);
    for (const Group& group : layout_.groups()) add_sequel(group);
    join_loops();
    for (const Product& product : products) offer_prologue(product);
    for (const Chain& offer : offers_) offer_projection(offer);

    for (const Group& group : layout_.groups()) {
      if (is_free(&group)) alone.push_back(&group);
    }
    const std::size_t chains = tasks_.size();
    tasks_.resize(chains + alone.size());
    parallel_for(alone.size(), [&](std::size_t i) {
      Task& task = tasks_[chains + i] = describe({alone[i]});
      task.candidates = group_candidates(layout_, *alone[i]);
    });
    std::ranges::stable_sort(tasks_, {}, [](const Task& task) { return task.groups.back(); });
    return std::move(tasks_);
  }

 private:
  using Groups = std::vector<const Group*>;
  struct Chain {
    DepthwiseBlock block;
    Groups groups;
  };

  bool is_free(const Group* group) const { return group != nullptr && !taken_[layout_.position(*group)]; }

  /// Each buffer once, but for those that stay within the groups.
  double traffic(const Groups& groups) const {
    const auto is_inside = [&](const Group* group) {
      return group != nullptr && std::ranges::count(groups, group) > 0;
    };
    std::map<ir::NodeId, std::int64_t> bytes;
    for (const Group* group : groups) {
      if (group == nullptr) continue;
      const auto product = Product::of(layout_, group);
      for (const auto& [buffer, count] : group->elements_moved(layout_.graph())) {
        if (is_inside(layout_.producer(buffer)) && !layout_.is_port(buffer) &&
            std::ranges::all_of(layout_.readers(buffer), is_inside))
          continue;
        const bool is_packed = product && product->has_constant_filter && buffer == product->filter.buffer &&
                               product->operand_type;
        bytes[buffer] = std::max(
            bytes[buffer], count * static_cast<std::int64_t>(size_of(is_packed ? *product->operand_type
                                                                               : layout_.storage(buffer))));
      }
    }
    return std::accumulate(bytes.begin(), bytes.end(), 0.0, [](double sum, const auto& entry) {
      return sum + static_cast<double>(entry.second);
    });
  }

  Task describe(const Groups& groups) const {
    Task task{.bytes = traffic(groups)};
    for (const Group* group : groups) {
      if (group == nullptr) continue;
      task.groups.push_back(layout_.position(*group));
      const ir::Node& named = layout_.node(group->anchor >= 0 ? group->anchor : group->output);
      if (task.origin.empty() || task.flops == 0) task.origin = named.origin;
      task.flops += group->flops(layout_.graph());
    }
    return task;
  }

  /// False, and adds nothing, if there is no candidate or another task already has to do one of the groups.
  bool add(const Groups& groups, Candidates candidates, bool optional) {
    const auto is_taken = [&](const Group* group) { return group != nullptr && !is_free(group); };
    if (candidates.empty() || (!optional && std::ranges::any_of(groups, is_taken))) return false;
    Task& task = tasks_.emplace_back(describe(groups));
    task.candidates = std::move(candidates);
    task.optional = optional;
    for (const int group : task.groups) taken_[group] = taken_[group] || !optional;
    return true;
  }

  /// Whether `second` alone reads `first`'s output, whole and in order, and as nothing but its first operand.
  bool feeds(const Group* first, const Group* second) const {
    if (first == nullptr || second == nullptr || layout_.sole_reader(*first) != second ||
        second->operands.empty())
      return false;
    const passes::Operand& input = second->operands[0];
    return input.buffer == first->output && input.view.merged().is_identity() &&
           input.view.size() == layout_.node(first->output).type.size() &&
           std::ranges::count(second->operands, first->output, &passes::Operand::buffer) == 1 &&
           std::ranges::count(second->program, first->output, &passes::Instruction::buffer) == 0;
  }

  const Group* feeder(const Product& product) const {
    const Group* source = layout_.producer(product.input.buffer);
    return is_free(source) && feeds(source, product.group) ? source : nullptr;
  }

  const Group* follower(const Product& product) const {
    const Group* reader = layout_.sole_reader(*product.group);
    return is_free(reader) && feeds(product.group, reader) && reader->kind == Group::Kind::compute ? reader
                                                                                                   : nullptr;
  }

  /// One that gathers is left alone, as a window may skip its checks.
  static bool is_short_loop(const Group* loop) {
    return loop != nullptr && loop->kind == Group::Kind::loop && instruction_count(loop->program) <= 16 &&
           loop->reads().size() <= 4 &&
           std::ranges::count(loop->program, passes::Instruction::Kind::gather, &passes::Instruction::kind) ==
               0;
  }

  const Group* prologue(const Product& product) const {
    const Group* loop = feeder(product);
    return is_short_loop(loop) ? loop : nullptr;
  }

  void add_shortcut(const Product& product) {
    const auto sum = ProductSum::with_shortcut(layout_, product);
    if (!sum) return;
    add({sum->terms[1].group, product.group}, pipelined_candidates(layout_, *sum, pipelined_count(product)),
        false);
  }

  void add_stem(const Product& conv) {
    const Group* loop = prologue(conv);
    const Group* pool = follower(conv);
    const auto* pooling = pool != nullptr ? layout_.node(pool->anchor).as<ir::Pool>() : nullptr;
    const bool pools = pooling != nullptr && !pooling->average &&
                       pool->operands[0].view.extents == layout_.node(conv.group->anchor).type.shape;
    if (pools && add({loop, conv.group, pool}, stem_candidates(layout_, conv, loop, pool), false)) return;
    add({loop, conv.group}, stem_candidates(layout_, conv, loop, nullptr), false);
  }

  void add_depthwise_block(const Product& depthwise) {
    if (!depthwise.is_depthwise()) return;
    for (const auto& expansion : {Product::of(layout_, feeder(depthwise)), std::optional<Product>()}) {
      const DepthwiseBlock block{.expansion = expansion,
                                 .depthwise = depthwise,
                                 .excitation = Excitation::after(layout_, depthwise)};
      Groups groups{expansion ? expansion->group : nullptr, depthwise.group};
      if (const auto& gate = block.excitation)
        groups.insert(groups.end(), {gate->mean, gate->hidden.group, gate->gate.group});
      if (add(groups, depthwise_block_candidates(layout_, block), false)) {
        if (!block.excitation) offers_.push_back({block, groups});
        return;
      }
    }
  }

  /// Has attention, or rows of full width, also do a short loop that is the first to read them.
  void add_sequel(const Group& group) {
    const bool is_attention =
        group.kind == Group::Kind::compute && layout_.node(group.anchor).is<ir::Attention>();
    const std::int64_t size = layout_.node(group.output).type.size();
    const bool is_wide_rows = group.kind == Group::Kind::rows && size > group.rows;
    if (!(is_attention ? layout_.sole_reader(group) != nullptr : is_wide_rows) ||
        layout_.readers(group.output).empty())
      return;
    const Group* loop = layout_.readers(group.output).front();
    const auto reads_otherwise = [&](const passes::Instruction& step) {
      return step.buffer == group.output &&
             (step.kind != passes::Instruction::Kind::load || step.view != passes::View::identity(size));
    };
    if (!is_short_loop(loop) || layout_.node(loop->output).type.size() != size ||
        std::ranges::any_of(loop->program, reads_otherwise))
      return;
    add({&group, loop},
        is_attention ? attention_candidates(layout_, group, loop) : rows_candidates(layout_, group, loop),
        false);
  }

  void join_loops() {
    const std::span<const Group> groups = layout_.groups();
    for (std::size_t first = 0; first < groups.size(); ++first) {
      Groups run;
      for (const Group& next : groups.subspan(first)) {
        if (!is_free(&next) || !can_join(layout_, groups.subspan(first, run.size()), next)) break;
        run.push_back(&next);
      }
      if (run.size() > 1) add(run, loop_candidates(layout_, groups.subspan(first, run.size())), false);
    }
  }

  void offer_projection(Chain chain) {
    chain.block.projection = Product::of(layout_, follower(chain.block.depthwise));
    if (!chain.block.projection) return;
    chain.groups.push_back(chain.block.projection->group);
    add(chain.groups, depthwise_block_candidates(layout_, chain.block), true);
  }

  void offer_prologue(const Product& product) {
    const Group* loop = is_free(product.group) && product.geometry.taps() == 1 ? prologue(product) : nullptr;
    if (loop != nullptr) add({loop, product.group}, direct_candidates(layout_, product, 4, loop), true);
  }

  const Layout& layout_;
  std::vector<bool> taken_;
  std::vector<Chain> offers_;
  std::vector<Task> tasks_;
};

}  // namespace

std::unique_ptr<Layout> lay_out(ir::Graph graph, const Target& target) {
  return fold_norms(std::make_unique<Layout>(passes::fuse(rewrite_for(target, std::move(graph))), target));
}

std::vector<Task> make_tasks(const Layout& layout) {
  std::vector<Task> tasks = TaskMaker(layout).make();
  for (Task& task : tasks) limit_scratch(task, layout.target().workspace_bytes);
  if (layout.is_ranged()) {
    for (Task& task : tasks) complete_recipes(task);
    return tasks;
  }
  // A model of very many different layers gets fewer candidates for each, so that it builds in similar time.
  constexpr std::size_t kernel_budget = 480, fewest = 3;
  std::set<std::string_view> different;
  for (const Task& task : tasks) different.insert(task.candidates[0].launches.back().source);
  const std::size_t each = std::max(fewest, kernel_budget / std::max<std::size_t>(different.size(), 1));
  for (Task& task : tasks) {
    const auto is_library = [](const Candidate& candidate) { return candidate.uses_library(); };
    const auto own_end = std::ranges::find_if(task.candidates, is_library);
    if (own_end - task.candidates.begin() > static_cast<std::ptrdiff_t>(each))
      task.candidates.erase(task.candidates.begin() + each, own_end);
  }
  return tasks;
}

}  // namespace tfkiln::cuda
