#pragma once

#include "backends/cuda/run/sized_variant.h"

namespace offramp::cuda {

/// Runs the body of a loop or a branch as a part of a step, on the step's stream and workspace.
class BodySite final : Site {
 public:
  /// It takes the parts of the workspace from `first_part` on. The body must not wait.
  BodySite(Site& outer, const Schedule& body, std::vector<void*> inputs, std::vector<void*> outputs,
           std::size_t first_part);

  void run();

 private:
  void* address(Operand operand) override;
  void* workspace(std::size_t bytes, std::size_t part) override;
  std::any& kept() override { return kept_->steps[step_]; }

  /// A graph needs the libraries' algorithms to live on.
  struct Kept {
    std::vector<std::optional<SizedVariant>> variants;  // For each task.
    std::vector<std::any> steps;
  };

  Site& outer_;
  const Schedule& schedule_;
  std::size_t first_part_;
  std::vector<void*> addresses_;  // As the body's table has them.
  Kept* kept_;
  std::size_t step_ = 0;
};

}  // namespace offramp::cuda
