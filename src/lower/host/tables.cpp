// Lookup tables.

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "lower/host/common.h"
#include "lower/host/conversion.h"
#include "lower/model.h"

namespace tfkiln::lower {
namespace {

struct TableType {
  ir::Type key, value;
  /// Otherwise it is initialised once, and cannot be read before that.
  bool is_mutable = false;
  /// The keys that mark the free buckets in the checkpoint of a MutableDenseHashTable.
  std::vector<std::string> reserved_keys;
};

/// The shape of the grid of items that `tensor` holds.
Shape grid_of(const Tensor& tensor, const ir::Type& item, std::string_view name) {
  const Shape& shape = tensor.shape();
  if (tensor.dtype() != item.dtype || std::ssize(shape) < item.rank() ||
      !std::equal(item.shape.rbegin(), item.shape.rend(), shape.rbegin())) {
    fail<InputError>("the {} are {}{}, but the table's are {}{}", name, tensor.dtype(), to_string(shape),
                     item.dtype, to_string(item.shape));
  }
  return {shape.begin(), shape.end() - item.rank()};
}

/// Thread-safe.
class Table : public Journaled {
 public:
  explicit Table(TableType type) : type_(std::move(type)) { clear(); }

  const TableType& type() const { return type_; }

  /// `fallback` is one value, or one for each key.
  Tensor find(const Tensor& keys, const Tensor& fallback) const {
    const std::shared_lock lock(mutex_);
    require(type_.is_mutable || is_initialized_, "the table is not initialised");
    Tensor values = filled(fallback, joined({grid_of(keys, type_.key, "keys"), type_.value.shape}));
    grid_of(values, type_.value, "default values");
    const std::int64_t width = type_.value.size();
    for (std::int64_t i = 0; const std::string& key : keys_of(keys)) {
      if (const auto found = rows_.find(key); found != rows_.end()) {
        copy_elements(values, i * width, values_, found->second * width, width);
      }
      ++i;
    }
    return values;
  }

  void insert(const Tensor& keys, const Tensor& values) {
    const std::scoped_lock lock(mutex_);
    prepare_to_change(keys_of(keys));
    put(keys, values);
  }

  /// An immutable table may be initialised again, but only with what it holds.
  void import(const Tensor& keys, const Tensor& values) {
    const std::scoped_lock lock(mutex_);
    if (type_.is_mutable) {
      journal_.push_back({keys_of(keys), entries_in(used_rows())});
      clear();
    }
    put(keys, values);
    is_initialized_ = true;
  }

  void remove(const Tensor& keys) {
    const std::scoped_lock lock(mutex_);
    prepare_to_change(keys_of(keys));
    erase(journal_.back().names);
  }

  void settle(bool keeps_changes) override {
    const std::scoped_lock lock(mutex_);
    for (; !journal_.empty(); journal_.pop_back()) {
      if (keeps_changes) continue;
      erase(journal_.back().names);
      put(journal_.back().entries[0], journal_.back().entries[1]);
    }
  }

  std::int64_t size() const {
    const std::shared_lock lock(mutex_);
    return std::ssize(rows_);
  }

  /// The keys and the values.
  Results entries() const {
    const std::shared_lock lock(mutex_);
    return entries_in(used_rows());
  }

 private:
  /// A change is undone by erasing the keys that it named and putting back the entries that it displaced.
  struct Change {
    std::vector<std::string> names;
    Results entries;
  };

  Integers used_rows() const {
    Integers rows;
    for (const auto& [key, row] : rows_) rows.push_back(row);
    std::ranges::sort(rows);
    return rows;
  }

  Results entries_in(const Integers& rows) const {
    return {take_rows(keys_, rows), take_rows(values_, rows)};
  }

  void prepare_to_change(std::vector<std::string> names) {
    require(type_.is_mutable, "the table cannot be changed");
    Integers rows;
    for (const std::string& name : names) {
      if (const auto found = rows_.find(name); found != rows_.end()) rows.push_back(found->second);
    }
    journal_.push_back({std::move(names), entries_in(rows)});
  }

  void erase(std::span<const std::string> names) {
    for (const std::string& name : names) {
      if (const auto entry = rows_.extract(name)) free_rows_.push_back(entry.mapped());
    }
  }

  std::vector<std::string> keys_of(const Tensor& keys) const {
    return row_keys(keys, element_count(grid_of(keys, type_.key, "keys")));
  }

  void clear() {
    rows_.clear();
    free_rows_.clear();
    keys_ = Tensor(type_.key.dtype, joined({{0}, type_.key.shape}));
    values_ = Tensor(type_.value.dtype, joined({{0}, type_.value.shape}));
  }

