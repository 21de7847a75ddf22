#pragma once

#include "bindings/bindings.h"

namespace offramp::python {

/// How the arguments or the results of a PyTorch model nest. `_calling.py` makes these.
class Tree {
 public:
  /// A leaf that is the input or output `name`. A result that `is_number` is a Python number.
  static Tree port(nb::str name, bool is_number);

  /// A leaf that the export fixed.
  static Tree constant(nb::object value);

  /// A container of `type`, whose `keys` may be None. `build` is `dict`, or else takes a list of
  /// children. For an argument, `open` gives those of a value of the model's own class, or None.
  static Tree container(std::string type, const nb::object& keys, std::vector<Tree> children,
                        nb::object build, nb::object open);

  /// Adds the ports in the argument `name` to `inputs`. Fails if it nests otherwise.
  void flatten(nb::handle name, nb::handle value, nb::dict& inputs) const;

  nb::object build(const nb::dict& outputs) const;

 private:
  struct Path;

  void flatten(const Path& path, nb::handle value, nb::dict& inputs) const;
  nb::tuple open(const Path& path, nb::handle value) const;

  nb::object name_;
  bool is_number_ = false;
  nb::object constant_;

  std::string type_;
  std::optional<nb::list> keys_;
  std::vector<Tree> children_;
  nb::object open_;
  nb::object build_;
};

/// How a program is called as its source model is.
struct Convention {
  std::vector<nb::str> names;  ///< Of the arguments, first those that may be given by position.
  std::size_t positional = 0;
  std::optional<std::vector<Tree>> arguments;  ///< Without these, each argument is an input.
  Tree result;
  nb::dict mutated;  ///< For each input that the model writes, the output that is its new value.

  nb::dict inputs_of(const nb::tuple& args, const nb::dict& kwargs) const;

  /// Also writes the inputs that the model changes in place.
  nb::object result_of(const nb::dict& inputs, const nb::dict& outputs) const;
};

}  // namespace offramp::python
