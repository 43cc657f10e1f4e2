// Parsing protobuf messages: tf.Example, tf.SequenceExample and serialized tensors.

#include <unordered_map>

#include "lower/host/common.h"
#include "tf/attribute_codec.h"
#include "tf/graph.h"
#include "tf/proto/example.pb.h"

namespace tfkiln::lower {
namespace {

/// One feature of each example, or of each step of a sequence. Null where it is absent.
using Column = std::vector<const proto::Feature*>;

std::optional<DType> dtype_of(const proto::Feature* feature) {
  if (feature != nullptr && feature->has_bytes_list()) return DType::string;
  if (feature != nullptr && feature->has_float_list()) return DType::float32;
  if (feature != nullptr && feature->has_int64_list()) return DType::int64;
  return std::nullopt;
}

Ragged values_of(const Column& column, std::string_view key, DType dtype) {
  Ragged rows;
  for (const proto::Feature* feature : column) {
    const std::optional<DType> found = dtype_of(feature);
    if (found && found != dtype)
      fail<InputError>("the feature {} is {}, expected {}", excerpt(key), *found, dtype);
    rows.splits.push_back(rows.splits.back() +
                          (found ? feature->bytes_list().value_size() + feature->float_list().value_size() +
                                       feature->int64_list().value_size()
                                 : 0));
  }
  rows.values = Tensor(dtype, {rows.splits.back()});
  for (std::int64_t row = 0; row < rows.rows(); ++row) {
    if (rows.length(row) == 0) continue;
    const std::int64_t at = rows.splits[row];
    if (dtype == DType::string)
      std::ranges::copy(column[row]->bytes_list().value(), &rows.values.values<std::string>()[at]);
    if (dtype == DType::float32)
      std::ranges::copy(column[row]->float_list().value(), &rows.values.values<float>()[at]);
    if (dtype == DType::int64)
      std::ranges::copy(column[row]->int64_list().value(), &rows.values.values<std::int64_t>()[at]);
  }
  return rows;
}

/// Each row at the start of a row of `shape`, which `filler` pads.
Tensor padded(const Ragged& rows, const Tensor& filler, const Shape& shape) {
  Tensor dense = filled(filler, joined({{rows.rows()}, shape}));
  for (std::int64_t row = 0; row < rows.rows(); ++row) {
    copy_elements(dense, row * element_count(shape), rows.values, rows.splits[row], rows.length(row));
  }
  return dense;
}

/// A feature of a fixed shape. It is required if `fallback` is empty.
Tensor fixed_feature(const Column& column, std::string_view key, const Shape& shape, const Tensor& fallback) {
  const Ragged rows = values_of(column, key, fallback.dtype());
  const std::int64_t size = element_count(shape);
  for (std::int64_t row = 0; row < rows.rows(); ++row) {
    if (rows.length(row) == size || (!dtype_of(column[row]) && fallback.size() > 0)) continue;
    if (!dtype_of(column[row])) fail<InputError>("entry {} lacks the required feature {}", row, excerpt(key));
    fail<InputError>("the feature {} has {} values in entry {}, expected {}", excerpt(key), rows.length(row),
                     row, size);
  }
  return fallback.size() > 0 ? padded(rows, fallback, shape)
                             : rows.values.reshaped(joined({{rows.rows()}, shape}));
}

/// A first extent of -1 stands for as many items as the longest row has.
Tensor dense_feature(const Column& column, std::string_view key, Shape shape, const Tensor& fallback) {
  if (shape.empty() || shape[0] >= 0) return fixed_feature(column, key, shape, fallback);
  const Ragged rows = values_of(column, key, fallback.dtype());
  const std::int64_t item = std::max<std::int64_t>(element_count(std::span(shape).subspan(1)), 1);
  for (std::int64_t row = 0; row < rows.rows(); ++row) {
    if (rows.length(row) % item == 0) continue;
    fail<InputError>("the feature {} has {} values, expected a multiple of {}", excerpt(key),
                     rows.length(row), item);
  }
  shape[0] = rows.longest() / item;
  return padded(rows, fallback, shape);
}

/// Parsed examples, indexed by key. Where an example repeats a key, the last counts.
class Examples {
 public:
  explicit Examples(const Tensor& serialized)
      : is_batch_(!serialized.shape().empty()), examples_(serialized.size()) {
    require(serialized.shape().size() <= 1, "the examples have the shape {}, expected a scalar or a vector",
            to_string(serialized.shape()));
    for (std::size_t row = 0; row < examples_.size(); ++row) {
      const std::string& bytes = strings_of(serialized)[row];
      if (!examples_[row].ParseFromString(bytes))
        fail<InputError>("{} is not a serialised tf.Example", excerpt(bytes));
      for (const auto& entry : examples_[row].features().feature()) {
        features_.try_emplace(entry.key(), examples_.size()).first->second[row] = &entry.value();
      }
    }
  }

