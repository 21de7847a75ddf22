#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/cuda/codegen/index.h"
#include "ir/symbols.h"

namespace offramp::cuda {

/// The statements of a kernel as they are written. What is defined twice is computed once.
///
/// A guard is the name of a bool, or empty if it always holds.
class Code {
 public:
  explicit Code(const Symbols& symbols) : symbols_(symbols), scopes_(1) {}

  const Symbols& symbols() const { return symbols_; }

  /// Names a number that comes from the elements of tensors.
  std::string number(std::string_view type, const std::string& expression);

  /// Names an index, a guard, or bits straight from memory.
  std::string place(std::string_view type, const std::string& expression);

  /// A name that nothing else has, for the caller to declare.
  std::string fresh() { return "v" + std::to_string(names_++); }

  void line(const std::string& statement);
  void open(const std::string& header);
  void close();

  /// Opens a loop over `first`, `first + step` and so on, up to `end`.
  Index open_loop(const Size& end, const std::string& first = "0", std::int64_t step = 1);

  /// Notes on what is already computed, which end with the scope that they were made in.
  const std::string* recall(const std::string& key) const;
  const std::string& remember(const std::string& key, const std::string& name);

  std::string text(const Size& size);
  std::string text(const Index& index);

  /// As int64, for a size that is not bounded by a tensor's.
  std::string wide_text(const Size& size);

  Index variable(const std::string& expression, const Size& extent);
  Position unflatten(Index flat, const Shape& shape);

  /// `guard`, and that `index` lies from 0 up to `extent`.
  std::string within(const Index& index, const Size& extent, const std::string& guard = "");

  /// From now on, places that need no number go before all else, so that loads start early.
  void hoist_places() { hoists_ = true; }
  const std::string& hoisted() const { return hoisted_; }
  const std::string& body() const { return body_; }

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
  std::string text(const Size::Factor& factor);

  const Symbols& symbols_;
  std::vector<std::unordered_map<std::string, std::string>> scopes_;
  Shape parameters_;
  std::string hoisted_;
  std::string body_;
  std::size_t names_ = 0;
  bool hoists_ = false;
};

}  // namespace offramp::cuda