  std::int64_t take_free_row() {
    if (free_rows_.empty()) {
      const std::int64_t before = keys_.shape()[0], after = before + before / 2 + 16;
      for (Tensor* column : {&keys_, &values_}) {
        const Tensor larger(column->dtype(), joined({{after}, row_shape(*column)}));
        copy_elements(larger, 0, *column, 0, column->size());
        *column = larger;
      }
      for (std::int64_t row = after - 1; row >= before; --row) free_rows_.push_back(row);
    }
    const std::int64_t row = free_rows_.back();
    free_rows_.pop_back();
    return row;
  }

  void put(const Tensor& keys, const Tensor& values) {
    std::vector<std::string> names = keys_of(keys);
    const std::int64_t key_width = type_.key.size(), width = type_.value.size();
    require(element_count(grid_of(values, type_.value, "values")) == std::ssize(names),
            "the keys {} and the values {} differ in number", to_string(keys.shape()),
            to_string(values.shape()));
    for (std::int64_t i = 0; i < std::ssize(names); ++i) {
      if (std::ranges::count(type_.reserved_keys, names[i]) > 0) continue;
      auto entry = rows_.find(names[i]);
      if (entry == rows_.end()) {
        require(type_.is_mutable || !is_initialized_, "the table is already initialised, with other keys");
        entry = rows_.emplace(std::move(names[i]), take_free_row()).first;
        copy_elements(keys_, entry->second * key_width, keys, i * key_width, key_width);
      } else if (!type_.is_mutable) {
        require_same_value(entry->second, take_rows(values.reshaped({values.size()}), {i}));
        continue;
      }
      copy_elements(values_, entry->second * width, values, i * width, width);
    }
  }

  void require_same_value(std::int64_t row, const Tensor& value) const {
    if (row_keys(take_rows(values_, {row}), 1) == row_keys(value, 1)) return;
    const Tensor key = take_rows(keys_, {row});
    fail<InputError>("the key {} is given two different values", key.dtype() == DType::string
                                                                     ? excerpt(string_of(key))
                                                                     : std::to_string(integer_of(key)));
  }

  TableType type_;
  mutable std::shared_mutex mutex_;
  bool is_initialized_ = false;
  /// From each key's bytes to its row in `keys_` and `values_`.
  std::unordered_map<std::string, std::int64_t> rows_;
  Tensor keys_, values_;
  Integers free_rows_;
  std::vector<Change> journal_;
};

TableType declared_type(const Context& c, bool is_mutable) {
  const Shape value_shape = c.has("value_shape") ? c.shape("value_shape").value_or(Shape()) : Shape();
  const TableType type{{c.dtype("key_dtype"), {}}, {c.dtype("value_dtype"), value_shape}, is_mutable};
  if (!(dtypes::integers | dtypes::strings).contains(type.key.dtype)) {
    fail<UnsupportedError>("the keys of a table must be integers or strings, not {}", type.key.dtype);
  }
  return type;
}

void give_table(Context& c, const TableType& type) {
  const auto make = [&] { return std::make_shared<Table>(type); };
  c.give(Term::opaque(c.stage().shared("table " + tf::resource_name(c.node()), make)));
}

void hash_table(Context& c) { give_table(c, declared_type(c, false)); }
void mutable_hash_table(Context& c) { give_table(c, declared_type(c, true)); }

void dense_hash_table(Context& c) {
  TableType type = declared_type(c, true);
  type.key.shape = c.term(0).shape;
  for (int i = 0; i < c.count(); ++i) type.reserved_keys.push_back(row_keys(c.known(i), 1).front());
  give_table(c, type);
}

/// Calls host code on the table and the operands that follow it.
void use_table(Context& c, Effect effect, const std::function<Results(Table&, Arguments)>& use) {
  const auto call = [use, table = c.object<Table>(0)](Arguments arguments) { return use(*table, arguments); };
  for (Term& result : c.stage().host(call, {c.terms().begin() + 1, c.terms().end()}, effect))
    c.give(std::move(result));
}

void read_table(Context& c, Results (*read)(Table&, Arguments)) {
  use_table(c, c.object<Table>(0)->type().is_mutable ? Effect::stateful : Effect::pure, read);
}

void write_table(Context& c, const std::function<void(Table&, Arguments)>& write) {
  use_table(c, Effect::stateful, [write](Table& table, Arguments arguments) {
    write(table, arguments);
    return Results();
  });
}

void find(Context& c) {
  read_table(c, [](Table& table, Arguments arguments) -> Results {
    return {table.find(arguments[0], arguments[1])};
  });
}

void size(Context& c) {
  use_table(c, Effect::stateful,
            [](Table& table, Arguments) -> Results { return {integer_tensor({table.size()}, {})}; });
}

void export_entries(Context& c) {
  if (!c.object<Table>(0)->type().reserved_keys.empty()) {
    fail<UnsupportedError>("the buckets of a MutableDenseHashTable cannot be exported");
  }
  use_table(c, Effect::stateful, [](Table& table, Arguments) { return table.entries(); });
}

void import_entries(Context& c) {
  write_table(c, [](Table& table, Arguments arguments) { table.import(arguments[0], arguments[1]); });
}

void insert(Context& c) {
  write_table(c, [](Table& table, Arguments arguments) { table.insert(arguments[0], arguments[1]); });
}

void remove(Context& c) {
  write_table(c, [](Table& table, Arguments arguments) { table.remove(arguments[0]); });
}

/// A file with one entry on each line.
struct Vocabulary {
  static constexpr std::int64_t line_number = -1, whole_line = -2;

