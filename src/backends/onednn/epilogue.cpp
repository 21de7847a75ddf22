#include "backends/onednn/epilogue.h"

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/quantization.h"
#include "tensor/elements.h"

namespace offramp::onednn {
namespace {

using enum ops::BinaryKind;

/// The other operand of `node`, if that is of this kind and reads `x`. `node` may be null.
const Value* partner(const Node* node, ops::BinaryKind kind, const Value* x) {
  const auto* op = node != nullptr ? node->op.as<ops::Binary>() : nullptr;
  if (op == nullptr || op->kind != kind || std::ranges::count(node->inputs, x) != 1) return nullptr;
  return node->input(node->input(0) == x ? 1 : 0);
}

}  // namespace

const Value* Epilogue::take_bias() {
  const Node* sum = planner_.only_reader(result());
  const Value* bias = partner(sum, Add, result());
  Shape row(result()->rank(), 1);
  row.back() = result()->shape().back();
  if (bias == nullptr || !bias->constant || bias->type != Type{DType::Float32, row}) return nullptr;
  nodes_.push_back(sum);
  return bias;
}

/// `gate` is a chain from the result so far, which must end in a product with that result.
bool Epilogue::take_gate(const std::vector<const Node*>& gate) {
  const Node* product = planner_.only_reader(gate.back()->output());
  if (partner(product, Mul, result()) == nullptr) return false;
  nodes_.insert(nodes_.end(), gate.begin(), gate.end());
  nodes_.push_back(product);
  return true;
}

bool Epilogue::take_hard_swish(const Node* first, dnnl::post_ops& post_ops) {
  std::vector<const Node*> gate;
  std::vector<float> numbers;
  for (const ops::BinaryKind kind : {Mul, Add, Max, Min}) {
    const Value* x = gate.empty() ? result() : gate.back()->output();
    gate.push_back(gate.empty() ? first : planner_.only_reader(x));
    const Value* number = partner(gate.back(), kind, x);
    if (number == nullptr || !number->constant || product(number->shape()) != 1) return false;
    numbers.push_back(elements<float>(number->constant->tensor).front());
  }
  if (numbers != std::vector<float>{1.0F / 6, 0.5, 0, 1} || !take_gate(gate)) return false;
  post_ops.append_eltwise(dnnl::algorithm::eltwise_hardswish, numbers[0], numbers[1]);
  return true;
}

bool Epilogue::take_silu(const Node* first, dnnl::post_ops& post_ops) {
  const auto* op = first->op.as<ops::Unary>();
  if (op == nullptr || op->kind != ops::UnaryKind::Sigmoid || !take_gate({first})) return false;
  post_ops.append_eltwise(dnnl::algorithm::eltwise_swish, 1, 0);
  return true;
}

void Epilogue::take_activation(Setup& setup) {
  const std::span<const Node* const> readers = planner_.readers(result());
  if (result()->dtype() != DType::Float32 || readers.size() != 2) return;
  dnnl::post_ops post_ops;
  if (take_hard_swish(readers[0], post_ops) || take_silu(readers[0], post_ops)) {
    setup.attributes.set_post_ops(post_ops);
  }
}

DType Epilogue::take_quantize(Setup& setup) {
  const Node* reader = planner_.only_reader(result());
  if (reader == nullptr || !reader->op.as<ops::Quantize>() || !is_uniform(*reader))
    return DType::Float32;
  nodes_.push_back(reader);
  setup.scale(DNNL_ARG_DST, *reader, 0, planner_.plan());
  return result()->dtype();
}

void Epilogue::finish(const dnnl::primitive_desc_base& primitive,
                      const std::map<int, View>& arguments) {
  planner_.plan().attribute(nodes_);
  add_primitive(planner_.plan(), primitive, arguments);
  for (const Node* node : nodes_)
    planner_.define_rounded(node->output(), arguments.at(DNNL_ARG_DST));
}

}  // namespace offramp::onednn
