// Hashing into buckets, and crosses of features.

#include "ir/evaluate.h"
#include "lower/host/digest.h"
#include "lower/host/sparse.h"

namespace tfkiln::lower {
namespace {

using Hash = std::function<std::uint64_t(std::string_view)>;

Hash keyed_hash(const Integers& key) {
  require(key.size() == 2, "the key has {} numbers, expected 2", key.size());
  const SipKey words{static_cast<std::uint64_t>(key[0]), static_cast<std::uint64_t>(key[1])};
  return [words](std::string_view bytes) { return sip_hash(words, bytes); };
}

void to_buckets(Context& c, const Hash& hash) {
  const std::int64_t buckets = c.integer("num_buckets");
  require(buckets > 0, "num_buckets is {}, expected 1 or more", buckets);
  c.give_host([=](Arguments arguments) -> Results {
    return {map_strings(arguments[0], DType::int64, [&](const std::string& item) {
      return static_cast<std::int64_t>(hash(item) % static_cast<std::uint64_t>(buckets));
    })};
  });
}

Results fingerprint_rows(Arguments arguments) {
  require(string_of(arguments[1]) == "farmhash64", "the method is {}, expected \"farmhash64\"",
          excerpt(string_of(arguments[1])));
  const std::int64_t width = element_count(row_shape(arguments[0]));
  const std::int64_t rows = arguments[0].shape()[0];
  const bool are_strings = arguments[0].dtype() == DType::string;
  const Tensor data = are_strings ? map_strings(arguments[0], DType::uint64, fingerprint) : arguments[0];
  const Shape shape{rows, sizeof(std::uint64_t)};
  if (are_strings && width == 1) return {Tensor(DType::uint8, shape, data.storage())};
  Tensor result(DType::uint8, shape);
  const std::size_t bytes = width * size_of(data.dtype());
  for (std::int64_t row = 0; row < rows; ++row) {
    static_cast<std::uint64_t*>(result.data())[row] =
        fingerprint({static_cast<char*>(data.data()) + row * bytes, bytes});
  }
  return {result};
}

Ragged column_of_sparse(const Sparse& sparse) {
  require(sparse.rank() == 2, "a crossed feature has the shape {}, expected a matrix",
          to_string(sparse.shape));
  return {sparse.values, splits_of_rows(sparse.column(0), sparse.shape[0])};
}

Ragged column_of_dense(const Tensor& dense) {
  const Shape shape = ranked(dense, 2, "dense features").shape();
  Ragged column{dense.reshaped({dense.size()})};
  for (std::int64_t row = 1; row <= shape[0]; ++row) column.splits.push_back(row * shape[1]);
  return column;
}

/// Takes the indices, the values and the shapes of `sparse_count` features, and then the dense ones.
std::vector<Ragged> columns_of(Arguments arguments, std::int64_t sparse_count) {
  require(sparse_count >= 0 && 3 * sparse_count <= std::ssize(arguments), "it has too few operands");
  std::vector<Ragged> columns;
  for (std::int64_t i = 0; i < sparse_count; ++i) {
    columns.push_back(
        column_of_sparse(Sparse(arguments[i], arguments[sparse_count + i], arguments[2 * sparse_count + i])));
  }
  for (const Tensor& dense : arguments.subspan(3 * sparse_count)) columns.push_back(column_of_dense(dense));
  return columns;
}

/// Every way to take one value of each column from one row, with the last column changing fastest.
struct Crossing {
  /// For each column, the position of the value that it gives to each cross.
  std::vector<Integers> picks;
  Integers splits{0};

  explicit Crossing(std::span<const Ragged> columns) : picks(columns.size()) {
    const std::int64_t rows = columns.empty() ? 0 : columns[0].rows();
    for (const Ragged& column : columns) {
      require(column.rows() == rows, "the features have {} and {} rows", rows, column.rows());
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      Shape lengths;
      for (const Ragged& column : columns) lengths.push_back(column.length(row));
      const std::int64_t count = element_count(lengths);
      for (std::int64_t cross = 0; cross < count; ++cross) {
        for (std::int64_t i = std::ssize(columns) - 1, rest = cross; i >= 0; rest /= lengths[i--]) {
          picks[i].push_back(columns[i].splits[row] + rest % lengths[i]);
        }
      }
      splits.push_back(splits.back() + count);
    }
  }
};

Ragged cross_as_strings(std::span<const Ragged> columns, std::string_view separator) {
  const Crossing crossing(columns);
  std::vector<std::string> crosses(crossing.splits.back());
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const Tensor values = take_rows(columns[i].values, crossing.picks[i]);
    const bool are_strings = values.dtype() == DType::string;
    const Integers numbers = are_strings ? Integers() : integers_of(values);
    for (std::size_t cross = 0; cross < crosses.size(); ++cross) {
      if (i > 0) crosses[cross] += separator;
      crosses[cross] += are_strings ? strings_of(values)[cross] : std::to_string(numbers[cross]);
    }
  }
  return {string_vector(std::move(crosses)), crossing.splits};
}

/// Each column holds the hashes of its values. Without a `key`, the first column's hash starts the chain.
Ragged cross_as_hashes(std::span<const Ragged> columns, std::optional<std::int64_t> key,
                       std::int64_t buckets) {
  const Crossing crossing(columns);
  Integers hashes(crossing.splits.back(), key.value_or(0));
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const Integers own = integers_of(columns[i].values);
    for (std::size_t cross = 0; cross < hashes.size(); ++cross) {
      const std::int64_t next = own[crossing.picks[i][cross]];
      hashes[cross] =
          i == 0 && !key ? next : static_cast<std::int64_t>(chain_fingerprints(hashes[cross], next));
    }
  }
  const std::uint64_t modulus = buckets > 0 ? buckets : INT64_MAX;
  for (std::int64_t& hash : hashes)
    hash = static_cast<std::int64_t>(static_cast<std::uint64_t>(hash) % modulus);
  return {integer_vector(hashes), crossing.splits};
}

