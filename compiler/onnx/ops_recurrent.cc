// RNN, GRU and LSTM, as loops over the sequence. The inputs of all steps are projected in one product.
#include <algorithm>
#include <cctype>
#include <functional>

#include "onnx/loops.h"
#include "onnx/operators.h"
#include "onnx/quantise.h"

namespace preheat::importer {
namespace {

using Activation = std::function<Tensor(Tensor)>;

// Hands out the values of activation_alpha or activation_beta, in order, to the activations that take one.
class Coefficients {
 public:
  Coefficients(Call& call, const char* name)
      : name_(name), values_(call.floats_attribute(name, std::vector<double>())) {}

  double next(std::optional<double> fallback = {}) {
    require(used_ < values_.size() || fallback, fmt::format("its activations need more values in {}", name_));
    return used_ < values_.size() ? values_[used_++] : *fallback;
  }

 private:
  const char* name_;
  std::vector<double> values_;
  size_t used_ = 0;
};

Activation activation_named(const std::string& given, Coefficients& alphas, Coefficients& betas) {
  std::string name = given;
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "sigmoid") return [](Tensor x) { return 1 / (1 + exp(-x)); };
  if (name == "tanh") return [](Tensor x) { return tanh(x); };
  if (name == "relu") return [](Tensor x) { return maximum(x, 0); };
  if (name == "softsign") return [](Tensor x) { return x / (1 + abs(x)); };
  if (name == "softplus") return [](Tensor x) { return maximum(x, 0) + log1p(exp(-abs(x))); };
  if (name == "leakyrelu") return [a = alphas.next(0.01)](Tensor x) { return select(x < 0, x * a, x); };
  if (name == "thresholdedrelu") return [a = alphas.next(1)](Tensor x) { return select(x > a, x, 0); };
  if (name == "elu") return [a = alphas.next(1)](Tensor x) { return select(x < 0, a * expm1(x), x); };
  if (name == "affine") return [a = alphas.next(1), b = betas.next(0)](Tensor x) { return a * x + b; };
  if (name == "scaledtanh") return [a = alphas.next(), b = betas.next()](Tensor x) { return a * tanh(b * x); };
  if (name == "hardsigmoid") {
    return [a = alphas.next(0.2), b = betas.next(0.5)](Tensor x) { return clamp(a * x + b, 0, 1); };
  }
  unsupported(fmt::format("activation {}", quote(given)));
}

// Entry i of the first axis.
Tensor entry(Tensor x, const Expr& i) {
  const Shape shape = x.shape();
  return x.slice(0, i, 1).reshape({shape.begin() + 1, shape.end()});
}

// `x` as DynamicQuantizeLSTM multiplies it: rounded to 256 levels.
Tensor in_levels(Tensor x) {
  const Quantised levels = quantise_dynamically(x);
  return levels.centred().cast(x.dtype()) * levels.scale;
}

// The hidden state and, in an LSTM, the cell state. Each is [batch, hidden].
using CellState = std::vector<Tensor>;

// One direction of a layer.
struct Direction {
  int number;
  Expr hidden;
  Tensor recurrence;  // [hidden, gates * hidden]
  Tensor input_bias;
  Tensor recurrence_bias;
  std::span<const Activation> activations;
  std::optional<double> clip;
  bool is_quantised;

