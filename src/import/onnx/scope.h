#pragma once

#include <set>
#include <unordered_map>

#include "import/onnx/item_flow.h"
#include "import/onnx/site.h"
#include "support/arena.h"

namespace offramp::onnx {

class LongSizes;

/// Imports the nodes of one graph or of one call of a function, and knows what its names stand for.
class Scope {
 public:
  /// An attribute, and the scope it was written in, which a graph needs for its captures.
  struct Resolved {
    const Attribute* attribute = nullptr;
    const Scope* owner = nullptr;
  };

  /// What all the scopes of one import share.
  struct Import {
    const Model& model;
    bool names_long_sizes = false;
    bool has_long_sizes = false;
    std::size_t inlined_nodes = 0;
    std::set<const Value*> measured = {};  ///< Those whose shapes the model itself reads.
    Assumptions assumptions = {};
    const Graph* main = nullptr;

    /// The sizes of inputs for which a call with 1 is left to another graph.
    std::set<std::string> never_one = {};

    /// The outputs whose rank depends on a branch. Each is imported as a sequence of one tensor.
    std::set<std::size_t> outputs_of_any_rank = {};
  };

  /// Imports the model's own graph into `graph`, and returns the outputs.
  static Items import_main(Import& import, Graph& graph, const Items& inputs);

  /// Imports a graph that was written in this scope. `path` goes before the names of its weights.
  Items import_nested(Graph& target, const GraphDef& graph, const Items& arguments,
                      const std::string& path) const;

  /// Follows a reference to a function's attribute. The attribute is null if there is none.
  Resolved resolve(const NodeDef& node, const std::string& name) const;

  Item lookup(const std::string& name) const;

  Assumptions& assumptions() const { return import_.assumptions; }

  /// Null within a function or a nested graph.
  const Model* model_if_outermost() const { return depth_ == 0 ? &import_.model : nullptr; }

 private:
  /// One call of a function.
  struct Call {
    const FunctionDef& function;
    const NodeDef& node;
    const Scope& caller;
    Source source;
  };

  Scope(Import& import, const Call* call, const Scope* around, int depth);

  Items import(Graph& target, const GraphDef& graph, const Items& arguments,
               const std::string& path);
  Items import_from(Graph& target, const GraphDef& graph, std::size_t first);
  void import_and_define(Builder& builder, const NodeDef& node, LongSizes& long_sizes);
  void count_inlined(std::size_t nodes) const;
  Items import_node(Builder& builder, const NodeDef& node, const Items& inputs) const;
  Items import_call(Builder& builder, const Call& call, Items arguments) const;
  std::int64_t opset_of(const NodeDef& node) const;

  // These are in forks.cpp.
  const Value* condition_here(Builder& builder, const NodeDef& node,
                              const RanksDiffer& clash) const;
  Items fork(Builder& builder, const GraphDef& graph, std::size_t first,
             const Value* condition) const;

  Source source_of(const NodeDef& node) const;
  void define(const std::string& name, const Item& item);

  Import& import_;
  const Call* call_;     // Null outside functions.
  const Scope* around_;  // Null unless this is a nested graph.
  int depth_;
  bool is_fork_ = false;  // It holds the rest of the graph of the scope around it.
  Arena arena_;
  std::pmr::unordered_map<std::string, Item> items_{&arena_};
};

}  // namespace offramp::onnx
