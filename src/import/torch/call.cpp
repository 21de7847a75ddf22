#include "import/torch/call.h"

#include <algorithm>

namespace offramp::torch {
namespace {

template <class T>
const T& as(const Argument& argument, const std::string& name, std::string_view what) {
  const T* value = std::get_if<T>(&argument.value);
  if (value == nullptr) fail("the argument {} must be {}", in_quotes(name), what);
  return *value;
}

const Scalar& to_scalar(const Argument& argument, const std::string& name) {
  return as<Scalar>(argument, name, "a number");
}

template <class T>
T known(const std::optional<T>& value, const std::string& name, std::string_view what) {
  if (!value) {
    fail("the argument {} must be {} that is known while compiling", in_quotes(name), what);
  }
  return *value;
}

std::int64_t to_integer(const Argument& argument, const std::string& name) {
  return known(to_scalar(argument, name).known_integer(), name, "an integer");
}

double to_real(const Argument& argument, const std::string& name) {
  return known(to_scalar(argument, name).known_real(), name, "a number");
}

const Value* to_tensor(Builder& b, const Argument& argument, const std::string& name) {
  const auto* number = std::get_if<Scalar>(&argument.value);
  if (number == nullptr) return as<const Value*>(argument, name, "a tensor");
  return number->tensor(b, is_float(number->dtype()) ? DType::Float32 : number->dtype());
}

bool is_none(const Argument& argument) {
  return std::holds_alternative<Argument::None>(argument.value);
}

}  // namespace

Call::Call(std::string name, std::string overload, std::vector<NamedArgument> arguments,
           std::vector<Recorded> results, Builder& builder)
    : name_(std::move(name)),
      overload_(std::move(overload)),
      arguments_(std::move(arguments)),
      results_(std::move(results)),
      builder_(builder) {}

const Argument* Call::find(const std::string& name) const {
  const auto found = std::ranges::find(arguments_, name, &NamedArgument::name);
  return found == arguments_.end() || is_none(found->argument) ? nullptr : &found->argument;
}

const Argument* Call::read(const std::string& name) {
  read_.insert(name);
  return find(name);
}

const Argument& Call::get(const std::string& name) {
  const Argument* argument = read(name);
  if (argument == nullptr) fail("the argument {} is missing", in_quotes(name));
  return *argument;
}

Argument::List Call::list(const std::string& name) {
  const Argument& argument = get(name);
  const auto* items = std::get_if<Argument::List>(&argument.value);
  return items != nullptr ? *items : Argument::List{argument};
}

bool Call::has(const std::string& name) const { return find(name) != nullptr; }

bool Call::is_tensor(const std::string& name) const {
  return has(name) && std::holds_alternative<const Value*>(find(name)->value);
}

bool Call::is_list(const std::string& name) const {
  return has(name) && std::holds_alternative<Argument::List>(find(name)->value);
}

const Value* Call::tensor(const std::string& name) { return to_tensor(builder_, get(name), name); }

const Value* Call::optional_tensor(const std::string& name) {
  return has(name) ? tensor(name) : nullptr;
}

Values Call::tensors(const std::string& name) {
  Values values;
  for (const Argument& item : list(name)) values.push_back(to_tensor(builder_, item, name));
  return values;
}

Values Call::optional_tensors(const std::string& name) {
  Values values;
  for (const Argument& item : list(name)) {
    values.push_back(is_none(item) ? nullptr : to_tensor(builder_, item, name));
  }
  return values;
}

TensorOrScalar Call::operand(const std::string& name) {
  if (is_tensor(name)) return tensor(name);
  return scalar(name);
}

Scalar Call::scalar(const std::string& name) { return to_scalar(get(name), name); }

Scalar Call::scalar(const std::string& name, const Scalar& fallback) {
  return has(name) ? scalar(name) : fallback;
}

Size Call::size(const std::string& name) { return scalar(name).size(builder_); }

Size Call::size(const std::string& name, const Size& fallback) {
  return has(name) ? size(name) : fallback;
}

Shape Call::sizes(const std::string& name) {
  Shape values;
  for (const Argument& item : list(name)) values.push_back(to_scalar(item, name).size(builder_));
  return values;
}

std::int64_t Call::integer(const std::string& name) { return to_integer(get(name), name); }

std::int64_t Call::integer(const std::string& name, std::int64_t fallback) {
  return has(name) ? integer(name) : fallback;
}

Dims Call::integers(const std::string& name) {
  Dims values;
  for (const Argument& item : list(name)) values.push_back(to_integer(item, name));
  return values;
}

Dims Call::integers(const std::string& name, const Dims& fallback) {
  return has(name) ? integers(name) : fallback;
}

double Call::real(const std::string& name) { return to_real(get(name), name); }

double Call::real(const std::string& name, double fallback) {
  return has(name) ? real(name) : fallback;
}

std::vector<double> Call::reals(const std::string& name) {
  std::vector<double> values;
  for (const Argument& item : list(name)) values.push_back(to_real(item, name));
  return values;
}

bool Call::flag(const std::string& name, bool fallback) {
  return has(name) ? integer(name) != 0 : fallback;
}

std::string Call::text(const std::string& name) {
  return as<std::string>(get(name), name, "a string");
}

std::string Call::text(const std::string& name, const std::string& fallback) {
  return has(name) ? text(name) : fallback;
}

DType Call::dtype(const std::string& name) { return as<DType>(get(name), name, "a dtype"); }

DType Call::dtype(const std::string& name, DType fallback) {
  return has(name) ? dtype(name) : fallback;
}

std::int64_t Call::axis(const std::string& name, std::int64_t rank) {
  return to_axis(integer(name), rank);
}

std::int64_t Call::axis(const std::string& name, std::int64_t rank, std::int64_t fallback) {
  return to_axis(integer(name, fallback), rank);
}

Axes Call::axes(const std::string& name, std::int64_t rank) {
  return to_axes(integers(name, {}), rank);
}

const Recorded& Call::result(std::size_t index) const {
  require(index < results_.size(), "the archive records only {} for it",
          counted(results_.size(), "result"));
  return results_[index];
}

Shape Call::result_shape(std::size_t index) const {
  Shape shape;
  for (const std::optional<Size>& extent : result(index).shape) {
    if (!extent) fail("the shape of its result must follow from the sizes of its operands");
    shape.push_back(*extent);
  }
  return shape;
}

const std::vector<NamedArgument>& Call::arguments() {
  for (const NamedArgument& argument : arguments_) read_.insert(argument.name);
  return arguments_;
}

void Call::expect_all_arguments_read() const {
  for (const auto& [name, argument, is_keyword] : arguments_) {
    const bool is_idle = is_none(argument) || std::holds_alternative<Placement>(argument.value) ||
                         name == "pin_memory" || name == "non_blocking";
    require(is_idle || read_.contains(name), "the argument {} is not supported", in_quotes(name));
  }
}

std::int64_t to_axis(std::int64_t dim, std::int64_t rank) {
  const std::int64_t count = std::max<std::int64_t>(rank, 1);
  require(dim >= -count && dim < count, "the dim {} is out of range for rank {}", dim, rank);
  return dim < 0 ? dim + count : dim;
}

Axes to_axes(Axes dims, std::int64_t rank) {
  for (std::int64_t& dim : dims) dim = to_axis(dim, rank);
  std::ranges::sort(dims);
  require(std::ranges::adjacent_find(dims) == dims.end(), "the dims {} are not distinct", dims);
  return rank == 0 ? Axes() : dims;
}

}  // namespace offramp::torch
