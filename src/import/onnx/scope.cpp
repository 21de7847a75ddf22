#include "import/onnx/scope.h"

#include "import/folding.h"
#include "import/onnx/long_sizes.h"
#include "import/onnx/lookup.h"
#include "import/onnx/old_opsets.h"
#include "import/onnx/onnx.h"
#include "import/weight_ledger.h"
#include "support/interrupt.h"

namespace offramp::onnx {
namespace {

// A small file can nest calls without end, or double its nodes with each one.
constexpr int kMaxDepth = 64;
constexpr std::size_t kMaxInlinedNodes = 500'000;

bool reads_a_shape(const NodeDef& node) {
  return node.op == "Shape" || node.op == "Size" || node.op.ends_with("Like") ||
         (node.op == "Squeeze" && node.inputs.size() == 1);
}

bool is_null(const Item& item) {
  const auto* tensor = std::get_if<const Value*>(&item);
  return tensor != nullptr && *tensor == nullptr;
}

/// Each node keeps its own copy of its names, so long ones count as further nodes.
std::size_t weight_of(const Source& source) {
  constexpr std::size_t kLettersPerNode = 512;
  return (source.name.size() + source.module.size() + source.location.size()) / kLettersPerNode;
}

}  // namespace

Scope::Scope(Import& import, const Call* call, const Scope* around, int depth)
    : import_(import), call_(call), around_(around), depth_(depth) {
  require(depth <= kMaxDepth, "functions and graphs nest more than {} deep", kMaxDepth);
}

Items Scope::import_main(Import& import, Graph& graph, const Items& inputs) {
  import.main = &graph;
  return Scope(import, nullptr, nullptr, 0).import(graph, import.model.graph, inputs, "");
}

Items Scope::import_nested(Graph& target, const GraphDef& graph, const Items& arguments,
                           const std::string& path) const {
  return Scope(import_, call_, this, depth_ + 1).import(target, graph, arguments, path);
}

Items Scope::import(Graph& target, const GraphDef& graph, const Items& arguments,
                    const std::string& path) {
  count_inlined(graph.initializers.size() + 1);
  items_.reserve(2 * (arguments.size() + graph.initializers.size() + graph.nodes.size()));
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    define(graph.inputs.at(index), arguments[index]);
  }
  for (const auto& [name, tensor] : graph.initializers) {
    define(name, import_weight(target, path + name, tensor));
  }
  return import_from(target, graph, 0);
}

/// Imports the nodes from `first` on, and returns the graph's outputs.
Items Scope::import_from(Graph& target, const GraphDef& graph, std::size_t first) {
  count_inlined(graph.nodes.size() - first);
  Builder plain(target);
  Builder builder = folding(plain);
  LongSizes long_sizes;
  for (std::size_t index = first; index < graph.nodes.size(); ++index) {
    const NodeDef& node = graph.nodes[index];
    check_interrupt();
    builder.set_source(source_of(node));
    count_inlined(weight_of(builder.source()));
    try {
      import_and_define(builder, node, long_sizes);
    } catch (const RanksDiffer& clash) {
      return fork(builder, graph, index, condition_here(builder, node, clash));
    } catch (const Error& error) {
      throw NodeError(fmt::format("{}: {}", node.source, error.what()), node.outputs);
    }
  }

  Items outputs;
  for (const std::string& name : graph.outputs) outputs.push_back(lookup(name));
  return outputs;
}

void Scope::import_and_define(Builder& builder, const NodeDef& node, LongSizes& long_sizes) {
  Items inputs;
  for (const std::string& name : node.inputs) inputs.push_back(lookup(name));
  Items results = import_node(builder, node, inputs);
  if (const auto* first = inputs.empty() ? nullptr : std::get_if<const Value*>(inputs.data());
      first != nullptr && reads_a_shape(node)) {
    import_.measured.insert(*first);
  }
  for (Item& result : results) {
    const Value* const* x = std::get_if<const Value*>(&result);
    if (x == nullptr || *x == nullptr || !LongSizes::are_in(*x)) continue;
    import_.has_long_sizes = true;
    if (import_.names_long_sizes) result = long_sizes.named(builder, *x);
  }
  for (std::size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.outputs[index].empty()) continue;
    require(index < results.size() && !is_null(results[index]), "output {} is not supported",
            index);
    define(node.outputs[index], results[index]);
  }
}

