#include "cpu/onednn.h"

#include <omp.h>

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"

namespace tfkiln::cpu {
namespace onednn {

const dnnl::engine& engine() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

dnnl::memory wrap(const dnnl::memory::desc& descriptor, const void* data) {
  return {descriptor, engine(), const_cast<void*>(data)};
}

std::string describe_layout(const dnnl::memory::desc& descriptor) {
  return text("{}; {}; {}; {}", join(descriptor.get_dims()), join(descriptor.get_strides()),
              join(descriptor.get_inner_blks()), join(descriptor.get_inner_idxs()));
}

SingleThreaded::SingleThreaded() : previous_(omp_get_max_threads()) { omp_set_num_threads(1); }
SingleThreaded::~SingleThreaded() { omp_set_num_threads(previous_); }

void execute(const dnnl::primitive& primitive, const std::unordered_map<int, dnnl::memory>& arguments) {
  const SingleThreaded single;
  dnnl::stream stream(engine());
  primitive.execute(stream, arguments);
  stream.wait();
}

}  // namespace onednn

namespace {

using namespace onednn;
using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;

/// oneDNN lists the channels second, wherever they lie.
Descriptor channels_last(Shape shape) {
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return {shape, f32, shape.size() == 4 ? Tag::nhwc : Tag::ndhwc};
}

/// A filter [window..., channels, features] as [groups, features / groups, channels, window...].
Descriptor grouped_filter(const passes::View& filter, Index groups) {
  const Index features = filter.extents.back();
  Shape extents{groups, features / groups, filter.extents.end()[-2]};
  Shape strides{features / groups, 1, features};
  const Shape dense = passes::View::dense(filter.extents).strides;
  extents.insert(extents.end(), filter.extents.begin(), filter.extents.end() - 2);
  strides.insert(strides.end(), dense.begin(), dense.end() - 2);
  return {extents, f32, strides};
}

/// Each task convolves one band of rows of one image.
class Convolution {
 public:
  Convolution(Planner& planner, const passes::Group& group)
      // oneDNN's clamps turn NaN into a number.
      : epilogue_(planner, group, Epilogue::Head::additions),
        input_(planner.use(group.operands[0].buffer)),
        input_shape_(group.operands[0].view.extents),
        shape_(planner.node(group.anchor).type.shape),
        threads_(planner.threads_for(group.flops(planner.graph()) / 16)) {
    const ir::Conv& conv = *planner.node(group.anchor).as<ir::Conv>();
    const SingleThreaded single;
    source_layout_ = grouped_filter(group.operands[1].view, conv.groups);
    packed_layout_ = Descriptor(source_layout_.get_dims(), f32, Tag::any);
    // A band must not lie wholly in the padding.
    const bool may_cut =
        threads_ > 1 && std::max(conv.window.low[0], conv.window.high[0]) < span_of(conv.window);
    const Index height = even_piece(shape_[1], may_cut ? shape_[0] * shape_[1] / (2 * threads_) : shape_[1]);
    for (Index row = 0; row < shape_[1]; row += height) {
      bands_.push_back(plan_band(conv.window, row, std::min(height, shape_[1] - row)));
      planner.reserve_scratch(bands_.back().description.scratchpad_desc().get_size());
    }
    planner.reserve_scratch(epilogue_.scratch_bytes());
    plan_filter(planner, group.operands[1].buffer);
  }

  std::string name() const { return text("oneDNN {}", bands_[0].description.impl_info_str()); }

  void operator()(const Frame& frame) const {
    if (!packed_) pack(frame.get(source_filter_), frame.get(filter_));
    const Index count = std::ssize(bands_);
    frame.parallel(threads_, shape_[0] * count, [&](Index task, const Worker& worker) {
      convolve(frame, worker.scratch, task / count, bands_[task % count]);
    });
  }

 private:
  struct Band {
    Index input_row, row, rows;
    dnnl::convolution_forward::primitive_desc description;
    dnnl::primitive primitive;
  };

  static Index span_of(const ir::Window& window) { return (window.size[0] - 1) * window.dilation[0] + 1; }

