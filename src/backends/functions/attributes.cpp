#include "backends/functions/attributes.h"

#include "ir/text/fields.h"

namespace offramp::functions {
namespace {

void append(ops::Opaque& op, const std::string& name, const std::string& text) {
  op.arguments += fmt::format("{}{} {}", op.arguments.empty() ? "" : " ", in_quotes(name), text);
}

template <class T>
Attribute read(Scanner& text) {
  T value{};
  parse_field(text, value);
  return value;
}

/// `sizes` is null while compiling.
Attributes decode(const ops::Opaque& op, const Bindings* sizes) {
  std::span<const Size> rest = op.operand_sizes;
  const auto integers = [&](std::size_t count, bool is_list) -> Attribute {
    require(count <= rest.size(), "its arguments refer to more sizes than it has");
    const std::span<const Size> taken = std::exchange(rest, rest.subspan(count)).first(count);
    if (sizes == nullptr && !is_static(taken)) {
      return is_list ? field_text(Shape(taken.begin(), taken.end())) : to_text(taken[0]);
    }
    Dims values;
    for (const Size& size : taken)
      values.push_back(sizes ? size.evaluate(*sizes) : size.constant());
    return is_list ? Attribute(values) : Attribute(values[0]);
  };

  Attributes attributes;
  for (Scanner text(op.arguments); text.peek() != 0;) {
    Attribute& value = attributes[text.string()];
    const std::string kind = text.word();
    if (kind == "integer") {
      value = integers(1, false);
    } else if (kind == "integers") {
      value = integers(text.unsigned_integer(), true);
    } else if (kind == "flag") {
      value = read<bool>(text);
    } else if (kind == "real") {
      value = read<double>(text);
    } else if (kind == "reals") {
      value = read<std::vector<double>>(text);
    } else if (kind == "text") {
      value = read<std::string>(text);
    } else {
      require(kind == "none", "an argument is of the unknown kind {}", kind);
    }
  }
  return attributes;
}

}  // namespace

void add_attribute(ops::Opaque& op, const std::string& name, const Attribute& value) {
  if (const auto* flag = std::get_if<bool>(&value)) {
    append(op, name, "flag " + field_text(*flag));
  } else if (const auto* real = std::get_if<double>(&value)) {
    append(op, name, "real " + field_text(*real));
  } else if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
    append(op, name, "reals " + field_text(*reals));
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    append(op, name, "text " + field_text(*text));
  } else {
    invariant(std::holds_alternative<std::monostate>(value), "integers are added as sizes");
    append(op, name, "none");
  }
}

void add_integer(ops::Opaque& op, const std::string& name, const Size& value) {
  append(op, name, "integer");
  op.operand_sizes.push_back(value);
}

void add_integers(ops::Opaque& op, const std::string& name, const Shape& values) {
  append(op, name, fmt::format("integers {}", values.size()));
  op.operand_sizes.insert(op.operand_sizes.end(), values.begin(), values.end());
}

Attributes attributes_of(const ops::Opaque& op, const Bindings& sizes) {
  return decode(op, &sizes);
}

Attributes attributes_of(const ops::Opaque& op) { return decode(op, nullptr); }

}  // namespace offramp::functions