void Scope::count_inlined(std::size_t nodes) const {
  if (depth_ > 0 || is_fork_) import_.inlined_nodes += nodes;
  require(import_.inlined_nodes <= kMaxInlinedNodes,
          "the model's functions and nested graphs come to more than {} nodes", kMaxInlinedNodes);
}

Items Scope::import_node(Builder& builder, const NodeDef& node, const Items& inputs) const {
  if (const FunctionDef* function = import_.model.function_of(node)) {
    return import_call(builder, {*function, node, *this, builder.source()}, inputs);
  }
  const std::int64_t opset = opset_of(node);
  Items operands = inputs;
  std::optional<NodeDef> modern;
  if (node.domain.empty() && opset < kFirstModernOpset) {
    modernize(builder, opset, modern.emplace(node), operands);
  }
  Site site(modern ? *modern : node, opset, std::move(operands), builder, *this);
  const Values results = import_operator(builder, site, modern ? *modern : node, *this);
  site.expect_all_read();
  return results.empty() ? site.given() : Items(results.begin(), results.end());
}

Items Scope::import_call(Builder& builder, const Call& call, Items arguments) const {
  const FunctionDef& function = call.function;
  for (const Call* outer = call_; outer != nullptr; outer = outer->caller.call_) {
    require(&outer->function != &function, "the function {} calls itself",
            in_quotes(full_name(call.node)));
  }
  for (const auto& [name, attribute] : call.node.attributes) {
    require(function.attributes.contains(name), "the function has no attribute {}",
            in_quotes(name));
  }
  const std::size_t count = function.body.inputs.size();
  require(arguments.size() <= count, "the function takes {}, but is given {}",
          counted(count, "input"), arguments.size());
  arguments.resize(count);
  return Scope(import_, &call, nullptr, depth_ + 1)
      .import(builder.graph(), function.body, arguments, "");
}

Scope::Resolved Scope::resolve(const NodeDef& node, const std::string& name) const {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return {};
  const auto* reference = std::get_if<Reference>(&found->second);
  if (reference == nullptr) return {&found->second, this};

  if (call_ == nullptr)
    fail("the attribute {} is a reference outside any function", in_quotes(name));
  const Resolved passed = call_->caller.resolve(call_->node, reference->name);
  const auto fallback = call_->function.defaults.find(reference->name);
  if (passed.attribute != nullptr || fallback == call_->function.defaults.end()) return passed;
  return {&fallback->second, this};
}

Item Scope::lookup(const std::string& name) const {
  if (name.empty()) return Nothing();
  for (const Scope* scope = this; scope != nullptr; scope = scope->around_) {
    if (const auto found = scope->items_.find(name); found != scope->items_.end()) {
      return found->second;
    }
  }
  fail("nothing defines the value {}", in_quotes(name));
}

void Scope::define(const std::string& name, const Item& item) {
  require(items_.emplace(name, item).second, "the value {} is defined twice", in_quotes(name));
}

std::int64_t Scope::opset_of(const NodeDef& node) const {
  const bool has_own = call_ != nullptr && call_->function.opsets.contains(node.domain);
  const Opsets& opsets = has_own ? call_->function.opsets : import_.model.opsets;
  // Those who add a vendor's nodes to a model often leave out their domain, which has one version.
  const bool is_vendors = !node.domain.empty() && !node.domain.starts_with("ai.onnx");
  if (is_vendors && !opsets.contains(node.domain)) return 1;
  require(opsets.contains(node.domain), "the model names no opset for it");
  return opsets.at(node.domain);
}

Source Scope::source_of(const NodeDef& node) const {
  Source source = node.source;
  if (call_ == nullptr) return source;
  source.name = fmt::format("{}/{}", call_->source.name, source.name);
  // All calls share the body, so the caller knows better which module this one is.
  if (!call_->source.module.empty()) source.module = call_->source.module;
  if (source.location.empty()) source.location = call_->source.location;
  return source;
}

}  // namespace offramp::onnx