  Column feature(std::string_view key) const {
    const auto found = features_.find(key);
    return found == features_.end() ? Column(examples_.size()) : found->second;
  }

  /// The steps of one feature list in all the examples; `splits` receives where each example's steps begin.
  Column steps(std::string_view key, Integers& splits, bool is_required) const {
    Column all;
    splits = {0};
    for (const proto::Example& example : examples_) {
      const auto& lists = example.feature_lists().feature_list();
      const auto found =
          std::find_if(lists.rbegin(), lists.rend(), [&](const auto& entry) { return entry.key() == key; });
      if (found != lists.rend()) {
        for (const proto::Feature& step : found->value().feature()) all.push_back(&step);
      } else if (is_required) {
        fail<InputError>("entry {} lacks the required feature list {}", splits.size() - 1, excerpt(key));
      }
      splits.push_back(std::ssize(all));
    }
    return all;
  }

  /// These two drop the batch axis if the examples had none.
  Tensor as_asked(const Tensor& dense) const { return is_batch_ ? dense : dense.reshaped(row_shape(dense)); }

  Results as_asked(Results sparse) const {
    if (is_batch_) return sparse;
    const std::int64_t count = sparse[0].shape()[0], rank = sparse[2].size();
    Integers kept = axis_range(0, count * rank);
    std::erase_if(kept, [&](std::int64_t position) { return position % rank == 0; });
    return {take_rows(sparse[0].reshaped({count * rank}), kept).reshaped({count, rank - 1}), sparse[1],
            take_rows(sparse[2], axis_range(1, rank))};
  }

 private:
  bool is_batch_;
  std::vector<proto::Example> examples_;
  std::unordered_map<std::string_view, Column> features_;
};

using Keys = std::vector<std::string>;

/// The features to find, in the three forms that they can be given in.
struct Request {
  Keys sparse_keys, dense_keys, ragged_keys;
  std::vector<DType> sparse_types, dense_types, ragged_types, split_types;
  std::vector<Shape> dense_shapes;

