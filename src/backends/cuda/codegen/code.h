#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/cuda/codegen/index.h"
#include "ir/symbols.h"

namespace offramp::cuda {

inline Expr thread_in_block() { return Expr::outer(CType::UInt32, "threadIdx.x"); }
inline Expr block_in_grid() { return Expr::outer(CType::UInt32, "blockIdx.x"); }

/// The statements of a kernel as they are written. What is defined twice is computed once.
class Code {
 public:
  explicit Code(const Symbols& symbols) : symbols_(symbols), scopes_(1) {}

  const Symbols& symbols() const { return symbols_; }

  /// Names a number that comes from the elements of tensors.
  Expr number(const Expr& value);

  /// Names an index, a guard, or bits straight from memory.
  Expr place(const Expr& value);

  /// What `compute` gave for that key in a scope that is still open, or else what it gives now.
  Expr once(const Expr& key, const std::function<Expr()>& compute);

  /// Declares a variable to assign to, or an array of them.
  Expr accumulator(const Expr& start);
  Expr accumulators(const Expr& start, std::int64_t count);

  void assign(const Expr& target, const Expr& value, const Expr& guard = true);
  void perform(const Expr& action, const Expr& guard = true);
  void line(const std::string& statement, const Expr& guard = true);

  /// Names a function that sees all names so far. `write` adds its statements.
  Expr function(const Exprs& parameters, const std::function<void()>& write);

  void open_if(const Expr& condition);

  /// Opens a loop over `first`, `first + step` and so on, up to `end`.
  Index open_loop(const Size& end, const Expr& first = 0, std::int64_t step = 1);
  void close();

  Expr expr(const Size& size);
  Expr expr(const Index& index);

  /// In 64 bits, for a size that is not bounded by a tensor's.
  Expr wide_expr(const Size& size);

  Index variable(const Expr& value, const Size& extent);
  Position unflatten(Index flat, const Shape& shape);

  /// `guard`, and that `index` lies from 0 up to `extent`.
  Expr within(const Index& index, const Size& extent, const Expr& guard = true);

  /// From now on, places that use no locals go before all else, so that loads start early.
  void hoist_places() { hoists_ = true; }
  const std::string& hoisted() const { return hoisted_; }
  const std::string& body() const { return body_; }

  /// Gives all that has been written, and starts afresh but for the parameters.
  std::string take();

  /// The symbols, quotients and extremes that the host works out for it: `s0`, `s1` and so on.
  const Shape& parameters() const { return parameters_; }

 private:
  struct Division {
    Index quotient;
    Index remainder;
  };

  bool stays_below(const Index& index, const Size& bound) const;
  bool never_negative(const Index& index) const;
  std::optional<Division> split(const Index& index, const Size& divisor) const;
  Division divide(const Index& index, const Size& divisor);
  Division divide_when_run(const Index& index, const Size& divisor);
  Expr parameter(const Size::Factor& factor);
  Expr fresh(CType type);
  void open(const std::string& header);

  const Symbols& symbols_;
  std::vector<std::unordered_map<Expr, Expr, Expr::Hash>> scopes_;
  Shape parameters_;
  std::string hoisted_;
  std::string body_;
  std::size_t names_ = 0;
  std::size_t functions_ = 0;
  bool hoists_ = false;
};

}  // namespace offramp::cuda