  std::string_view contents;
  std::string delimiter;
  /// Negative for the whole file.
  std::int64_t size = -1;
  std::int64_t offset = 0;

  std::vector<std::string> lines() const {
    std::vector<std::string> all = absl::StrSplit(absl::StrReplaceAll(contents, {{"\r", ""}}), '\n');
    if (all.back().empty()) all.pop_back();
    require(std::ssize(all) >= size, "the vocabulary has {} lines, expected {}", all.size(), size);
    if (size >= 0) all.resize(size);
    const auto blank = std::ranges::find(all, "");
    require(blank == all.end(), "line {} of the vocabulary is empty", blank - all.begin() + 1);
    return all;
  }

  Tensor column(std::vector<std::string> cells, std::int64_t index, DType dtype) const {
    if (index == line_number) return integer_vector(axis_range(offset, offset + std::ssize(cells)), dtype);
    for (std::size_t line = 0; index != whole_line && line < cells.size(); ++line) {
      std::vector<std::string> fields = absl::StrSplit(cells[line], delimiter[0]);
      require(index >= 0 && index < std::ssize(fields), "line {} of the vocabulary has no column {}",
              line + 1, index);
      cells[line] = std::move(fields[index]);
    }
    Tensor values = parse_strings(string_vector(std::move(cells)), dtype);
    // TensorFlow adds the offset to the numbers in a column only if they are int32.
    if (dtype != DType::int32) return values;
    for (std::int32_t& value : values.values<std::int32_t>())
      value = static_cast<std::int32_t>(value + offset);
    return values;
  }
};

void initialize_from_file(Context& c) {
  const Vocabulary file{c.stage().asset(string_of(c.known(1))), c.string("delimiter"),
                        c.integer("vocab_size"), c.integer("offset")};
  require(file.delimiter.size() == 1, "the delimiter is {}, expected one byte", excerpt(file.delimiter));
  write_table(
      c, [file, keys = c.integer("key_index"), values = c.integer("value_index")](Table& table, Arguments) {
        const std::vector<std::string> lines = file.lines();
        table.import(file.column(lines, keys, table.type().key.dtype),
                     file.column(lines, values, table.type().value.dtype));
      });
}

constexpr Op row(std::string_view name, std::string_view operands, void (*lower)(Context&),
                 std::string_view defaults = {}, std::string_view limits = {}) {
  return {name, operands, dtypes::all, lower, defaults, Mode::host, limits};
}

constexpr std::string_view with_entries = "table:resource, *keys, values";
constexpr std::string_view with_default = "table:resource, *keys, default_value";
constexpr std::string_view with_file = "table:resource, *filename:constant";
constexpr std::string_view file_defaults = "vocab_size=-1 delimiter=\t offset=0";
constexpr std::string_view file_limits = "The file must be one of the model's assets.";
constexpr std::string_view export_limits =
    "Not for a MutableDenseHashTable. TensorFlow leaves the order open.";

constexpr auto ops = std::to_array<Op>({
    row("HashTable", "", hash_table),
    row("HashTableV2", "", hash_table),
    row("InitializeTable", with_entries, import_entries),
    row("InitializeTableFromTextFile", with_file, initialize_from_file, file_defaults, file_limits),
    row("InitializeTableFromTextFileV2", with_file, initialize_from_file, file_defaults, file_limits),
    row("InitializeTableV2", with_entries, import_entries),
    row("LookupTableExport", "table:resource", export_entries, "", export_limits),
    row("LookupTableExportV2", "table:resource", export_entries, "", export_limits),
    row("LookupTableFind", with_default, find),
    row("LookupTableFindV2", with_default, find),
    row("LookupTableImport", with_entries, import_entries),
    row("LookupTableImportV2", with_entries, import_entries),
    row("LookupTableInsert", with_entries, insert),
    row("LookupTableInsertV2", with_entries, insert),
    row("LookupTableRemoveV2", "table:resource, *keys", remove),
    row("LookupTableSize", "table:resource", size),
    row("LookupTableSizeV2", "table:resource", size),
    row("MutableDenseHashTableV2", "empty_key:constant, deleted_key:constant", dense_hash_table),
    row("MutableHashTable", "", mutable_hash_table),
    row("MutableHashTableOfTensors", "", mutable_hash_table),
    row("MutableHashTableOfTensorsV2", "", mutable_hash_table),
    row("MutableHashTableV2", "", mutable_hash_table),
});

}  // namespace

Family table_ops() { return ops; }

}  // namespace tfkiln::lower