  /// Reads the attributes whose names begin with `prefix`.
  Request(const Context& c, const std::string& prefix, Keys sparse, Keys dense, Keys ragged)
      : sparse_keys(std::move(sparse)), dense_keys(std::move(dense)), ragged_keys(std::move(ragged)) {
    const auto types = [&](const char* name) {
      return c.has(prefix + name) ? c.dtypes(prefix + name) : std::vector<DType>();
    };
    sparse_types = types("sparse_types");
    dense_types = types("dense_types");
    ragged_types = types("ragged_value_types");
    split_types = types("ragged_split_types");
    if (c.has(prefix + "dense_shapes")) {
      for (const auto& shape : c.node().get<std::vector<tf::PartialShape>>(prefix + "dense_shapes")) {
        dense_shapes.push_back(shape.value_or(Shape{-1}));
      }
    }
    require(sparse_keys.size() == sparse_types.size() && dense_keys.size() == dense_shapes.size() &&
                ragged_keys.size() == ragged_types.size() && ragged_keys.size() == split_types.size(),
            "its keys do not match its dtypes and shapes in number");
  }
};

/// Appends the first tensor of each group, then the second of each, and so on.
void append_by_part(Results& results, const std::vector<Results>& groups) {
  for (std::size_t part = 0; !groups.empty() && part < groups[0].size(); ++part) {
    for (const Results& group : groups) results.push_back(group[part]);
  }
}

Results parse_features(const Examples& examples, const Request& request, Arguments defaults) {
  std::vector<Results> sparse, dense, ragged;
  for (std::size_t i = 0; const std::string& key : request.sparse_keys) {
    sparse.push_back(
        examples.as_asked(values_of(examples.feature(key), key, request.sparse_types[i++]).sparse()));
  }
  require(defaults.size() == request.dense_keys.size(), "it needs one default value for each dense key");
  for (std::size_t i = 0; const std::string& key : request.dense_keys) {
    dense.push_back(
        {examples.as_asked(dense_feature(examples.feature(key), key, request.dense_shapes[i], defaults[i]))});
    ++i;
  }
  for (std::size_t i = 0; const std::string& key : request.ragged_keys) {
    const Ragged rows = values_of(examples.feature(key), key, request.ragged_types[i]);
    ragged.push_back({rows.values, integer_vector(rows.splits, request.split_types[i++])});
  }
  Results results;
  for (const auto* groups : {&sparse, &dense, &ragged}) append_by_part(results, *groups);
  return results;
}

/// As a sparse tensor [example, step, value].
Results sparse_list(const Ragged& sequences, const Ragged& steps) {
  Integers indices;
  for (std::int64_t example = 0; example < sequences.rows(); ++example) {
    for (std::int64_t step = 0; step < sequences.length(example); ++step) {
      for (std::int64_t i = 0; i < steps.length(sequences.splits[example] + step); ++i) {
        indices.insert(indices.end(), {example, step, i});
      }
    }
  }
  return {integer_tensor(indices, {steps.values.size(), 3}), steps.values,
          integer_vector({sequences.rows(), sequences.longest(), steps.longest()})};
}

/// As a dense tensor [example, step, ...], padded with zeros, and the number of steps in each example.
Results dense_list(Ragged sequences) {
  const Shape step_shape = row_shape(sequences.values);
  const Shape shape = joined({{sequences.longest()}, step_shape});
  Integers lengths(sequences.rows());
  for (std::int64_t row = 0; row < sequences.rows(); ++row) lengths[row] = sequences.length(row);
  for (std::int64_t& split : sequences.splits) split *= element_count(step_shape);
  return {padded(sequences, Tensor::zeros(sequences.values.dtype(), {}), shape), integer_vector(lengths)};
}

Results parse_feature_lists(const Examples& examples, const Request& request,
                            std::span<const bool> may_be_missing) {
  std::vector<Results> sparse, dense, ragged;
  Ragged sequences;
  for (std::size_t i = 0; const std::string& key : request.sparse_keys) {
    const Ragged steps =
        values_of(examples.steps(key, sequences.splits, false), key, request.sparse_types[i++]);
    sparse.push_back(examples.as_asked(sparse_list(sequences, steps)));
  }
  for (std::size_t i = 0; const std::string& key : request.dense_keys) {
    const Column steps = examples.steps(key, sequences.splits, !may_be_missing[i]);
    sequences.values =
        fixed_feature(steps, key, request.dense_shapes[i], Tensor(request.dense_types[i], {0}));
    const Results parts = dense_list(sequences);
    dense.push_back({examples.as_asked(parts[0]), examples.as_asked(parts[1])});
    ++i;
  }
  for (std::size_t i = 0; const std::string& key : request.ragged_keys) {
    const Ragged steps =
        values_of(examples.steps(key, sequences.splits, false), key, request.ragged_types[i]);
    const DType split_type = request.split_types[i++];
    ragged.push_back({steps.values, integer_vector(sequences.splits, split_type),
                      integer_vector(steps.splits, split_type)});
  }
  Results results;
  for (const auto* groups : {&sparse, &dense, &ragged}) append_by_part(results, *groups);
  return results;
}

/// The strings of `count` operands.
Keys keys_in(const Context& c, std::int64_t first, std::int64_t count = 1) {
  Keys keys;
  for (std::int64_t position = first; position < first + count; ++position) {
    const Tensor operand = c.known(static_cast<int>(position));
    std::ranges::copy(strings_of(operand), std::back_inserter(keys));
  }
  return keys;
}

void give_features(Context& c, const Request& request, std::int64_t first_default) {
  require(first_default >= 0 && first_default <= c.count(), "it has too few operands");
  c.give_host([=](Arguments arguments) {
    return parse_features(Examples(arguments[0]), request, arguments.subspan(first_default));
  });
}

void parse_example(Context& c) {
  const std::int64_t sparse = c.integer("Nsparse"), dense = c.integer("Ndense");
  give_features(c, Request(c, "", keys_in(c, 2, sparse), keys_in(c, 2 + sparse, dense), {}),
                2 + sparse + dense);
}

void parse_example_v2(Context& c) {
  give_features(c, Request(c, "", keys_in(c, 2), keys_in(c, 3), keys_in(c, 4)), 5);
}

void parse_single_example(Context& c) {
  give_features(c, Request(c, "", c.strings("sparse_keys"), c.strings("dense_keys"), {}), 1);
}

void parse_sequence_example(Context& c) {
  const Request context(c, "context_", keys_in(c, 2), keys_in(c, 3), keys_in(c, 4));
  const Request lists(c, "feature_list_", keys_in(c, 5), keys_in(c, 6), keys_in(c, 7));
  require(lists.dense_types.size() == lists.dense_keys.size() && c.term(8).dtype == DType::boolean &&
              element_count(c.term(8).shape) == std::ssize(lists.dense_keys),
          "each dense feature list needs a dtype, and a flag for whether it may be missing");
  c.give_host([=](Arguments arguments) {
    const Examples examples(arguments[0]);
    Results results = parse_features(examples, context, arguments.subspan(9));
    std::ranges::move(parse_feature_lists(examples, lists, arguments[8].values<bool>()),
                      std::back_inserter(results));
    return results;
  });
}

using dtypes::strings;

void parse_tensor(Context& c) {
  c.give_host([dtype = c.dtype("out_type")](Arguments arguments) -> Results {
    const std::string& bytes = string_of(arguments[0]);
    proto::Attribute message;
    require(message.mutable_tensor()->ParseFromString(bytes), "{} is no serialized tensor", excerpt(bytes));
    require(tf::to_dtype(tf::decode(message.tensor().dtype())) == dtype, "the serialized tensor is not {}",
            dtype);
    try {
      return {std::get<Tensor>(tf::AttributeDecoder().decode(message, {}))};
    } catch (const Error& error) {
      fail<InputError>("the serialized tensor is malformed: {}", error.what());
    }
  });
}

constexpr auto ops = std::to_array<Op>({
    {"ParseTensor", "serialized", dtypes::strings, parse_tensor, "", Mode::host},
    {"ParseExample", "serialized, names, keys_and_defaults...", strings, parse_example, "", Mode::host},
    {"ParseExampleV2",
     "serialized, names, sparse_keys:constant, dense_keys:constant, ragged_keys:constant, dense_defaults...",
     strings, parse_example_v2, "", Mode::host},
    {"ParseSequenceExampleV2",
     "serialized, debug_name, context_sparse_keys:constant, context_dense_keys:constant, "
     "context_ragged_keys:constant, feature_list_sparse_keys:constant, feature_list_dense_keys:constant, "
     "feature_list_ragged_keys:constant, feature_list_dense_missing_assumed_empty, context_dense_defaults...",
     strings, parse_sequence_example, "", Mode::host},
    {"ParseSingleExample", "serialized, dense_defaults...", strings, parse_single_example, "", Mode::host},
});

}  // namespace

Family example_ops() { return ops; }

}  // namespace tfkiln::lower
