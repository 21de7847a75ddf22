#pragma once

#include <array>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "batching/rows.h"
#include "compiler/compiled_model.h"
#include "offramp/c.h"

namespace offramp::c {

/// A compiled model, and the descriptions of it into which C's structs point.
class DescribedModel {
 public:
  explicit DescribedModel(std::shared_ptr<CompiledModel> model);

  CompiledModel& model() const { return *model_; }
  const Signature& signature() const { return signature_; }
  const std::vector<OfframpPort>& ports(OfframpRole role) const;
  const Port& output(std::size_t index) const { return ports_[OFFRAMP_OUTPUT].owned[index]; }

  /// These are found when they are first asked for.
  const OfframpTraits& traits();
  const batching::Rows& rows();

 private:
  struct Ports {
    explicit Ports(std::vector<Port> ports);

    std::vector<Port> owned;
    std::deque<std::vector<const char*>> sizes;
    std::vector<OfframpPort> views;
  };

  std::shared_ptr<CompiledModel> model_;
  Signature signature_;
  std::array<Ports, 4> ports_;  // By role.

  std::mutex mutex_;  // Guards what follows, which is set once.
  std::optional<batching::Rows> rows_;
  std::optional<OfframpTraits> traits_;
};

}  // namespace offramp::c

struct OfframpProgram {
  std::shared_ptr<offramp::c::DescribedModel> shared;  ///< With its contexts.
};
