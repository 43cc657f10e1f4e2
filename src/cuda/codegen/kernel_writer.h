#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "cuda/launch.h"
#include "cuda/layout.h"

namespace tfkiln::cuda {

/// The name of a dtype in kernels/common.cuh.
std::string_view cuda_type(DType dtype);

/// How a template calls a functor: on `width` neighbouring elements of a matrix with this many `columns`.
struct Access {
  std::int64_t columns = 1;
  int width = 1;
  DType result = DType::float32;
  /// Whether load() reads constants as well. That hides their latency, and costs registers.
  bool preloads_constants = true;
  /// Buffers with one value for each row, which the template passes to operator() instead.
  std::vector<ir::NodeId> supplied;
  /// If not zero, the template copies this many columns of each vector() of constants to shared
  /// memory, one after the other, and sets its member `staged` to the place of its own column in the first.
  std::int64_t staged_columns = 0;
};

struct Grid {
  std::int64_t blocks = 1;
  std::int64_t threads = 0;
  std::int64_t shared_bytes = 0;
  /// Blocks that must fit a multiprocessor together, which limits their registers.
  std::int64_t resident = 1;
  std::int64_t cluster = 1;
};

/// Instantiates a template of kernels/: writes its struct `C`, and collects the launch's arguments.
class KernelWriter {
 public:
  using Constants = std::initializer_list<std::pair<std::string_view, std::int64_t>>;

  explicit KernelWriter(const Layout& layout) : layout_(layout) {}

  const Layout& layout() const { return layout_; }

  /// Adds a line of C++ to the struct.
  void declare(std::string_view line);
  void set(Constants constants);
  /// Like set(), for numbers that depend on the input shapes.
  void set_sizes(Constants sizes);
  /// C++ for such a number.
  std::string size(std::int64_t value);
  /// C++ for a number that comes with the launch, so that kernels which differ in nothing else are one.
  std::string argument(std::uint32_t value);
  void set_type(std::string_view name, DType dtype);
  /// Makes `name` the position of the pointer among the arguments.
  void set_pointer(std::string_view name, Pointer pointer);
  void add_map(TensorMap map) { launch_.maps.push_back(std::move(map)); }
  void add_functor(std::string_view name, const passes::Program& program, const Access& access);

  /// The position of a pointer among the arguments.
  int slot(Pointer pointer);
  /// A pointer to this element of the buffer.
  int slot(ir::NodeId buffer, std::int64_t element);
  /// An id, of no node, under which this kernel's programs can read other memory.
  ir::NodeId add_buffer(Pointer pointer, DType dtype);
  bool is_constant(ir::NodeId buffer) const {
    return !added_.contains(buffer) && layout_.is_constant(buffer);
  }
  DType storage(ir::NodeId buffer) const;

  /// Calls the function template `entry`, which kernels/`file`.cuh defines.
  Launch finish(std::string_view file, std::string_view entry, const Grid& grid);

 private:
  const Layout& layout_;
  Launch launch_;
  std::string members_;
  std::map<std::pair<ir::NodeId, std::int64_t>, int> slots_;
  std::map<ir::NodeId, std::pair<Pointer, DType>> added_;
};

}  // namespace tfkiln::cuda
