#include "ir/memo.h"

#include <algorithm>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

namespace tfkiln::ir::memo {
namespace {

/// Entries that last as long as some elements do.
template <class Key, class Value>
class WeakTable {
 public:
  struct Entry {
    std::shared_ptr<void> elements;
    Value value;
  };

  std::optional<Entry> find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(key);
    std::shared_ptr<void> elements = found != entries_.end() ? found->second.first.lock() : nullptr;
    if (elements == nullptr) return std::nullopt;
    return Entry{std::move(elements), found->second.second};
  }

  void add(const Key& key, const std::shared_ptr<void>& elements, Value value) {
    const std::scoped_lock lock(mutex_);
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.first.expired(); });
      sweep_at_ = std::max(sweep_at_, 2 * entries_.size());
    }
    entries_[key] = {elements, std::move(value)};
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::pair<std::weak_ptr<void>, Value>> entries_;
  std::size_t sweep_at_ = 1024;
};

class RecentResults {
 public:
  std::optional<Tensor> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = positions_.find(key);
    if (found == positions_.end()) return std::nullopt;
    results_.splice(results_.begin(), results_, found->second);
    return found->second->second;
  }

  void add(const std::string& key, const Tensor& result) {
    const std::scoped_lock lock(mutex_);
    if (positions_.contains(key)) return;
    positions_[key] = results_.emplace(results_.begin(), key, result);
    for (bytes_ += cost(result); bytes_ > most_bytes; results_.pop_back()) {
      bytes_ -= cost(results_.back().second);
      positions_.erase(results_.back().first);
    }
  }

 private:
  using Results = std::list<std::pair<std::string, Tensor>>;
  static constexpr std::size_t most_bytes = std::size_t{8} << 20, bookkeeping_bytes = 512;

  static std::size_t cost(const Tensor& result) { return result.byte_size() + bookkeeping_bytes; }

  std::mutex mutex_;
  /// Most recently used first.
  Results results_;
  std::unordered_map<std::string, Results::iterator> positions_;
  std::size_t bytes_ = 0;
};

/// Never destroyed, since another thread may still be planning while the process exits.
template <class Table>
Table& the() {
  static auto* const table = new Table;
  return *table;
}

}  // namespace

std::string about_elements(const Tensor& tensor, std::string (*describe)(const Tensor&)) {
  auto& table = the<WeakTable<std::tuple<const void*, std::int64_t, DType>, std::string>>();
  const std::tuple key(tensor.data(), tensor.size(), tensor.dtype());
  const std::shared_ptr<void>& storage = tensor.storage();
  // Memory that is lent again under another owner may hold other elements by now.
  if (const auto entry = table.find(key);
      entry && !entry->elements.owner_before(storage) && !storage.owner_before(entry->elements)) {
    return entry->value;
  }
  std::string description = describe(tensor);
  table.add(key, storage, description);
  return description;
}

Tensor small_result(const std::string& key, const std::function<Tensor()>& make) {
  auto& recent = the<RecentResults>();
  if (std::optional<Tensor> result = recent.find(key)) return *std::move(result);
  const Tensor made = make();
  // A copy, since a part of a large tensor could keep all of it alive.
  Tensor result = Tensor::copy_of(made.dtype(), made.shape(), made.data());
  recent.add(key, result);
  return result;
}

Tensor shared_result(const std::string& key, const std::function<Tensor()>& make) {
  auto& table = the<WeakTable<std::string, std::pair<DType, Shape>>>();
  if (const auto entry = table.find(key)) return {entry->value.first, entry->value.second, entry->elements};
  Tensor result = make();
  table.add(key, result.storage(), {result.dtype(), result.shape()});
  return result;
}

}  // namespace tfkiln::ir::memo
