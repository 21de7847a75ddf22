#pragma once

#include <map>
#include <set>
#include <string>

#include "ir/symbols.h"

namespace offramp::torch {

/// What the guards of an export may name, such as "L.x.size().0" for `L['x'].size()[0]`.
class GuardNames {
 public:
  void add_size(const std::string& name, const Size& size, std::int64_t example);

  /// A stride or the offset of an input. No call may change one that a guard names.
  void add_layout(const std::string& name, std::int64_t example, std::size_t input);

  /// Makes the guard a condition of each call, or fails. Gives the inputs whose layouts it names.
  std::set<std::size_t> enforce(Symbols& symbols, const std::string& guard) const;

 private:
  struct Entry {
    Size size;
    std::int64_t example = 0;
    std::optional<std::size_t> layout_of = std::nullopt;
  };

  const Entry* find(const std::string& name) const;
  bool confine(Symbols& symbols, const std::string& guard, const std::string& why) const;

  std::map<std::string, Entry> entries_;
};

}  // namespace offramp::torch
