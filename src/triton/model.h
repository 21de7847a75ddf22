#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "triton/calls.h"

namespace offramp::triton {

/// Null if there is none of that name. An input may be an optional one.
const OfframpPort* find_port(const OfframpProgram& program, OfframpRole role,
                             const std::string& name);

/// One version of a model in the repository, with its configuration.
class Model {
 public:
  explicit Model(TRITONBACKEND_Model* model);

  /// The instances on one GPU share a program, and so its weights.
  std::shared_ptr<const OfframpProgram> program(std::optional<int> gpu);

  /// Whether the first axis of a request counts its rows.
  bool has_batches() const { return has_batches_; }

 private:
  using Texts = std::map<std::string, std::string>;

  std::shared_ptr<const OfframpProgram> load(std::optional<int> gpu) const;
  void expect_suited(const OfframpProgram& program) const;

  std::string name_;
  std::string path_;
  Texts options_;
  Texts input_types_;
  Texts output_types_;
  bool has_batches_ = false;
  bool wants_merging_ = false;
  bool has_one_sequence_an_instance_ = false;

  std::mutex mutex_;  // Guards what follows.
  std::map<std::optional<int>, std::weak_ptr<const OfframpProgram>> programs_;
};

}  // namespace offramp::triton
