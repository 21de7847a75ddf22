#include "backends/onednn/constants.h"
#include "backends/onednn/copy.h"
#include "backends/onednn/epilogue.h"
#include "backends/onednn/lent_weights.h"
#include "backends/onednn/operators.h"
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

/// `plain` describes the weights as they are in row-major order. Constants are packed only once.
View packed(Planner& planner, const Value* weights, const Description& plain,
            const Description& wanted) {
  Plan& plan = planner.plan();
  if (weights->constant) return plan.constant(planner.constants().packed(weights, plain, wanted));
  View given = arranged(plan, planner.view(weights));
  if (plain == wanted) return given;
  View result = allocate(plan, wanted);
  add_reorder(plan, given, plain, result, wanted);
  return result;
}

/// `create` describes a primitive for an arrangement of its weights. One that other sizes have had
/// them packed in goes before oneDNN's choice, if the same kernels take it.
template <class Create>
auto with_few_copies(Planner& planner, const Value* weights, const Description& plain,
                     const Create& create) {
  auto chosen = create(any_arrangement(plain.get_dims()));
  if (!weights->constant) return chosen;
  const std::optional<Description> known = planner.constants().known_arrangement(weights, plain);
  if (!known || *known == chosen.weights_desc()) return chosen;
  try {
    auto thrifty = create(*known);
    return std::string_view(thrifty.impl_info_str()) == chosen.impl_info_str() ? thrifty : chosen;
  } catch (const dnnl::error&) {
    return chosen;
  }
}

/// oneDNN counts the gaps between a window's elements.
Dims gaps(Dims dilations) {
  for (std::int64_t& dilation : dilations) --dilation;
  return dilations;
}

/// The weights with the axes that oneDNN expects: the groups if any, the filters, the channels.
Description grouped_weights(Dims shape, std::int64_t groups, bool transposed) {
  if (groups > 1) {
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
  }
  Axes order = row_major(std::ssize(shape));
  const std::size_t filters = groups > 1 ? 1 : 0;
  if (transposed) std::swap(order[filters], order[filters + 1]);
  return describe(permuted(shape, order), order);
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
  const View x = arranged(plan, planner.view(node.input(0)), order);
  if (x.count() == 0) return planner.define(node.output(), bias_alone(node, planner));
  const View y = plan.allocate(planner.shape(node.output()), order);
  std::map<int, View> arguments = {{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}};
  Description bias;
  if (node.inputs.size() == 3) {
    arguments[DNNL_ARG_BIAS] = arranged(plan, planner.view(node.input(2)));
    bias = describe({y.shape[1]});
  }
  const Description plain = grouped_weights(planner.shape(node.input(1)), op.groups, kTransposed);
  Epilogue epilogue(node, planner);
  const dnnl::primitive_attr settings = kTransposed ? attributes() : epilogue.take_activation();
  const auto convolution =
      with_few_copies(planner, node.input(1), plain, [&](const Description& weights) {
        return typename Primitive::primitive_desc(
            cpu(), dnnl::prop_kind::forward_inference,
            kTransposed ? dnnl::algorithm::deconvolution_direct
                        : dnnl::algorithm::convolution_direct,
            describe(x.shape, order), weights, bias, describe(y.shape, order), op.strides,
            gaps(op.dilations), planner.evaluate(op.pads_before), planner.evaluate(op.pads_after),
            settings);
      });
  arguments[DNNL_ARG_WEIGHTS] = packed(planner, node.input(1), plain, convolution.weights_desc());
  epilogue.finish(convolution, arguments);
}

/// One matrix of weights for the whole batch makes one large product. `order` is that of its depth
/// and its columns in memory.
void add_one_product(const Node& node, const Axes& order, Planner& planner) {
  Plan& plan = planner.plan();
  const View x = arranged(plan, planner.view(node.input(0)));
  const View y = plan.allocate(planner.shape(node.output()));
  const std::int64_t depth = x.shape.back();
  const std::int64_t columns = y.shape.back();
  const std::int64_t rows = y.count() / columns;
  std::map<int, View> arguments = {{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}};
  Description bias;
  Epilogue epilogue(node, planner);
  if (const Value* row = epilogue.take_bias()) {
    arguments[DNNL_ARG_BIAS] = planner.view(row);
    bias = describe({1, columns});
  }
  const Description plain = describe({depth, columns}, order);
  const dnnl::primitive_attr settings = epilogue.take_activation();
  const auto create = [&](const Description& weights) {
    return dnnl::matmul::primitive_desc(cpu(), describe({rows, depth}), weights, bias,
                                        describe({rows, columns}), settings);
  };
  // To pack an input at each call would cost as much as the product.
  const auto matmul = node.input(1)->constant
                          ? with_few_copies(planner, node.input(1), plain, create)
                          : create(plain);
  arguments[DNNL_ARG_WEIGHTS] = packed(planner, node.input(1), plain, matmul.weights_desc());
  epilogue.finish(matmul, arguments);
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
  if (stored &&
      !is_worth_a_copy(*stored, element_count(planner.shape(node.input(0))) / stored->depth)) {
    return add_stored_product(node, *stored, planner);
  }
  if (const auto lent = LentWeights::of(node.input(1), planner)) {
    const std::int64_t rows = element_count(planner.shape(node.output())) / lent->view.shape[0];
    if (lent->dtype != DType::Float32 || rows <= StoredWeights::kFewRows) {
      return add_lent_product(node, *lent, planner);
    }
  }
  if (planner.shape(node.input(0)).back() > 0) return add_one_product(node, {1, 0}, planner);
  planner.define(node.output(), zeros(planner.plan(), planner.shape(node.output())));
}

void add_matmul(const ops::MatMul& /*op*/, const Node& node, Planner& planner) {
  if (const auto stored = StoredWeights::read_by(node))
    return add_stored_product(node, *stored, planner);
  Plan& plan = planner.plan();
  const Dims shape = planner.shape(node.output());
  const std::int64_t depth = planner.shape(node.input(0)).back();
  if (depth == 0) return planner.define(node.output(), zeros(plan, shape));
  const bool is_one_matrix = element_count(planner.shape(node.input(1))) == depth * shape.back();
  if (is_one_matrix && node.input(1)->constant) return add_one_product(node, {0, 1}, planner);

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
