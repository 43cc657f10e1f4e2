// Fused recurrent cells.

#include "lower/ops/common.h"

namespace tfkiln::lower {
namespace {

/// A matrix that is applied to the input and the state side by side, split so that the input's product can
/// be taken for all steps at once.
struct Weights {
  Weights(const Context& c, int position, std::int64_t inputs, std::int64_t units, int gates) {
    const Shape expected{inputs + units, gates * units};
    if (c[position].shape() != expected) c.reject(position, "must have the shape " + to_string(expected));
    of_input = slice_axis(c[position], 0, 0, inputs);
    of_state = slice_axis(c[position], 0, inputs, units);
  }

  Value of_input, of_state;
};

Value gate(Value gates, int position, std::int64_t units) {
  return slice_axis(gates, 1, position * units, units);
}

/// The outputs of an LSTM step, in the ops' order.
enum Output : std::uint8_t {
  input_gate,
  cell,
  forget_gate,
  output_gate,
  candidate,
  squashed_cell,
  hidden,
  output_count
};
using Step = std::array<Value, output_count>;

/// Reads the operands x, cs_prev, h_prev, w, wci, wcf, wco, b, from position `first` on.
class Lstm {
 public:
  Lstm(const Context& c, int first, bool forget_gate_is_second)
      : context_(&c),
        first_(first),
        forget_position_(forget_gate_is_second ? 1 : 2),
        units_(c.ranked(first + 1, 2).extent(1)),
        weights_(c, first + 3, c[first].extent(-1), units_, 4) {
    require_same_shape(c, first + 2, first + 1);
    require(c[first].extent(-2) == c[first + 1].extent(0), "the input and the state differ in batch size");
    last_[cell] = c[first + 1];
    last_[hidden] = c[first + 2];
  }

  Value projected_input() const {
    return matmul((*context_)[first_], weights_.of_input) + context_->ranked(first_ + 7, 1);
  }

  Step step(Value projected) {
    const Value gates = projected + matmul(last_[hidden], weights_.of_state);
    const auto peeping = [&](Value sum, Value state, int peephole) {
      return sigmoid(context_->flag("use_peephole") ? sum + state * context_->ranked(first_ + 4 + peephole, 1)
                                                    : sum);
    };
    Step next;
    next[input_gate] = peeping(gate(gates, 0, units_), last_[cell], 0);
    next[forget_gate] =
        peeping(gate(gates, forget_position_, units_) + context_->number("forget_bias"), last_[cell], 1);
    next[candidate] = tanh(gate(gates, 3 - forget_position_, units_));
    next[cell] = next[input_gate] * next[candidate] + next[forget_gate] * last_[cell];
    if (const float limit = context_->number("cell_clip"); limit > 0)
      next[cell] = clamp(next[cell], -limit, limit);
    next[output_gate] = peeping(gate(gates, 3, units_), next[cell], 2);
    next[squashed_cell] = tanh(next[cell]);
    next[hidden] = next[output_gate] * next[squashed_cell];
    return last_ = next;
  }

 private:
  const Context* context_;
  int first_, forget_position_;
  std::int64_t units_;
  Weights weights_;
  Step last_;
};

void lstm_cell(Context& c) {
  c.ranked(0, 2);
  Lstm lstm(c, 0, false);
  for (const Value output : lstm.step(lstm.projected_input())) c.give(output);
}

template <bool ForgetGateIsSecond>
void lstm_sequence(Context& c) {
  const std::int64_t total = c.ranked(1, 3).extent(0);
  const std::int64_t length = c.known_integer(0);
  if (length < 0 || length > total) c.reject(0, text("is {}, but the input has {} steps", length, total));
  Lstm lstm(c, 1, ForgetGateIsSecond);
  const Value projected = lstm.projected_input();
  std::vector<Step> steps;
  steps.reserve(length);
  for (std::int64_t time = 0; time < length; ++time)
    steps.push_back(lstm.step(element_at(projected, 0, time)));
  for (int output = 0; output < output_count; ++output) {
    std::vector<Value> series(total, c.builder().full(c[2].dtype(), c[2].shape(), 0));
    for (std::int64_t time = 0; time < length; ++time) series[time] = steps[time].at(output);
    c.give(total == 0 ? broadcast(c[2], joined({{0}, c[2].shape()})) : stack(series, 0));
  }
}

void gru_cell(Context& c) {
  const Value x = c.ranked(0, 2);
  const Value state = c.ranked(1, 2);
  require(x.extent(0) == state.extent(0), "the input and the state differ in batch size");
  const std::int64_t units = state.extent(1);
  const auto affine = [&](int position, int gates, Value recurrent) {
    const Weights weights(c, position, x.extent(1), units, gates);
    return matmul(x, weights.of_input) + c.ranked(position + 2, 1) + matmul(recurrent, weights.of_state);
  };
  const Value gates = sigmoid(affine(2, 2, state));
  const Value reset = gate(gates, 0, units);
  const Value update = gate(gates, 1, units);
  const Value proposal = tanh(affine(3, 1, reset * state));
  const Value next = update * (state - proposal) + proposal;
  for (const Value output : {reset, update, proposal, next}) c.give(output);
}

/// One layer of cuDNN's LSTM or GRU. Its parameters are one vector: the matrices of the input, those of the
/// state, and then the biases of each. Gates come in the order input, forget, candidate, output for an LSTM,
/// and reset, update, candidate for a GRU.
class CudnnLayer {
 public:
  struct State {
    Value hidden, cell;
  };

