#include "quantize/samples.h"

#include <algorithm>
#include <set>
#include <utility>

#include "quantize/names.h"

namespace tfkiln::quantize {
namespace {

std::int64_t weight_count(const tf::FrozenGraph& graph) {
  std::int64_t count = 0;
  for (const Tensor* weight : float_constants(graph)) count += weight->size();
  return count;
}

}  // namespace

Rows::Rows(const tf::FrozenGraph& graph) {
  constexpr std::int64_t weights_in_all_rows = 1 << 28, fewest = 8, most = 256;
  wanted_ = std::clamp(weights_in_all_rows / (weight_count(graph) + 1), fewest, most);
  for (const tf::Port& feed : graph.feeds)
    is_open_.push_back(!feed.shape || (!feed.shape->empty() && feed.shape->front() < 0));
}

std::int64_t Rows::count(const Sample& sample) const {
  std::set<std::int64_t> extents;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    if (is_open_[i] && !sample[i].shape().empty()) extents.insert(sample[i].shape()[0]);
  }
  return extents.size() == 1 ? *extents.begin() : 1;
}

Sample Rows::first(const Sample& sample, std::int64_t limit) const {
  const bool cuts = count(sample) > limit;
  Sample part;
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const Tensor& whole = sample[i];
    part.push_back(cuts && is_open_[i] && !whole.shape().empty()
                       ? first_rows(whole, limit)
                       : Tensor::copy_of(whole.dtype(), whole.shape(), whole.data()));
  }
  return part;
}

Tensor first_rows(const Tensor& tensor, std::int64_t count) {
  Shape shape = tensor.shape();
  shape[0] = count;
  return Tensor::copy_of(tensor.dtype(), std::move(shape), tensor.data());
}

void Reservoir::offer(const Sample& sample) {
  constexpr std::size_t most_samples = 16;
  if (offered_++ % spacing_ != 0) return;
  samples_.push_back(rows_->first(sample, rows_->wanted() / 2));
  std::int64_t rows = 0;
  for (const Sample& kept : samples_) rows += rows_->count(kept);
  if (samples_.size() <= most_samples && (samples_.size() <= 2 || rows <= 2 * rows_->wanted())) return;
  for (std::size_t i = 2; i < samples_.size(); i += 2) samples_[i / 2] = std::move(samples_[i]);
  samples_.resize((samples_.size() + 1) / 2);
  spacing_ *= 2;
}

}  // namespace tfkiln::quantize
