#pragma once

#include <utility>

namespace offramp {

/// Gives a variable another value for as long as it lives.
template <class T>
class Replacing {
 public:
  Replacing(T& variable, T value)
      : variable_(variable), earlier_(std::exchange(variable, std::move(value))) {}
  Replacing(const Replacing&) = delete;
  Replacing& operator=(const Replacing&) = delete;
  ~Replacing() { variable_ = std::move(earlier_); }

 private:
  T& variable_;
  T earlier_;
};

}  // namespace offramp
