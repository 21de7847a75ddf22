#include "backends/onednn/epilogue.h"
#include "backends/onednn/lent_weights.h"
#include "backends/onednn/operators.h"
#include "backends/onednn/packing.h"
#include "backends/onednn/stored_weights.h"
#include "ops/linear.h"
#include "ops/window.h"

namespace offramp::onednn {
namespace {

Support check_operands(const Node& node, std::int64_t highest_rank) {
  const Type& type = node.input(0)->type;
  if (type.rank() > highest_rank) {
    return declined("the rank is {}, and it takes {}", type.rank(), highest_rank);
  }
  if (std::ranges::count(type.shape, Size(0)) > 0) return declined("the input is empty");
  return check_float(type.dtype);
}

Support check(const ops::MatMul& /*op*/, const Node& node) {
  return check_operands(node, DNNL_MAX_NDIMS);
}

Support check(const ops::Linear& /*op*/, const Node& node) {
  return check_operands(node, DNNL_MAX_NDIMS);
}

Support check(const ops::Convolution& /*op*/, const Node& node) { return check_operands(node, 5); }

Support check(const ops::Deconvolution& op, const Node& node) {
  for (const Shape* pads : {&op.pads_before, &op.pads_after}) {
    const auto only_cuts = [](const Size& pad) { return pad.is_constant() && pad.constant() >= 0; };
    if (!std::ranges::all_of(*pads, only_cuts)) return declined("the padding might be negative");
  }
  return check_operands(node, 5);
}

/// The operands of a convolution or a product, as codes where both have them.
struct Factors {
  View x;
  const Value* weights = nullptr;
  DType weights_type = DType::Float32;
};

Factors factors_of(const Node& layer, const std::optional<ByteLayer>& bytes, const Axes& order,
                   Planner& planner) {
  if (bytes)
    return {planner.codes(bytes->input->input(0), order), bytes->weights->input(0), DType::Int8};
  return {arranged(planner.plan(), planner.view(layer.input(0)), order), layer.input(1)};
}

/// oneDNN counts the gaps between a window's elements.
Dims gaps(Dims dilations) {
  for (std::int64_t& dilation : dilations) --dilation;
  return dilations;
}

/// The weights with the axes that oneDNN expects: the groups if any, the filters, the channels.
Description grouped_weights(Dims shape, std::int64_t groups, bool transposed, DType dtype) {
  if (groups > 1) {
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
  }
  Axes order = row_major(std::ssize(shape));
  const std::size_t filters = groups > 1 ? 1 : 0;
  if (transposed) std::swap(order[filters], order[filters + 1]);
  return describe(permuted(shape, order), order, dtype);
}

/// What a convolution makes of an input with no elements.
View bias_alone(const Node& node, Planner& planner) {
  const Dims shape = planner.shape(node.output());
  if (node.inputs.size() < 3) return zeros(planner.plan(), shape);
  Dims channels(shape.size(), 1);
  channels[1] = shape[1];
  return reshaped(planner.plan(), planner.view(node.input(2)), channels).stretched(shape);
}

template <class Op>
void add_convolution(const Op& op, const Node& node, Planner& planner) {
  constexpr bool kTransposed = std::same_as<Op, ops::Deconvolution>;
  using Primitive =
      std::conditional_t<kTransposed, dnnl::deconvolution_forward, dnnl::convolution_forward>;
  Plan& plan = planner.plan();
  const Axes order = channels_last(node.output()->rank());
  if (element_count(planner.shape(node.input(0))) == 0)
    return planner.define(node.output(), bias_alone(node, planner));
  const std::optional<ByteLayer> bytes = ByteLayer::of(node);
  const Factors factors = factors_of(node, bytes, order, planner);
  const View& x = factors.x;
  Setup setup;
  Epilogue epilogue(node, planner);
  if (bytes) bytes->add_scales(setup, op.groups > 1 ? 0b11 : 0b1, plan);
  if (!kTransposed) epilogue.take_activation(setup);
  const View y = plan.allocate(planner.shape(node.output()), order,
                               bytes ? epilogue.take_quantize(setup) : DType::Float32);
  setup.arguments.insert({{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}});
  Description bias;
  if (node.inputs.size() == 3) {
    setup.arguments[DNNL_ARG_BIAS] = arranged(plan, planner.view(node.input(2)));
    bias = describe({y.shape[1]});
  }
  const Description plain =
      grouped_weights(planner.shape(node.input(1)), op.groups, kTransposed, factors.weights_type);
  const auto convolution = with_packed_weights(
      planner, factors.weights, plain, setup.arguments, [&](const Description& weights) {
        return typename Primitive::primitive_desc(
            cpu(), dnnl::prop_kind::forward_inference,
            kTransposed ? dnnl::algorithm::deconvolution_direct
                        : dnnl::algorithm::convolution_direct,
            describe(x.shape, order, x.dtype), weights, bias, describe(y.shape, order, y.dtype),
            op.strides, gaps(op.dilations), planner.evaluate(op.pads_before),
            planner.evaluate(op.pads_after), setup.attributes);
      });
  epilogue.finish(convolution, setup.arguments);
}

/// One matrix of weights for the whole batch makes one large product. `order` is that of its depth
/// and its columns in memory.
void add_one_product(const Node& node, const Axes& order, Planner& planner) {
  Plan& plan = planner.plan();
  const Axes by_rows = row_major(node.output()->rank());
  const std::optional<ByteLayer> bytes = ByteLayer::of(node);
  const Factors factors = factors_of(node, bytes, by_rows, planner);
  const View& x = factors.x;
  const Dims shape = planner.shape(node.output());
  const std::int64_t depth = x.shape.back();
  const std::int64_t columns = shape.back();
  const std::int64_t rows = element_count(shape) / columns;
  Setup setup;
  Epilogue epilogue(node, planner);
  if (bytes) bytes->add_scales(setup, 0b10, plan);
  Description bias;
  if (const Value* row = epilogue.take_bias()) {
    setup.arguments[DNNL_ARG_BIAS] = planner.view(row);
    bias = describe({1, columns});
  }
  epilogue.take_activation(setup);
  const View y =
      plan.allocate(shape, by_rows, bytes ? epilogue.take_quantize(setup) : DType::Float32);
  setup.arguments.insert({{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}});
  const Description plain =
      describe({depth, columns}, bytes ? bytes->order : order, factors.weights_type);
  const auto matmul = with_packed_weights(
      planner, factors.weights, plain, setup.arguments, [&](const Description& weights) {
        return dnnl::matmul::primitive_desc(
            cpu(), describe({rows, depth}, {0, 1}, x.dtype), weights, bias,
            describe({rows, columns}, {0, 1}, y.dtype), setup.attributes);
      });
  epilogue.finish(matmul, setup.arguments);
}

void add_stored_product(const Node& node, const StoredWeights& weights, Planner& planner) {
  Plan& plan = planner.plan();
  const View x = arranged(plan, planner.view(node.input(0)));
  const View y = plan.allocate(planner.shape(node.output()));
  plan.add({x, y}, [=, rows = x.count() / weights.depth](const Memory& memory) {
    weights.multiply(memory[x], rows, 0, y.shape.back(), memory[y]);
  });
  planner.define_rounded(node.output(), y);
}

void add_lent_product(const Node& node, const LentWeights& weights, Planner& planner) {
  Plan& plan = planner.plan();
  const View x = arranged(plan, planner.view(node.input(0)));
  const View y = plan.allocate(planner.shape(node.output()));
  plan.add({x, weights.view, y}, [=, rows = x.count() / x.shape.back()](const Memory& memory) {
    weights.multiply(memory, memory[x], rows, 0, y.shape.back(), memory[y]);
  });
  planner.define_rounded(node.output(), y);
}

/// For oneDNN, in float32. With many rows it is faster, by much only if they are short.
bool is_worth_a_copy(const StoredWeights& weights, std::int64_t rows) {
  constexpr std::int64_t kShort = 256;
  // An import transposes so few, unless they may be refitted. Both must give the same bits.
  constexpr std::int64_t kFewWeights = 4096;
  if (weights.scales != nullptr) return false;
  return weights.codes->element_count() <= kFewWeights ||
         (rows > StoredWeights::kFewRows &&
          (weights.codes->dtype() == DType::Float32 || weights.depth <= kShort));
}

void add_linear(const ops::Linear& /*op*/, const Node& node, Planner& planner) {
  const auto stored = StoredWeights::read_by(node);
  if (stored && !ByteLayer::of(node) &&
      !is_worth_a_copy(*stored, element_count(planner.shape(node.input(0))) / stored->depth)) {
    return add_stored_product(node, *stored, planner);
  }
  if (const auto lent = LentWeights::of(node.input(1), planner)) {
    const std::int64_t rows = element_count(planner.shape(node.output())) / lent->view.shape[0];
    if (lent->view.dtype != DType::Float32 || rows <= StoredWeights::kFewRows) {
      return add_lent_product(node, *lent, planner);
    }
  }
  if (planner.shape(node.input(0)).back() > 0) return add_one_product(node, {1, 0}, planner);
  planner.define(node.output(), zeros(planner.plan(), planner.shape(node.output())));
}

void add_matmul(const ops::MatMul& /*op*/, const Node& node, Planner& planner) {
  if (ByteLayer::of(node)) return add_one_product(node, {0, 1}, planner);
  if (const auto stored = StoredWeights::read_by(node))
    return add_stored_product(node, *stored, planner);
  Plan& plan = planner.plan();
  const Dims shape = planner.shape(node.output());
  const std::int64_t depth = planner.shape(node.input(0)).back();
  if (depth == 0) return planner.define(node.output(), zeros(plan, shape));
  const bool is_one_matrix = element_count(planner.shape(node.input(1))) == depth * shape.back();
  if (is_one_matrix && Constants::source_of(node.input(1)))
    return add_one_product(node, {0, 1}, planner);

  const View left = arranged(plan, planner.view(node.input(0)));
  // A linear layer's weights lie transposed, and a copy would cost as much as the product.
  const View given = planner.view(node.input(1));
  Axes swapped = row_major(given.rank());
  std::swap(swapped.end()[-1], swapped.end()[-2]);
  const bool is_transposed = is_one_matrix && given.is_dense(swapped);
  const View right = is_transposed ? given : arranged(plan, given);
  const View y = plan.allocate(shape);
  const auto matrices = [&](const View& view) {
    const std::int64_t columns = view.shape.back();
    return describe(is_one_matrix ? Dims{view.count() / columns, columns} : view.shape);
  };
  const Description second =
      is_transposed ? describe({depth, shape.back()}, {1, 0}) : matrices(right);
  const dnnl::matmul::primitive_desc matmul(cpu(), matrices(left), second, matrices(y),
                                            attributes());
  add_primitive(plan, matmul, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}, {DNNL_ARG_DST, y}});
  planner.define_rounded(node.output(), y);
}

}  // namespace

void define_products(Operators& table) {
  table.define<ops::Convolution>(check, add_convolution);
  table.define<ops::Deconvolution>(check, add_convolution);
  table.define<ops::MatMul>(check, add_matmul);
  table.define<ops::Linear>(check, add_linear);
}

}  // namespace offramp::onednn
