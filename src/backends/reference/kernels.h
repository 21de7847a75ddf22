#pragma once

#include <map>
#include <memory>

#include "backends/kernel_sequence.h"
#include "backends/reference/call.h"

namespace offramp::reference {

/// The kernel of each operator.
class Kernels {
 public:
  template <class T>
  void add(void (*run)(const T&, Call&)) {
    add_factory<T>([run](const T& op, const Node&) { return [run, &op](Call& c) { run(op, c); }; });
  }

  /// For a kernel that prepares something once: `factory(op, node)` returns it.
  template <class T, class Factory>
  void add_factory(Factory factory) {
    factories_[T::name] = [factory](const Node& node) { return factory(*node.op.as<T>(), node); };
  }

  bool has(const Op& op) const { return factories_.contains(op.name()); }

  Kernel make(const Node& node) const {
    require(has(node.op), "{}: no back end can run {} here", node.source, node.op.label());
    return [&node, run = factories_.at(node.op.name())(node)](Frame& frame) {
      Call call(node, frame);
      run(call);
      call.finish();
    };
  }

 private:
  std::map<std::string_view, std::function<std::function<void(Call&)>(const Node&)>> factories_;
};

std::unique_ptr<KernelSequence> compile_graph(const std::shared_ptr<const Graph>& graph);

void add_activation(Kernels& kernels);
void add_attention(Kernels& kernels);
void add_control(Kernels& kernels);
void add_elementwise(Kernels& kernels);
void add_experts(Kernels& kernels);
void add_factorization(Kernels& kernels);
void add_indexing(Kernels& kernels);
void add_linear(Kernels& kernels);
void add_movement(Kernels& kernels);
void add_normalization(Kernels& kernels);
void add_paged_attention(Kernels& kernels);
void add_random(Kernels& kernels);
void add_reduction(Kernels& kernels);
void add_sampling(Kernels& kernels);
void add_selection(Kernels& kernels);
void add_signal(Kernels& kernels);
void add_sizes(Kernels& kernels);
void add_sorting(Kernels& kernels);
void add_window(Kernels& kernels);

}  // namespace offramp::reference
