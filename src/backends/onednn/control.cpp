#include "ops/control.h"

#include "backends/onednn/copy.h"
#include "backends/onednn/operators.h"
#include "support/interrupt.h"

// A body is a plan of its own, whose scratch memory lies in that of the plan around it.

namespace offramp::onednn {
namespace {

class Body {
 public:
  /// Adds its scratch memory to `touched`.
  Body(const Graph& graph, Planner& planner, std::vector<View>& touched)
      : plan_(Planner::plan_for(graph, planner.sizes(), planner.constants(),
                                Planner::Edges::AsFloats)) {
    for (const std::int64_t bytes : plan_.slot_bytes()) {
      touched.push_back(slots_.emplace_back(planner.plan().allocate({bytes}, {0}, DType::UInt8)));
    }
  }

  void run(const Memory& memory, Plan::Addresses inputs, Plan::Addresses outputs) {
    addresses_.clear();
    for (const View& slot : slots_) addresses_.push_back(memory.bytes(slot));
    plan_.run(addresses_, inputs, outputs, nullptr);
  }

 private:
  Plan plan_;
  std::vector<View> slots_;
  std::vector<std::byte*> addresses_;
};

std::vector<std::byte*> addresses_of(std::span<const View> views, const Memory& memory) {
  std::vector<std::byte*> addresses;
  for (const View& view : views) addresses.push_back(memory.bytes(view));
  return addresses;
}

/// As a body takes them.
std::vector<View> operands_of(const Node& node, Planner& planner) {
  std::vector<View> views;
  for (const Value* x : node.inputs) {
    views.push_back(fits_floats(x->dtype()) ? arranged(planner.plan(), planner.view(x))
                                            : planner.stored(x));
  }
  return views;
}

std::vector<View> results_of(const Node& node, Planner& planner) {
  std::vector<View> views;
  for (const Value* y : node.outputs)
    planner.define(y, views.emplace_back(planner.plan().allocate(planner.shape(y))));
  return views;
}

std::vector<View> joined(std::vector<View> views, const std::vector<View>& more) {
  views.insert(views.end(), more.begin(), more.end());
  return views;
}

template <class Op>
Support check(const Op& op, const Node& node) {
  if (!op.sizes.empty() || node.outputs.empty())
    return declined("the shapes of its results are not known before it runs");
  for (const Value* y : node.outputs) {
    if (!fits_floats(y->dtype())) return check_float(y->dtype());
  }
  for (const auto& body : node.bodies) {
    if (!body->symbols().requirements().empty()) return declined("its body is not for all sizes");
    for (const Node& inner : body->nodes()) {
      if (Support support = operator_table().check(inner); !support) return support;
    }
  }
  return accepted();
}

void add(const ops::If& /*op*/, const Node& node, Planner& planner) {
  const std::vector<View> operands = operands_of(node, planner);
  const std::vector<View> results = results_of(node, planner);
  std::vector<View> touched = joined(operands, results);
  const auto if_true = std::make_shared<Body>(*node.bodies[0], planner, touched);
  const auto if_false = std::make_shared<Body>(*node.bodies[1], planner, touched);
  planner.plan().add(touched, [=](const Memory& memory) {
    Body& taken = *memory[operands[0]] != 0 ? *if_true : *if_false;
    taken.run(memory, addresses_of(std::span(operands).subspan(1), memory),
              addresses_of(results, memory));
  });
}

void add(const ops::Loop& op, const Node& node, Planner& planner) {
  const std::vector<View> operands = operands_of(node, planner);
  const std::vector<View> results = results_of(node, planner);
  const std::int64_t count = op.count.evaluate(planner.sizes());
  const auto states = static_cast<std::size_t>(op.states);
  if (count <= 0) {
    for (std::size_t state = 0; state < states; ++state)
      planner.define(node.output(state), operands[state]);
    return;
  }
  std::vector<View> spares;
  while (spares.size() < states)
    spares.push_back(planner.plan().allocate(results[spares.size()].shape));
  std::vector<View> touched = joined(joined(operands, results), spares);
  const auto body = std::make_shared<Body>(*node.bodies[0], planner, touched);
  planner.plan().add(touched, [=](const Memory& memory) {
    std::int64_t number = 0;
    std::vector<std::byte*> inputs = addresses_of(operands, memory);
    inputs.insert(inputs.begin(), reinterpret_cast<std::byte*>(&number));
    std::vector<std::byte*> outputs = addresses_of(results, memory);
    for (; number < count; ++number) {
      // The states change places at each turn, so as to end in the results.
      const std::vector<View>& next = (count - number) % 2 == 1 ? results : spares;
      for (std::size_t state = 0; state < states; ++state)
        outputs[state] = memory.bytes(next[state]);
      body->run(memory, inputs, outputs);
      std::copy_n(outputs.begin(), states, inputs.begin() + 1);
      for (std::size_t row = states; row < results.size(); ++row)
        outputs[row] += results[row].count() / count * sizeof(float);
      check_interrupt();
    }
  });
}

}  // namespace

void define_control(Operators& table) {
  table.define<ops::If>(check, add);
  table.define<ops::Loop>(check, add);
}

}  // namespace offramp::onednn
