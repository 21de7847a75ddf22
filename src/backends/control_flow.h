#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace offramp {

/// One run of an If, a Loop or a While, driven from the host. A back end supplies what touches the
/// tensors' memory.
class ControlFlow {
 public:
  ControlFlow(const Node& node, const Bindings& sizes) : node_(node), sizes_(sizes) {}
  virtual ~ControlFlow() = default;

  void run(std::span<const Tensor> inputs);

 private:
  /// Binds one of the node's own sizes, in the `sizes` that this was made with.
  virtual void define(const NewSize& size, std::int64_t value) = 0;

  virtual bool is_true(const Tensor& condition) = 0;

  /// An int64 of rank 0, for the next run of the body.
  virtual Tensor iteration_number(std::int64_t number) = 0;

  /// The results must last until the run after this one has ended.
  virtual std::vector<Tensor> run_body(std::size_t body, std::span<const Tensor> arguments,
                                       Bindings sizes) = 0;

  virtual void add_row(std::size_t result, const Tensor& row) = 0;

  /// These write a result of the node, whose sizes are bound by then.
  virtual void write(std::size_t result, const Tensor& value) = 0;
  virtual void write_rows(std::size_t result) = 0;

  template <class Op>
  void run_loop(const Op& op, std::span<const Tensor> inputs);

  void define_sizes(const std::vector<Dims>& shapes, const std::vector<NewSize>& own);
  void finish(std::span<const Tensor> values, const std::vector<Dims>& stacks,
              const std::vector<NewSize>& own);

  const Node& node_;
  const Bindings& sizes_;
};

}  // namespace offramp
