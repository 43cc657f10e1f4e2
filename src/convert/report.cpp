#include "convert/report.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "convert/engine_node.h"
#include "engine/engine_file.h"

namespace tfkiln::convert {
namespace {

class Reporter {
 public:
  Reporter(const Source& source, const Segmentation& segmentation)
      : source_(&source),
        segmentation_(&segmentation),
        nodes_(&source.flat.main.nodes),
        places_(nodes_->size(), nowhere) {}

  ConversionReport make(std::span<const Part> parts) && {
    lay_out(parts);
    place_constants();
    std::vector<bool> is_converted(nodes_->size());
    for (std::size_t number = 0; number < parts.size(); ++number) {
      for (const int id : segmentation_->regions[number].nodes) {
        count(id, report_.segments[engines_[number]]);
        is_converted[id] = true;
      }
    }
    for (int id = 0; id < std::ssize(*nodes_); ++id) {
      if (!counts_as_op((*nodes_)[id])) continue;
      ++report_.total_ops;
      report_.converted_ops += is_converted[id] ? 1 : 0;
      if (places_[id] != nowhere && segmentation_->owners[id] < 0) add_to_tensorflow(id);
    }
    link();
    return std::move(report_);
  }

 private:
  static constexpr std::size_t nowhere = -1;

  Role role(int id) const { return segmentation_->marks[id].role; }

  /// TensorFlow's nodes between the same two phases of engines make one segment.
  void lay_out(std::span<const Part> parts) {
    const std::vector<Region>& regions = segmentation_->regions;
    // By how many regions come before them.
    std::vector<std::vector<int>> gaps(regions.size() + 1);
    for (int id = 0; id < std::ssize(*nodes_); ++id) {
      if (role(id) != Role::tensorflow) continue;
      gaps[std::ranges::lower_bound(regions, segmentation_->phases[id], {}, &Region::phase) - regions.begin()]
          .push_back(id);
    }
    for (std::size_t number = 0; number < gaps.size(); ++number) {
      if (std::ranges::any_of(gaps[number], [&](int id) { return counts_as_op((*nodes_)[id]); })) {
        for (const int id : gaps[number]) places_[id] = report_.segments.size();
        report_.segments.push_back(
            {.name = text("TensorFlow_{:03}", report_.segments.size() - engines_.size())});
      }
      if (number == parts.size()) break;
      engines_.push_back(report_.segments.size());
      report_.segments.push_back(describe(parts[number]));
    }
    for (int id = 0; id < std::ssize(*nodes_); ++id) {
      if (const int owner = segmentation_->owners[id]; owner >= 0) places_[id] = engines_[owner];
    }
  }

  /// A constant that TensorFlow needs lies with its first reader there.
  void place_constants() {
    for (int id = static_cast<int>(nodes_->size()) - 1; id >= 0; --id) {
      if (segmentation_->owners[id] >= 0) continue;
      for (const tf::Edge& input : (*nodes_)[id].inputs) {
        if (role(input.node) == Role::constant)
          places_[input.node] = std::min(places_[input.node], places_[id]);
      }
    }
  }

  std::vector<TensorSpec> specs_of(std::span<const tf::Edge> edges) const {
    std::vector<TensorSpec> specs;
    for (const tf::Edge& edge : edges) {
      const std::optional<std::size_t> feed = input_position(*source_, edge);
      specs.push_back({feed ? source_->whole.feeds[*feed].key : tensor_name(*source_, edge),
                       tf::to_dtype(source_->flat.type_of(edge)),
                       feed ? source_->whole.feeds[*feed].shape : source_->shape_of(edge)});
    }
    return specs;
  }

  Segment describe(const Part& part) const {
    Segment segment{.name = part.spec.name,
                    .is_engine = true,
                    .inputs = specs_of(part.inputs),
                    .outputs = specs_of(part.outputs),
                    .note = part.note};
    if (part.spec.engine.empty()) return segment;
    for (const runtime::Profile& profile : parse_stored(part.spec.engine, part.spec).profiles) {
      Shapes& shapes = segment.profiles.emplace_back();
      for (std::size_t i = 0; i < part.inputs.size(); ++i) {
        std::vector<Extent>& extents = shapes[segment.inputs[i].key];
        std::ranges::transform(profile.low[i].shape, profile.high[i].shape, std::back_inserter(extents),
                               [](std::int64_t low, std::int64_t high) { return Extent(low, high); });
      }
    }
    return segment;
  }

  void count(int id, Segment& segment) const {
    const tf::Node& node = (*nodes_)[id];
    if (!counts_as_op(node)) return;
    ++segment.ops[node.op];
    ++segment.op_count;
    if (role(id) == Role::constant) return;
    if (segment.first.empty()) segment.first = node.name;
    segment.last = node.name;
  }

  void add_to_tensorflow(int id) {
    Segment& segment = report_.segments[places_[id]];
    count(id, segment);
    if (role(id) == Role::constant) return;
    segment.cuts.push_back({(*nodes_)[id].name, (*nodes_)[id].op, segmentation_->marks[id].reason});
  }

  void link() {
    std::vector<std::set<std::size_t>> sources(report_.segments.size());
    // A node that only passes values on, and lies in no segment, stands for the latest that it reads.
    std::vector<std::size_t> origins = places_;
    for (int id = 0; id < std::ssize(*nodes_); ++id) {
      const auto add = [&](int source) {
        const std::size_t origin = role(source) == Role::constant ? nowhere : origins[source];
        if (origin == nowhere || origin == places_[id]) return;
        if (places_[id] != nowhere) sources[places_[id]].insert(origin);
        if (places_[id] == nowhere)
          origins[id] = origins[id] == nowhere ? origin : std::max(origins[id], origin);
      };
      std::ranges::for_each((*nodes_)[id].inputs, add, &tf::Edge::node);
      std::ranges::for_each((*nodes_)[id].controls, add);
    }
    for (std::size_t i = 0; i < sources.size(); ++i)
      report_.segments[i].sources.assign(sources[i].begin(), sources[i].end());
  }

  const Source* source_;
  const Segmentation* segmentation_;
  const std::vector<tf::Node>* nodes_;
  ConversionReport report_;
  /// The segment of each node, and of each region.
  std::vector<std::size_t> places_, engines_;
};

}  // namespace

ConversionReport make_report(const Source& source, const Segmentation& segmentation,
                             std::span<const Part> parts) {
  return Reporter(source, segmentation).make(parts);
}

}  // namespace tfkiln::convert
