#include <oneapi/dnnl/dnnl.hpp>

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"

namespace tfkiln::cpu {
namespace {

using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
constexpr auto f32 = dnnl::memory::data_type::f32;

const dnnl::engine& engine() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

dnnl::memory wrap(const Descriptor& descriptor, const void* data) {
  return {descriptor, engine(), const_cast<void*>(data)};
}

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

class Convolution {
 public:
  Convolution(Planner& planner, const passes::Group& group)
      // oneDNN's clamps turn NaN into a number.
      : epilogue_(planner, group, Epilogue::Head::additions), input_(planner.use(group.operands[0].buffer)) {
    const ir::Node& node = planner.node(group.anchor);
    const ir::Conv& conv = *node.as<ir::Conv>();
    const Index features = node.type.shape.back();
    const Index pixels = node.type.size() / features;
    const Descriptor filter = grouped_filter(group.operands[1].view, conv.groups);
    threads_ = planner.threads_for(static_cast<double>(pixels) * group.operands[1].view.size() / 8);
    const ThreadLimit limit(threads_);
    description_ = describe(conv.window, channels_last(group.operands[0].view.extents), filter,
                            channels_last(node.type.shape));
    primitive_ = dnnl::convolution_forward(description_);
    scratchpad_ = planner.temporary(description_.scratchpad_desc().get_size());
    plan_filter(planner, group.operands[1].buffer, filter);
    rest_ = {pixels, features, ceil_div(Interpreter::block_size, features), features};
    planner.reserve_scratch(epilogue_.scratch_bytes());
  }

  std::string name() const { return text("oneDNN {}", description_.impl_info_str()); }

  void operator()(const Frame& frame) const {
    const ThreadLimit limit(threads_);
    if (!packed_) pack(frame.get(source_filter_), frame.get(filter_));
    const simd::Finish finish = epilogue_.finish(frame);
    std::unordered_map<int, dnnl::memory> arguments{
        {DNNL_ARG_SRC, wrap(description_.src_desc(), frame.get(input_))},
        {DNNL_ARG_WEIGHTS, wrap(description_.weights_desc(), packed_ ? packed_.get() : frame.get(filter_))},
        {DNNL_ARG_DST, wrap(description_.dst_desc(), epilogue_.results(frame))},
        {DNNL_ARG_SCRATCHPAD, wrap(description_.scratchpad_desc(), frame.get(scratchpad_))}};
    if (finish.bias != nullptr) arguments[DNNL_ARG_BIAS] = wrap(description_.bias_desc(), finish.bias);
    if (finish.residual != nullptr) {
      arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1] =
          wrap(description_.dst_desc(), finish.residual);
    }
    execute(primitive_, arguments);
    if (!epilogue_.has_rest()) return;
    frame.parallel(threads_, rest_.count(), [&](Index task, const Worker& worker) {
      epilogue_.run_rest(frame, worker.scratch, rest_[task]);
    });
  }

 private:
  static void execute(const dnnl::primitive& primitive,
                      const std::unordered_map<int, dnnl::memory>& arguments) {
    dnnl::stream stream(engine());
    primitive.execute(stream, arguments);
    stream.wait();
  }

  dnnl::convolution_forward::primitive_desc describe(const ir::Window& window, const Descriptor& input,
                                                     const Descriptor& filter,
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
            Descriptor(filter.get_dims(), f32, Tag::any),
            epilogue_.has_bias() ? Descriptor({output.get_dims()[1]}, f32, Tag::x) : Descriptor(),
            output,
            window.stride,
            gaps,
            window.low,
            window.high,
            attributes};
  }

  void plan_filter(Planner& planner, ir::NodeId buffer, const Descriptor& filter) {
    const Descriptor packed = description_.weights_desc();
    source_layout_ = filter;
    reorder_ = dnnl::reorder(dnnl::reorder::primitive_desc(engine(), filter, engine(), packed));
    const Tensor* weights = planner.constant(buffer);
    if (weights == nullptr) {
      source_filter_ = planner.use(buffer);
      filter_ = planner.temporary(packed.get_size());
      return;
    }
    const std::string layout =
        text("oneDNN {}; {}; {}; {}", join(packed.get_dims()), join(packed.get_strides()),
             join(packed.get_inner_blks()), join(packed.get_inner_idxs()));
    packed_ = planner.packed(buffer, layout, packed.get_size(),
                             [&](void* memory) { pack(weights->data(), memory); });
  }

  void pack(const void* filter, void* packed) const {
    execute(reorder_, {{DNNL_ARG_FROM, wrap(source_layout_, filter)},
                       {DNNL_ARG_TO, wrap(description_.weights_desc(), packed)}});
  }

  Epilogue epilogue_;
  Slot input_, scratchpad_ = -1, source_filter_ = -1, filter_ = -1;
  int threads_ = 1;
  dnnl::convolution_forward::primitive_desc description_;
  dnnl::primitive primitive_, reorder_;
  Descriptor source_layout_;
  Packed packed_;
  Tiling rest_;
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
