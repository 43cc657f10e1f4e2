#include "cpu/byte_multiplier.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "cpu/onednn.h"
#include "cpu/simd/eight_bit.h"

namespace tfkiln::cpu {
namespace {

using Sizes = ByteMultiplier::Sizes;

class OneDnnMultiplier final : public ByteMultiplier {
 public:
  explicit OneDnnMultiplier(const Sizes& sizes) {
    using Type = dnnl::memory::data_type;
    const onednn::SingleThreaded single;
    plain_ = Descriptor({sizes.depth, sizes.columns}, Type::s8, Tag::ab);
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const dnnl::matmul::primitive_desc description(
        onednn::engine(),
        Descriptor({sizes.rows, sizes.depth}, sizes.input == DType::int8 ? Type::s8 : Type::u8, Tag::ab),
        Descriptor(plain_.get_dims(), Type::s8, Tag::any),
        Descriptor({sizes.rows, sizes.columns}, Type::f32, Tag::ab), attributes);
    operands_ = {description.src_desc(), description.weights_desc(), description.dst_desc(),
                 description.scratchpad_desc()};
    primitive_ = dnnl::matmul(description);
    layout_ = text("oneDNN {}; {} {} {}", description.impl_info_str(), sizes.input, packed_bytes(),
                   onednn::describe_layout(packed_layout()));
  }

  std::string layout() const override { return layout_; }
  std::size_t packed_bytes() const override { return operands_[1].get_size(); }
  std::size_t scratch_bytes() const override { return operands_[3].get_size(); }

  void pack(const std::int8_t* weights, void* packed) const override {
    const onednn::SingleThreaded single;
    const dnnl::memory from = onednn::wrap(plain_, weights), to = onednn::wrap(packed_layout(), packed);
    onednn::execute(dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  void multiply(const void* rows, const void* packed, float* sums, std::byte* scratch,
                bool /*has_same_rows*/) const override {
    onednn::execute(primitive_, {{DNNL_ARG_SRC, onednn::wrap(operands_[0], rows)},
                                 {DNNL_ARG_WEIGHTS, onednn::wrap(operands_[1], packed)},
                                 {DNNL_ARG_DST, onednn::wrap(operands_[2], sums)},
                                 {DNNL_ARG_SCRATCHPAD, onednn::wrap(operands_[3], scratch)}});
  }

 private:
  using Descriptor = dnnl::memory::desc;
  using Tag = dnnl::memory::format_tag;

  const Descriptor& packed_layout() const { return operands_[1]; }

  Descriptor plain_;
  /// The rows, the weights, the sums and the scratch memory.
  std::array<Descriptor, 4> operands_;
  dnnl::primitive primitive_;
  std::string layout_;
};

class PairMultiplier final : public ByteMultiplier {
 public:
  // The odd cache line keeps a tile's rows out of each other's cache sets.
  explicit PairMultiplier(const Sizes& sizes)
      : sizes_(sizes), pairs_(ceil_div(sizes.depth, 2)), pitch_(round_up(sizes.depth, 64) + 32) {}

  std::string layout() const override { return "pairs"; }
  std::size_t packed_bytes() const override { return 2 * pairs_ * sizes_.columns * sizeof(std::int16_t); }
  std::size_t scratch_bytes() const override { return sizes_.rows * pitch_ * sizeof(std::int16_t); }

  void pack(const std::int8_t* weights, void* packed) const override {
    const Index panel = simd::pair_panel_width();
    const std::vector<std::int8_t> zeros(sizes_.columns);
    for (Index pair = 0; pair < pairs_; ++pair) {
      const std::int8_t* even = weights + 2 * pair * sizes_.columns;
      const std::int8_t* odd = 2 * pair + 1 < sizes_.depth ? even + sizes_.columns : zeros.data();
      for (Index first = 0; first < sizes_.columns; first += panel) {
        std::int16_t* to = static_cast<std::int16_t*>(packed) + 2 * (first * pairs_ + pair * panel);
#pragma omp simd
        for (Index i = 0; i < panel; ++i) {
          to[2 * i] = even[first + i];     // NOLINT(bugprone-signed-char-misuse)
          to[2 * i + 1] = odd[first + i];  // NOLINT(bugprone-signed-char-misuse)
        }
      }
    }
  }

  void multiply(const void* rows, const void* packed, float* sums, std::byte* scratch,
                bool has_same_rows) const override {
    if (!has_same_rows) {
      simd::widen_rows({rows, sizes_.depth, 1}, sizes_.input == DType::int8,
                       {scratch, pitch_, sizes_.rows, sizes_.depth});
    }
    simd::multiply_pairs({reinterpret_cast<const std::int16_t*>(scratch),
                          static_cast<const std::int16_t*>(packed), sums, pitch_, sizes_.columns, sizes_.rows,
                          sizes_.columns, pairs_});
  }

 private:
  Sizes sizes_;
  Index pairs_, pitch_;
};

}  // namespace

bool has_byte_dot_products() {
#ifdef __x86_64__
  const auto has = [](dnnl::cpu_isa wanted) {
    const auto bits = static_cast<unsigned>(wanted);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
  };
  return has(dnnl::cpu_isa::avx512_core_vnni) || has(dnnl::cpu_isa::avx2_vnni);
#else
  return false;
#endif
}

std::unique_ptr<ByteMultiplier> make_onednn_multiplier(const Sizes& sizes) try {
  return std::make_unique<OneDnnMultiplier>(sizes);
} catch (const dnnl::error& error) {
  fail<DeviceError>("oneDNN cannot multiply {}[{},{}] by int8 weights: {}", sizes.input, sizes.rows,
                    sizes.depth, error.what());
}

std::unique_ptr<ByteMultiplier> make_pair_multiplier(const Sizes& sizes) {
  return std::make_unique<PairMultiplier>(sizes);
}

}  // namespace tfkiln::cpu
