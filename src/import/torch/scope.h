#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "import/torch/aliases.h"
#include "import/torch/assertions.h"
#include "import/torch/size_table.h"
#include "import/torch/torch.h"
#include "import/torch/variants.h"

namespace offramp::torch {

/// What a name in a graph stands for: nothing that can be used, a tensor or a number.
using Item = std::variant<std::monostate, Alias, Scalar>;
using Items = std::vector<Item>;

/// A number becomes a tensor of rank 0, in its Python type.
const Value* to_value(Builder& b, Item& item);

/// An integer that only running can tell, which the archive's sizes know as `expression`.
Scalar bind_integer(Builder& b, SizeTable& sizes, const Value* value,
                    const std::string& expression);

/// What a graph inherits from the one around it.
struct Surroundings {
  const Hook& hook;
  SizeTable& sizes;
  Assertions& assertions;
  bool autocasts = false;
};

/// Imports the nodes of one graph.
class Scope {
 public:
  Scope(Builder& builder, const GraphDef& graph, Surroundings around);

  /// Returns the graph's outputs. One that is neither a tensor nor a number is left empty.
  Items run(const Items& arguments);

  Builder& builder() { return builder_; }
  const Surroundings& surroundings() const { return around_; }

  Argument resolve(const ArgumentDef& argument);

  /// The tensors and numbers in an argument, with their storages.
  Items items_of(const ArgumentDef& argument);

 private:
  Item& lookup(const std::string& name);
  bool only_checks_layout(const NodeDef& node);
  void import_node(const NodeDef& node);
  void note_assertion(const NodeDef& node);
  Items import_call(const NodeDef& node, const Variant& variant,
                    const Importers::Importer& importer);
  Items import_strided(const NodeDef& node, const Variant& variant,
                       const Importers::Importer& importer);
  Values call(Builder& b, const NodeDef& node, const Variant& variant,
              const Importers::Importer& importer, std::vector<NamedArgument> arguments);
  std::vector<NamedArgument> arguments_of(const NodeDef& node, const Variant& variant);
  Alias& alias_of(const ArgumentDef& argument);
  Item store(const ArgumentDef& target, const Value* value, bool may_resize);
  std::vector<Recorded> recorded_results(const NodeDef& node);
  void define_results(const NodeDef& node, Items results);
  void define(const std::string& name, Item item);

  Builder builder_;
  const GraphDef& graph_;
  Surroundings around_;
  std::map<std::string, Item> items_;
};

/// The function that imports an operator that takes graphs, or null if `name` is none of them.
using HigherOrderImporter = Items (*)(Scope&, const NodeDef&);
HigherOrderImporter find_higher_order(const std::string& name);

/// Fails unless each node has an importer, naming every operator that lacks one.
void expect_known_operators(const GraphDef& graph, const Hook& hook);

}  // namespace offramp::torch