  CudnnLayer(const Context& c, std::int64_t inputs, std::int64_t units)
      : is_lstm_(choice(c, "rnn_mode", {"lstm", "gru"}) == 0), units_(units) {
    const std::int64_t rows = (is_lstm_ ? 4 : 3) * units;
    const Value parameters = widened(c.ranked(3, 1));
    if (parameters.size() != rows * (inputs + units + 2))
      c.reject(3, text("must have {} elements, not {}", rows * (inputs + units + 2), parameters.size()));
    auto take = [&, next = std::int64_t{0}](const Shape& shape) mutable {
      const std::int64_t count = element_count(shape);
      return reshape(slice_axis(parameters, 0, std::exchange(next, next + count), count), shape);
    };
    of_input_ = transposed(take({rows, inputs}));
    of_state_ = transposed(take({rows, units}));
    input_bias_ = take({rows});
    state_bias_ = take({rows});
  }

  bool is_lstm() const { return is_lstm_; }
  Value projected(Value x) const { return matmul(x, of_input_) + input_bias_; }

  State step(Value projected, State last) const {
    const Value recurrent = matmul(last.hidden, of_state_) + state_bias_;
    const auto both = [&](int position) {
      return gate(projected, position, units_) + gate(recurrent, position, units_);
    };
    if (is_lstm_) {
      const Value memory = sigmoid(both(0)) * tanh(both(2)) + sigmoid(both(1)) * last.cell;
      return {sigmoid(both(3)) * tanh(memory), memory};
    }
    const Value proposal = tanh(gate(projected, 2, units_) + sigmoid(both(0)) * gate(recurrent, 2, units_));
    return {lerp(proposal, last.hidden, sigmoid(both(1))), last.cell};
  }

 private:
  bool is_lstm_;
  std::int64_t units_;
  Value of_input_, of_state_, input_bias_, state_bias_;
};

void require_one_plain_layer(const Context& c, int time_axis) {
  if (c.string("direction") != "unidirectional" || c.string("input_mode") != "linear_input" ||
      c.ranked(1, 3).extent(time_axis) != 1 || c.integer("num_proj") != 0) {
    fail<UnsupportedError>("only one unidirectional layer with linear_input and no projection is supported");
  }
  require(c[1].extent(1 - time_axis) == c.ranked(0, 3).extent(1 - time_axis),
          "the input and the state differ in batch size");
}

/// What Keras exports for an LSTM or GRU on a machine with a GPU. Past the end of a sequence, its outputs are
/// zero and its state stays.
void cudnn_rnn(Context& c) {
  const int time_axis = c.flag("time_major") ? 0 : 1;
  require_one_plain_layer(c, time_axis);
  const CudnnLayer layer(c, c[0].extent(2), c[1].extent(2));
  if (layer.is_lstm()) require_same_shape(c, 2, 1);
  const auto initial = [&](int position) { return drop_axes(widened(c[position]), {time_axis}); };
  CudnnLayer::State state{initial(1), initial(layer.is_lstm() ? 2 : 1)};
  const std::int64_t steps = c[0].extent(time_axis);
  require(steps > 0, "the input has no steps");
  const Value lengths =
      c.count() > 4 ? insert_axis(c.ranked(4, 1), 1) : c.builder().scalar(DType::int64, steps);
  const Value projected = layer.projected(widened(c[0]));
  std::vector<Value> outputs;
  for (std::int64_t time = 0; time < steps; ++time) {
    const CudnnLayer::State next = layer.step(element_at(projected, time_axis, time), state);
    const Value goes_on = lengths > time;
    state = {select(goes_on, next.hidden, state.hidden), select(goes_on, next.cell, state.cell)};
    outputs.push_back(select(goes_on, next.hidden, 0));
  }
  const DType dtype = c[0].dtype();
  c.give(cast(stack(outputs, time_axis), dtype));
  c.give(cast(insert_axis(state.hidden, time_axis), dtype));
  c.give(layer.is_lstm() ? cast(insert_axis(state.cell, time_axis), dtype) : c[2]);
  // Scratch for the gradient.
  for (const DType scratch : {dtype, DType::int8}) c.give(c.builder().full(scratch, {0}, 0));
}

using namespace dtypes;
constexpr std::string_view cudnn_operands = "input, input_h, input_c, params:either";
constexpr std::string_view cudnn_defaults =
    "rnn_mode=lstm input_mode=linear_input direction=unidirectional time_major=true num_proj=0";
constexpr std::string_view cudnn_limits = "One unidirectional LSTM or GRU layer, as Keras writes it.";
constexpr std::string_view sequence_operands =
    "seq_len_max:constant, *x, cs_prev, h_prev, w:either, wci, wcf, wco, b";
constexpr std::string_view lstm_defaults = "forget_bias=1 cell_clip=3 use_peephole=false";

constexpr auto ops = std::to_array<Op>({
    {"BlockLSTM", sequence_operands, floats, lstm_sequence<false>, lstm_defaults},
    {"BlockLSTMV2", sequence_operands, floats, lstm_sequence<true>,
     "forget_bias=0 cell_clip=0 use_peephole=false"},
    {"CudnnRNN", cudnn_operands, floats, cudnn_rnn, cudnn_defaults, Mode::device, cudnn_limits},
    {"CudnnRNNV2", cudnn_operands, floats, cudnn_rnn, cudnn_defaults, Mode::device, cudnn_limits},
    {"CudnnRNNV3", "input, input_h, input_c, params:either, sequence_lengths", floats, cudnn_rnn,
     cudnn_defaults, Mode::device, cudnn_limits},
    {"GRUBlockCell", "x, h_prev, w_ru:either, w_c:either, b_ru, b_c", floats, gru_cell},
    {"LSTMBlockCell", "x, cs_prev, h_prev, w:either, wci, wcf, wco, b", floats, lstm_cell, lstm_defaults},
});

}  // namespace

Family recurrent_ops() { return ops; }

}  // namespace tfkiln::lower
