#include "import/weight_ledger.h"

#include <utility>

#include "ops/control.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

// The name of a user's operator has a library, so this is none of theirs.
constexpr const char* kPlaceholder = "weight";

thread_local WeightLedger* current_ledger = nullptr;

}  // namespace

WeightLedger::WeightLedger(std::set<std::string> withheld)
    : outer_(std::exchange(current_ledger, this)), withheld_(std::move(withheld)) {}

WeightLedger::~WeightLedger() { current_ledger = outer_; }

WeightLedger* WeightLedger::current() { return current_ledger; }

const Value* WeightLedger::add(Graph& graph, const std::string& name, const Tensor& tensor) {
  // A nested graph may be imported more than once.
  const Tensor& known = table.values.try_emplace(name, tensor).first->second;
  require(type_of(known) == type_of(tensor) &&
              (known.data() == tensor.data() || bytes_of(known) == bytes_of(tensor)),
          "refit could not tell apart the two weights that are named {}", in_quotes(name));
  if (!withheld_.contains(name)) return graph.add_constant(Constant::weight(name, known));
  return graph.add_node({make_op(ops::Opaque{kPlaceholder, {type_of(tensor)}, name}), {}}).output();
}

const Value* import_weight(Graph& graph, const std::string& name, const Tensor& tensor) {
  if (current_ledger != nullptr) return current_ledger->add(graph, name, tensor);
  return graph.add_constant(Constant::weight(name, tensor));
}

const std::string* withheld_weight(const Node& node) {
  const auto* op = node.op.as<ops::Opaque>();
  return op != nullptr && op->function == kPlaceholder ? &op->arguments : nullptr;
}

}  // namespace offramp
