#pragma once

#include <memory>
#include <optional>

#include "generation/engine.h"

namespace offramp::generation {

/// What a Generator holds: a model, and an engine for it in each process that uses it.
class Service {
 public:
  Service(std::shared_ptr<const Model> model, std::optional<std::int64_t> cache_tokens);

  static Service& of(const Generator& generator) { return *generator.service_; }

  const Model& model() const { return *model_; }
  std::shared_ptr<Engine> engine();

  /// For a process that is about to end while other threads may still be generating.
  void stop();

 private:
  const std::shared_ptr<const Model> model_;
  const std::optional<std::int64_t> cache_tokens_;
  ForkSafeMutex mutex_;
  std::shared_ptr<Engine> engine_;
};

/// The kernels of one step in which each of `sequences` reads `tokens` at the end of `length`.
std::vector<LayerTime> profile_step(const Model& model, std::int64_t sequences, std::int64_t tokens,
                                    std::int64_t length);

}  // namespace offramp::generation
