#pragma once

#include "backends/cuda/run/schedule.h"

namespace offramp::cuda {

/// Puts the memory that can differ between a schedule's runs in one row: its inputs, its outputs,
/// and its slots of scratch memory.
class AddressTable {
 public:
  explicit AddressTable(const Schedule& schedule);

  /// Of any place but a constant's.
  std::size_t position(const Place& place) const;

  /// Whether an input or an output is there.
  bool is_callers(std::size_t position) const { return position < steps_.size(); }

  /// The steps that touch that input or output.
  const std::vector<std::size_t>& steps_at(std::size_t position) const { return steps_[position]; }

  std::vector<std::size_t> slot_bytes(const Bindings& sizes) const;

 private:
  /// Scratch tensors of one size.
  struct Tenants {
    DType dtype;
    Size elements;
    std::set<std::size_t> slots = {};
  };

  std::size_t inputs_;
  std::size_t slots_;
  std::vector<std::vector<std::size_t>> steps_;
  std::map<std::string, Tenants> tenants_;
};

}  // namespace offramp::cuda
