#include "bindings/convention.h"

#include "support/error.h"

namespace offramp::python {
namespace {

std::string repr_of(nb::handle value) { return nb::repr(value).c_str(); }

std::string listed(std::span<const nb::str> names) {
  nb::list list;
  for (const nb::str& name : names) list.append(name);
  return repr_of(list);
}

}  // namespace

/// Where a value is among the arguments. It becomes text only in an error.
struct Tree::Path {
  const Path* parent;
  nb::handle label;

  std::string text() const {
    if (parent == nullptr) return nb::str(label).c_str();
    return fmt::format("{}[{}]", parent->text(), repr_of(label));
  }
};

Tree Tree::port(nb::str name, bool is_number) {
  Tree leaf;
  leaf.name_ = std::move(name);
  leaf.is_number_ = is_number;
  return leaf;
}

Tree Tree::constant(nb::object value) {
  Tree leaf;
  leaf.constant_ = std::move(value);
  return leaf;
}

Tree Tree::container(std::string type, const nb::object& keys, std::vector<Tree> children,
                     nb::object build, nb::object open) {
  Tree tree;
  tree.type_ = std::move(type);
  if (!keys.is_none()) tree.keys_ = nb::list(keys);
  tree.children_ = std::move(children);
  tree.open_ = std::move(open);
  tree.build_ = std::move(build);
  return tree;
}

nb::tuple Tree::open(const Path& path, nb::handle value) const {
  if (keys_ && is_mapping(value)) {
    const auto is_there = [&](nb::handle key) {
      return PySequence_Contains(value.ptr(), key.ptr()) == 1;
    };
    nb::list children;
    for (const nb::handle key : *keys_) {
      if (is_there(key)) children.append(value[key]);
    }
    if (children.size() != keys_->size() || nb::len(value) != keys_->size()) {
      fail("{} has the keys {}, but must have {}", path.text(), repr_of(nb::list(value)),
           repr_of(*keys_));
    }
    return nb::tuple(children);
  }
  const bool is_sequence = !keys_ && (PyTuple_Check(value.ptr()) || PyList_Check(value.ptr()));
  const nb::object children = is_sequence ? nb::borrow(value) : open_(value);
  if (children.is_none()) {
    fail("{} is a {}, but must be a {}", path.text(), class_name(value), type_);
  }
  if (nb::len(children) != children_.size()) {
    fail("{} has {} items, but must have {}", path.text(), nb::len(children), children_.size());
  }
  return nb::tuple(children);
}

void Tree::flatten(nb::handle name, nb::handle value, nb::dict& inputs) const {
  flatten(Path{nullptr, name}, value, inputs);
}

void Tree::flatten(const Path& path, nb::handle value, nb::dict& inputs) const {
  if (name_) {
    inputs[name_] = value;
  } else if (constant_) {
    // As Python writes them, which tells 1 from 1.0 and True.
    if (value.is(constant_) || nb::repr(value).equal(nb::repr(constant_))) return;
    fail("{} is {}, but the export fixed it at {}", path.text(), repr_of(value),
         repr_of(constant_));
  } else {
    const nb::tuple values = open(path, value);
    for (std::size_t index = 0; index < children_.size(); ++index) {
      const nb::object label = keys_ ? nb::object((*keys_)[index]) : nb::int_(index);
      children_[index].flatten(Path{&path, label}, values[index], inputs);
    }
  }
}

nb::object Tree::build(const nb::dict& outputs) const {
  if (constant_) return constant_;
  if (name_) return is_number_ ? outputs[name_].attr("item")() : nb::object(outputs[name_]);
  nb::list values;
  for (const Tree& child : children_) values.append(child.build(outputs));
  if (!keys_ || build_.ptr() != reinterpret_cast<PyObject*>(&PyDict_Type)) return build_(values);
  nb::dict named;
  for (std::size_t index = 0; index < children_.size(); ++index) {
    named[(*keys_)[index]] = values[index];
  }
  return named;
}

nb::dict Convention::inputs_of(const nb::tuple& args, const nb::dict& kwargs) const {
  if (args.size() > names.size()) {
    fail("{} inputs are given by position, but the model's are {}", args.size(),
         listed(std::span(names).first(positional)));
  }
  if (args.size() > positional) {
    fail("the model was exported with {} as keywords: name them",
         listed(std::span(names).subspan(positional)));
  }
  nb::dict given;
  for (std::size_t index = 0; index < args.size(); ++index) given[names[index]] = args[index];
  for (const auto [name, value] : kwargs) {
    if (given.contains(name)) fail(R"(input "{}" is given twice)", nb::str(name).c_str());
    given[name] = value;
  }
  if (!arguments) return given;

  const auto is_given = [&](const nb::str& name) { return given.contains(name); };
  if (given.size() != names.size() || !std::ranges::all_of(names, is_given)) {
    fail("the arguments {} are given, but the model was exported with {}", repr_of(given.keys()),
         listed(names));
  }
  nb::dict inputs;
  for (std::size_t index = 0; index < names.size(); ++index) {
    arguments->at(index).flatten(names[index], given[names[index]], inputs);
  }
  return inputs;
}

nb::object Convention::result_of(const nb::dict& inputs, const nb::dict& outputs) const {
  for (const auto [input, output] : mutated) inputs[input][nb::ellipsis()] = outputs[output];
  return result.build(outputs);
}

void bind_conventions(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Tree>(module, "Tree")
      .def_static("port", Tree::port, "name"_a, "is_number"_a = false)
      .def_static("constant", Tree::constant, "value"_a.none())
      .def_static("container", Tree::container, "type"_a, "keys"_a.none(), "children"_a, "build"_a,
                  "open"_a = nb::none());
  nb::class_<Convention>(module, "Convention")
      .def(nb::init<std::vector<nb::str>, std::size_t, std::optional<std::vector<Tree>>, Tree,
                    nb::dict>(),
           "names"_a, "positional"_a, "arguments"_a.none(), "result"_a, "mutated"_a);
}

}  // namespace offramp::python