/// What SparseCross and RaggedCross make of their columns. They take an integer to be its own hash.
std::function<Ragged(std::vector<Ragged>)> crosser(const Context& c) {
  if (!c.flag("hashed_output"))
    return [](const std::vector<Ragged>& columns) { return cross_as_strings(columns, "_X_"); };
  return [key = c.integer("hash_key"), buckets = c.integer("num_buckets")](std::vector<Ragged> columns) {
    for (Ragged& column : columns) {
      if (column.values.dtype() == DType::string)
        column.values = map_strings(column.values, DType::uint64, fingerprint);
    }
    return cross_as_hashes(columns, key, buckets);
  };
}

void sparse_cross(Context& c) {
  c.give_host([cross = crosser(c), count = c.integer("N")](Arguments arguments) {
    return cross(columns_of(arguments, count)).sparse();
  });
}

void sparse_cross_v2(Context& c) {
  c.give_host([count = c.integer("N")](Arguments arguments) {
    return cross_as_strings(columns_of(arguments.first(arguments.size() - 1), count),
                            string_of(arguments.back()))
        .sparse();
  });
}

/// TensorFlow fingerprints only the low four bytes of a sparse feature's integers.
Tensor fingerprint_low_halves(const Tensor& values) {
  Integers numbers = integers_of(values);
  for (std::int64_t& number : numbers) {
    number = static_cast<std::int64_t>(fingerprint({reinterpret_cast<const char*>(&number), 4}));
  }
  return integer_vector(numbers);
}

void sparse_cross_hashed(Context& c) {
  const bool is_strong = float_of(ir::cast(c.known(c.count() - 2), DType::float32)) != 0;
  const Hash hash = is_strong ? keyed_hash(c.known_integers(c.count() - 1)) : fingerprint;
  c.give_host([=, count = c.integer("N"), buckets = c.known_integer(c.count() - 3)](Arguments arguments) {
    std::vector<Ragged> columns = columns_of(arguments.first(arguments.size() - 3), count);
    for (std::int64_t i = 0; i < std::ssize(columns); ++i) {
      Tensor& values = columns[i].values;
      if (is_strong || values.dtype() == DType::string) {
        values = map_strings(values, DType::uint64, hash);
      } else if (i < count) {
        values = fingerprint_low_halves(values);
      }
    }
    return cross_as_hashes(columns, std::nullopt, buckets).sparse();
  });
}

/// `order` has a letter for each feature: Ragged, Sparse or Dense. The operands come grouped by kind.
std::vector<Ragged> ordered_columns(Arguments arguments, std::string_view order) {
  const std::int64_t ragged_count = std::ranges::count(order, 'R'),
                     sparse_count = std::ranges::count(order, 'S');
  require(std::ssize(arguments) == std::ssize(order) + ragged_count + 2 * sparse_count,
          "its operands do not match the input_order \"{}\"", order);
  const std::vector<Ragged> others = columns_of(arguments.subspan(2 * ragged_count), sparse_count);
  std::vector<Ragged> columns;
  for (std::int64_t ragged = 0, sparse = 0, dense = sparse_count; const char kind : order) {
    if (kind != 'R') {
      columns.push_back(others[kind == 'S' ? sparse++ : dense++]);
      continue;
    }
    const Tensor values = ranked(arguments[ragged], 1, "ragged values");
    columns.push_back({values, row_splits_of(arguments[ragged_count + ragged++], values.size())});
  }
  return columns;
}

void ragged_cross(Context& c) {
  c.give_host([cross = crosser(c), order = c.string("input_order"),
               splits_type = c.dtype("out_row_splits_type")](Arguments arguments) -> Results {
    const Ragged crosses = cross(ordered_columns(arguments, order));
    return {crosses.values, integer_vector(crosses.splits, splits_type)};
  });
}

using namespace dtypes;

constexpr auto ops = std::to_array<Op>({
    {"Fingerprint", "data, method", all, on_host<fingerprint_rows>, "", Mode::host},
    {"RaggedCross", "features...", indices | strings, ragged_cross, "", Mode::host},
    {"SparseCross", "features...", indices | strings, sparse_cross, "", Mode::host},
    {"SparseCrossHashed", "features..., num_buckets:constant, strong_hash:constant, salt:constant",
     indices | strings, sparse_cross_hashed, "", Mode::host, "With strong_hash, strings only."},
    {"SparseCrossV2", "features..., sep", indices | strings, sparse_cross_v2, "", Mode::host},
    {"StringToHashBucket", "string_tensor", strings, [](Context& c) { to_buckets(c, murmur_hash); }, "",
     Mode::host},
    {"StringToHashBucketFast", "input", strings, [](Context& c) { to_buckets(c, fingerprint); }, "",
     Mode::host},
    {"StringToHashBucketStrong", "input", strings,
     [](Context& c) { to_buckets(c, keyed_hash(c.integers("key"))); }, "", Mode::host},
});

}  // namespace

Family hashing_ops() { return ops; }

}  // namespace tfkiln::lower
