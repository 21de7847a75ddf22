#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "ir/tables.h"
#include "passes/in_place/access.h"

namespace offramp::passes {

/// Finds the values of a graph that are views of a state, as it is or after some writes. A write is
/// a scatter into a view, a concatenation that puts new parts among those of a view, or a select
/// that replaces one slice of a view.
///
/// Its states are the graph's own, and then the inputs that one of the caller's outputs may update.
class Versions {
 public:
  struct Write {
    const Value* updates = nullptr;
    Access access;  ///< Of the new part, to which the updates stretch. Of its data for a scatter.
  };

  struct Version {
    std::size_t state = 0;
    const Version* parent = nullptr;
    std::size_t depth = 0;
    const Node* node = nullptr;  ///< It makes the writes.
    std::vector<Write> writes = {};
  };

  struct View {
    const Version* version = nullptr;
    Strided place;
    std::size_t holds_writes_after = 0;  ///< The depth since which nothing outside it was written.
  };

  explicit Versions(const Graph& graph);

  std::size_t count_states() const { return ports_.size(); }
  const Value* input_of(std::size_t state, const Graph& in) const {
    return in.inputs()[ports_[state].input];
  }

  /// The position of its next value among the outputs, if it has a history.
  std::size_t output_of(std::size_t state) const { return ports_[state].output.value(); }

  const std::optional<View>& view_of(const Value* value) const { return views_[value]; }

  /// The versions that lead to a state's next value, from the first write on. Empty if that value
  /// is not the state with some writes.
  std::vector<const Version*> history_of(std::size_t state) const;

 private:
  struct Ports {
    std::size_t input = 0;
    std::optional<std::size_t> output = std::nullopt;
  };

  struct Joining {
    View whole;  // Before the writes.
    std::vector<Write> writes = {};
    double elements = 0;  // Of those, at most.
  };

  bool is_next_value(const Value* value, std::size_t state) const;
  std::optional<View> view_after(const Node& node);
  std::optional<View> view_after_select(const Node& node);
  std::optional<View> view_after_concat(const Node& node, std::int64_t axis);
  Joining joining(const Node& node, std::int64_t axis, std::size_t state,
                  const Strided& place) const;
  const Version* add(const Version* parent, const Node& node, std::vector<Write> writes);

  const Graph& graph_;
  std::vector<Ports> ports_;
  std::deque<Version> versions_;
  ValueTable<std::optional<View>> views_;
};

}  // namespace offramp::passes
