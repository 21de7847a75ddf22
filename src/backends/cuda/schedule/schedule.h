#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <unordered_map>

#include "backends/backend.h"
#include "backends/cuda/codegen/emitter.h"

namespace offramp::cuda {

/// Machine code, by its kernel's key.
using Binaries = std::map<std::string, Bytes>;

/// A step, with the code of the ways that have been needed so far.
class Task {
 public:
  explicit Task(Step step);

  const Step& step() const { return step_; }

  /// Equal for steps that do the same work on other tensors.
  const std::string& signature() const { return signature_; }

  /// The model's nodes that it computes, and the same as one name.
  const std::vector<std::string>& node_names() const { return node_names_; }
  const std::string& trace_name() const { return trace_name_; }

  /// Its operators, such as "product, add, gelu".
  std::string label() const;

  /// Its source is written when it is first asked for.
  const Method& method(std::size_t way) const;
  bool is_made(std::size_t way) const;

  /// The ways that apply, the likeliest first, with their estimates.
  std::vector<std::pair<double, std::size_t>> ranking(const Bindings& sizes) const;

  /// Notes which way won a timing. Only before any run.
  void prefer(const Bindings& sizes, std::size_t way) { winners_.emplace_back(sizes, way); }

  /// Gives it code that was saved. Unless it `may_compile`, only ways that have theirs are chosen.
  void restore(std::shared_ptr<const Binaries> saved, bool may_compile);

  /// The winner at the sizes most like these, or else the likeliest way that works.
  std::size_t choose(const Bindings& sizes) const;

 private:
  bool has_code(const Method& method) const;

  Step step_;
  std::shared_ptr<const Binaries> saved_ = std::make_shared<Binaries>();
  bool may_compile_ = true;
  std::string forced_;  // The name of the only way to use, wherever it applies.
  std::string signature_;
  std::vector<std::string> node_names_;
  std::string trace_name_;
  std::vector<std::pair<Bindings, std::size_t>> winners_;
  mutable std::mutex mutex_;
  mutable std::map<std::size_t, Method> methods_;
};

/// Where a value that owns memory lies.
struct Place {
  enum class Kind { Input, Output, Constant, Scratch };

  Kind kind = Kind::Scratch;
  std::size_t index = 0;  ///< Of the input, the output or the slot.
};

/// A region as steps in a row, and the memory between them. Making one needs no GPU.
class Schedule {
 public:
  /// `backend` compiles nested graphs.
  Schedule(const Graph& region, const Target& target, const Backend& backend);
  Schedule(const Schedule&) = delete;
  Schedule& operator=(const Schedule&) = delete;

  const Graph& graph() const { return graph_; }

  std::deque<Task> setup;  ///< These make constants from constants, once.
  std::deque<Task> tasks;
  std::unordered_map<const Value*, Place> places;
  std::size_t slots = 0;
  bool waits = false;

 private:
  Step step_of(const Group& group, const Backend& backend) const;
  void plan_memory();

  Graph graph_;
  Fusion fusion_;
  Workshop workshop_;
};

}  // namespace offramp::cuda