  // The part of the last axis that belongs to `count` gates.
  Tensor gates(Tensor x, int first, int count = 1) const {
    return x.slice(x.rank() - 1, hidden * first, hidden * count);
  }
  Tensor activate(int which, Tensor x) const { return activations[which](clip ? clamp(x, -*clip, *clip) : x); }
};

// Takes the step's projected input, with its bias, and the state before it.
using Step = std::function<CellState(Tensor, const CellState&)>;

struct Cell {
  int gates;
  int states;
  std::vector<std::string> activations;
  Step (*make_step)(Call&, const Direction&);
  bool is_quantised = false;
};

Step rnn_step(Call& /*call*/, const Direction& d) {
  return [&d](Tensor input, const CellState& state) {
    return CellState{d.activate(0, state[0].matmul(d.recurrence) + d.recurrence_bias + input)};
  };
}

// The gates are update, reset and hidden.
Step gru_step(Call& call, const Direction& d) {
  return [&d, resets_last = call.flag("linear_before_reset")](Tensor input, const CellState& state) {
    const Tensor h = state[0];
    const auto recur = [&](Tensor x, int first, int count) {
      return x.matmul(d.gates(d.recurrence, first, count)) + d.gates(d.recurrence_bias, first, count);
    };
    const Tensor recurred = recur(h, 0, resets_last ? 3 : 2);
    const Tensor update = d.activate(0, d.gates(recurred, 0) + d.gates(input, 0));
    const Tensor reset = d.activate(0, d.gates(recurred, 1) + d.gates(input, 1));
    const Tensor kept = resets_last ? reset * d.gates(recurred, 2) : recur(reset * h, 2, 1);
    return CellState{(1 - update) * d.activate(1, kept + d.gates(input, 2)) + update * h};
  };
}

// The gates are input, output, forget and cell.
Step lstm_step(Call& call, const Direction& d) {
  std::optional<Tensor> peepholes;
  if (call.has_input(7)) {
    peepholes = entry(call.input_of_shape(7, {call.input(1).size(0), 3 * d.hidden}, "peepholes").widened(), d.number);
  }
  return [&d, peepholes, coupled = call.flag("input_forget")](Tensor input, const CellState& state) {
    const Tensor sums =
        (d.is_quantised ? in_levels(state[0]) : state[0]).matmul(d.recurrence) + d.recurrence_bias + input;
    const auto gate = [&](int i, Tensor cell) {
      return d.activate(0, peepholes ? d.gates(sums, i) + d.gates(*peepholes, i) * cell : d.gates(sums, i));
    };
    const Tensor admit = gate(0, state[1]);
    const Tensor keep = coupled ? 1 - admit : gate(2, state[1]);
    const Tensor cell = keep * state[1] + admit * d.activate(1, d.gates(sums, 3));
    // As in ONNX Runtime, the clip bounds the gates' sums and not the cell.
    return CellState{gate(1, cell) * d.activations[2](cell), cell};
  };
}

class Layer {
 public:
  Layer(Call& call, const Cell& cell)
      : call_(call),
        cell_(cell),
        batch_first_(call.flag("layout")),
        x_(time_first(call.input(0))),
        hidden_(call.input_of_rank(2, 3).size(cell.is_quantised ? 1 : 2)),
        order_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(order_ == "bidirectional" ? 2 : 1) {
    call.builder().require_at_most(1, x_.size(0), "the least length of a sequence");
    if (call.has_attribute("hidden_size")) {
      call.builder().require_equal(call.int_attribute("hidden_size"), hidden_, "hidden_size and the size of R");
    }
    call.ignore("output_sequence");  // before opset 7 it said whether the first output is wanted
    // ONNX Runtime's scale for a step would depend on how it lines up sequences of several lengths.
    if (cell.is_quantised && call.has_input(4)) unsupported("sequence_lens");
    read_activations();
    if (call.has_input(4)) {
      lengths_ = call.input_of_shape(4, {batch()}, "sequence_lens").cast(DType::i64);
      lengths_ = minimum(*lengths_, iota(call.builder(), {}, x_.size(0)));
    }
  }

  Tensor lower() {
    std::vector<std::vector<Tensor>> results(1 + cell_.states);
    for (int number = 0; number < directions_; ++number) {
      const std::vector<Tensor> outputs = run(number);
      for (size_t i = 0; i < outputs.size(); ++i) results[i].push_back(outputs[i]);
    }
    const DType dtype = call_.input(0).dtype();
    for (int i = 1; i <= cell_.states; ++i) {
      const Tensor last = concatenate(results[i], 0).cast(dtype);
      call_.set_output(i, batch_first_ ? last.transpose({1, 0, 2}) : last);
    }
    const Tensor all = concatenate(results[0], 1).cast(dtype);
    return batch_first_ ? all.transpose({2, 0, 1, 3}) : all;
  }

 private:
  Expr batch() const { return x_.size(1); }

  Tensor time_first(Tensor x) const {
    require(x.rank() == 3 && is_float(x.dtype()), "its input and states must be floats with 3 axes");
    return (batch_first_ ? x.transpose({1, 0, 2}) : x).widened();
  }

  void read_activations() {
    std::vector<std::string> names;
    for (int i = 0; i < directions_; ++i) names.insert(names.end(), cell_.activations.begin(), cell_.activations.end());
    const size_t needed = names.size();
    Coefficients alphas(call_, "activation_alpha");
    Coefficients betas(call_, "activation_beta");
    for (const std::string& name : call_.strings_attribute("activations", std::move(names))) {
      activations_.push_back(activation_named(name, alphas, betas));
    }
    require(activations_.size() >= needed, fmt::format("it needs {} activations", needed));
  }

  // W or R of one direction, as [depth, gates * hidden]. Quantised ones are stored so, and have a scale and a zero
  // point for each direction or for each column.
  Tensor read_matrix(int input, int number, const Expr& depth, std::string_view role) {
    const Expr width = hidden_ * cell_.gates;
    if (!cell_.is_quantised) {
      return entry(call_.input_of_shape(input, {directions_, width, depth}, role).widened(), number).transpose({1, 0});
    }
    call_.input_of_shape(input, {directions_, depth, width}, role);
    const auto part = [&](int i) {
      call_.builder().require_equal(call_.input_of_rank(i, 1).size(0), directions_, "the directions of its inputs");
      return entry(opaque_input(call_, i), number).cast(x_.dtype()).broadcast({depth, width});
    };
    const Tensor levels = part(input);
    const Tensor centred = levels - part(7 + 2 * input);
    return centred * part(6 + 2 * input);
  }