  Band plan_band(ir::Window window, Index row, Index rows) {
    const Index top = row * window.stride[0] - window.low[0];
    const Index bottom = rows == shape_[1] ? input_shape_[1] + window.high[0]
                                           : top + (rows - 1) * window.stride[0] + span_of(window);
    window.low[0] = std::max<Index>(-top, 0);
    window.high[0] = std::max<Index>(bottom - input_shape_[1], 0);
    Shape input = input_shape_;
    Shape output = shape_;
    input[0] = output[0] = 1;
    input[1] = bottom - top - window.low[0] - window.high[0];
    output[1] = rows;
    const auto description = describe(window, channels_last(input), channels_last(output));
    packed_layout_ = description.weights_desc();
    return {top + window.low[0], row, rows, description, dnnl::convolution_forward(description)};
  }

  dnnl::convolution_forward::primitive_desc describe(const ir::Window& window, const Descriptor& input,
                                                     const Descriptor& output) const {
    dnnl::post_ops post_ops;
    if (epilogue_.has_residual()) post_ops.append_binary(dnnl::algorithm::binary_add, output);
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_post_ops(post_ops);
    Shape gaps = window.dilation;
    for (Index& gap : gaps) --gap;
    return {engine(),
            dnnl::prop_kind::forward_inference,
            dnnl::algorithm::convolution_direct,
            input,
            packed_layout_,
            epilogue_.has_bias() ? Descriptor({shape_.back()}, f32, Tag::x) : Descriptor(),
            output,
            window.stride,
            gaps,
            window.low,
            window.high,
            attributes};
  }

  void plan_filter(Planner& planner, ir::NodeId buffer) {
    const Descriptor& packed = packed_layout_;
    reorder_ = dnnl::reorder(dnnl::reorder::primitive_desc(engine(), source_layout_, engine(), packed));
    const ir::Constant* weights = planner.constant(buffer);
    if (weights == nullptr) {
      source_filter_ = planner.use(buffer);
      filter_ = planner.temporary(packed.get_size());
      return;
    }
    const std::string layout = "oneDNN " + describe_layout(packed);
    packed_ = planner.packed(buffer, layout, packed.get_size(),
                             [&](void* memory) { pack(weights->read().data(), memory); });
  }

  void pack(const void* filter, void* packed) const {
    execute(reorder_,
            {{DNNL_ARG_FROM, wrap(source_layout_, filter)}, {DNNL_ARG_TO, wrap(packed_layout_, packed)}});
  }

  void convolve(const Frame& frame, std::byte* scratch, Index image, const Band& band) const {
    const Index features = shape_.back();
    const Index row_pixels = element_count(std::span(shape_).subspan(2)) / features;
    const Block block{(image * shape_[1] + band.row) * row_pixels, 0, band.rows * row_pixels, features};
    const Index input_offset =
        (image * input_shape_[1] + band.input_row) * element_count(std::span(input_shape_).subspan(2));
    const simd::Finish finish = epilogue_.finish(frame).at(block.row, 0, features);
    const auto& description = band.description;
    std::unordered_map<int, dnnl::memory> arguments{
        {DNNL_ARG_SRC, wrap(description.src_desc(), frame.get<float>(input_) + input_offset)},
        {DNNL_ARG_WEIGHTS, wrap(packed_layout_, packed_ ? packed_.get() : frame.get(filter_))},
        {DNNL_ARG_DST, wrap(description.dst_desc(), epilogue_.results(frame) + block.row * features)},
        {DNNL_ARG_SCRATCHPAD, wrap(description.scratchpad_desc(), scratch)}};
    if (finish.bias != nullptr) arguments[DNNL_ARG_BIAS] = wrap(description.bias_desc(), finish.bias);
    if (finish.residual != nullptr) {
      arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1] =
          wrap(description.dst_desc(), finish.residual);
    }
    execute(band.primitive, arguments);
    epilogue_.run_rest(frame, scratch, block);
  }

  Epilogue epilogue_;
  Slot input_, source_filter_ = -1, filter_ = -1;
  Shape input_shape_, shape_;
  int threads_;
  /// The first band chooses the packed layout for all.
  Descriptor source_layout_, packed_layout_;
  std::vector<Band> bands_;
  dnnl::primitive reorder_;
  Packed packed_;
};

}  // namespace

Kernel onednn_conv_kernel(Planner& planner, const passes::Group& group) {
  try {
    Convolution convolution(planner, group);
    return {convolution.name(), std::move(convolution)};
  } catch (const dnnl::error& error) {
    fail<DeviceError>("oneDNN cannot run the convolution {}: {}", planner.node(group.anchor).origin,
                      error.what());
  }
}

}  // namespace tfkiln::cpu
