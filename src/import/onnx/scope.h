#pragma once

#include <set>
#include <unordered_map>

#include "import/onnx/site.h"
#include "support/arena.h"

namespace offramp::onnx {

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
  };

  /// Imports the model's own graph into `graph`, which has its inputs, and returns the outputs.
  static Items import_main(Import& import, Graph& graph);

  /// Imports a graph that was written in this scope. `path` goes before the names of its weights.
  Items import_nested(Graph& target, const GraphDef& graph, const Items& arguments,
                      const std::string& path) const;

  /// Follows a reference to a function's attribute. The attribute is null if there is none.
  Resolved resolve(const NodeDef& node, const std::string& name) const;

  Item lookup(const std::string& name) const;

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
  void count_inlined(std::size_t nodes) const;
  Items import_node(Builder& builder, const NodeDef& node, const Items& inputs) const;
  Items import_call(Builder& builder, const Call& call, Items arguments) const;
  std::int64_t opset_of(const NodeDef& node) const;
  Source source_of(const NodeDef& node) const;
  void define(const std::string& name, const Item& item);

  Import& import_;
  const Call* call_;     // Null outside functions.
  const Scope* around_;  // Null unless this is a nested graph.
  int depth_;
  Arena arena_;
  std::pmr::unordered_map<std::string, Item> items_{&arena_};
};

}  // namespace offramp::onnx