  Direction read_direction(int number) {
    const Expr width = hidden_ * cell_.gates;
    const Tensor recurrence = read_matrix(2, number, hidden_, "R");
    const Tensor biases = call_.has_input(3)
                              ? entry(call_.input_of_shape(3, {directions_, 2 * width}, "B").widened(), number)
                              : iota(call_.builder(), {2 * width}, 0, x_.dtype());
    const size_t count = cell_.activations.size();
    return {number,
            hidden_,
            recurrence,
            biases.slice(0, 0, width),
            biases.slice(0, width, width),
            std::span(activations_).subspan(number * count, count),
            call_.has_attribute("clip") ? std::optional(call_.float_attribute("clip")) : std::nullopt,
            cell_.is_quantised};
  }

  CellState initial_state(int number) {
    CellState state(cell_.states, iota(call_.builder(), {batch(), hidden_}, 0, x_.dtype()));
    const Shape shape = {batch_first_ ? batch() : directions_, batch_first_ ? directions_ : batch(), hidden_};
    for (int i = 0; i < cell_.states; ++i) {
      if (call_.has_input(5 + i)) state[i] = entry(time_first(call_.input_of_shape(5 + i, shape, "state")), number);
    }
    return state;
  }

  // [steps, batch, hidden]: whether a step lies within its sequence.
  Tensor is_within(const Expr& steps) const {
    const Shape shape = {steps, batch(), hidden_};
    return iota(call_.builder(), shape, Expr::var(0, steps)) < lengths_->view(shape, {Expr::var(1, batch())});
  }

  // The hidden states as [sequence, 1, batch, hidden], then each last state as [1, batch, hidden].
  std::vector<Tensor> run(int number) {
    Builder& builder = call_.builder();
    const Direction direction = read_direction(number);
    const Tensor weights = read_matrix(1, number, x_.size(2), "W");
    const Tensor inputs = (cell_.is_quantised ? in_levels(x_) : x_).matmul(weights) + direction.input_bias;
    const Step step = cell_.make_step(call_, direction);
    const bool backwards = number == 1 || order_ == "reverse";

    const Expr steps = x_.size(0);
    LoopForm form = {.initial = initial_state(number), .limit = steps};
    form.trip = [&](const Expr& trip, const Expr& taken, const CellState& before) {
      const Expr time = backwards ? steps - 1 - trip : trip;
      const Shape shape = {batch(), inputs.size(2)};
      const std::vector<Expr> at = axis_vars(shape);
      CellState next = step(inputs.view(shape, {time, at[0], at[1]}, {taken - 1}), before);
      // Past the end of its sequence a state stays as it is, whichever way the steps run.
      for (int j = 0; lengths_ && j < cell_.states; ++j) {
        const Tensor length = lengths_->view(next[j].shape(), {Expr::var(0, batch())});
        next[j] = select(iota(builder, {}, time) < length, next[j], before[j]);
      }
      next.push_back(next[0]);
      return Trip{.results = std::move(next)};
    };
    CellState state = lower_loop(call_, form);
    Tensor all = backwards ? state.back().slice(0, steps - 1, steps, -1) : state.back();
    state.pop_back();

    if (call_.has_input(4)) all = select(is_within(x_.size(0)), all, 0);
    std::vector<Tensor> outputs = {all.reshape({x_.size(0), 1, batch(), hidden_})};
    for (const Tensor last : state) {
      // An empty sequence ends in zeros, as in ONNX Runtime.
      const Tensor shaped = last.reshape({1, batch(), hidden_});
      outputs.push_back(call_.has_input(4) ? select(is_within(1), shaped, 0) : shaped);
    }
    return outputs;
  }

  Call& call_;
  const Cell& cell_;
  bool batch_first_;
  Tensor x_;  // [sequence, batch, features]
  Expr hidden_;
  std::string order_;
  int directions_;
  std::vector<Activation> activations_;
  std::optional<Tensor> lengths_;  // absent where every sequence takes every step
};

constexpr Operator kRecurrentOperators[] = {
    {"GRU", [](Call& call) { return Layer(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}).lower(); }},
    {"LSTM", [](Call& call) { return Layer(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}).lower(); }},
    {"RNN", [](Call& call) { return Layer(call, {1, 1, {"Tanh"}, rnn_step}).lower(); }},
    {"com.microsoft.DynamicQuantizeLSTM",
     [](Call& call) { return Layer(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, true}).lower(); }},
};

}  // namespace

std::span<const Operator> recurrent_operators() { return kRecurrentOperators; }

}  // namespace preheat::importer
