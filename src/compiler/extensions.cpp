#include "compiler/extensions.h"

#include <mutex>
#include <unordered_map>

#include "backends/functions/attributes.h"
#include "import/onnx/extensions.h"
#include "ir/text/text.h"
#include "runtime/signature.h"

namespace offramp {
namespace {

using Lowering = std::function<std::string(const LoweringCall&)>;

constexpr std::string_view kInPyTorch = "offramp::in_pytorch";

/// What is registered for one name: a lowering, or kernels.
struct Entry {
  std::shared_ptr<const Lowering> lowering = nullptr;
  std::map<Device, std::shared_ptr<const functions::Function>> kernels = {};
};

class Registry {
 public:
  std::optional<Entry> find(const std::string& op) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(op);
    return found == entries_.end() ? std::nullopt : std::optional(found->second);
  }

  void add(const std::string& op, Entry entry) {
    check_operator_name(op);
    Entry replaced;  // Outlives the lock, since releasing a function may take Python's.
    const std::scoped_lock lock(mutex_);
    replaced = entries_[op];
    if (!entry.lowering) entry.kernels.insert(replaced.kernels.begin(), replaced.kernels.end());
    entries_[op] = std::move(entry);
  }

 private:
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

// Never destroyed: by then, Python's functions can no longer be released.
Registry& registry() {
  static Registry& registry = *new Registry;
  return registry;
}

std::optional<std::string> registered_name(const std::string& name, const std::string& overload) {
  const std::string qualified = name.find("::") == std::string::npos ? "aten::" + name : name;
  for (const std::string& op : {fmt::format("{}.{}", qualified, overload), qualified}) {
    if (registry().find(op)) return op;
  }
  return std::nullopt;
}

/// A call, taken apart into tensors and attributes.
struct Arguments {
  ops::Opaque op;
  Values tensors;
  std::vector<std::string> tensor_names;
};

class TorchArguments : public Arguments {
 public:
  TorchArguments(Builder& builder, torch::Call& call) : builder_(builder) {
    for (const torch::NamedArgument& given : call.arguments()) {
      std::visit([&](const auto& value) { add(given.name, value); }, given.argument.value);
    }
  }

 private:
  void add(const std::string& name, std::monostate none) {
    functions::add_attribute(op, name, none);
  }
  void add(const std::string& name, const std::string& text) {
    functions::add_attribute(op, name, text);
  }
  void add(const std::string& name, DType dtype) { add(name, std::string(to_text(dtype))); }
  void add(const std::string& name, const torch::Placement& place) { add(name, place.python); }

  void add(const std::string& name, const Value* tensor) {
    tensors.push_back(tensor);
    tensor_names.push_back(name);
  }

  void add(const std::string& name, const torch::Scalar& number) {
    if (number.dtype() == DType::Int64)
      return functions::add_integer(op, name, number.size(builder_));
    const double value = literal(name, number);
    functions::add_attribute(op, name,
                             number.dtype() == DType::Bool ? Attribute(value != 0) : value);
  }

  void add(const std::string& name, const torch::Argument::List& list) {
    std::vector<torch::Scalar> numbers;
    for (const torch::Argument& item : list) {
      if (const auto* number = std::get_if<torch::Scalar>(&item.value)) numbers.push_back(*number);
    }
    if (numbers.size() < list.size()) {
      for (std::size_t index = 0; index < list.size(); ++index) {
        std::visit([&](const auto& item) { add(fmt::format("{}_{}", name, index), item); },
                   list[index].value);
      }
    } else if (std::ranges::count(numbers, DType::Float64, &torch::Scalar::dtype) == 0) {
      Shape sizes;
      for (const torch::Scalar& number : numbers) sizes.push_back(number.size(builder_));
      functions::add_integers(op, name, sizes);
    } else {
      std::vector<double> reals;
      reals.reserve(numbers.size());
      for (const torch::Scalar& number : numbers) reals.push_back(literal(name, number));
      functions::add_attribute(op, name, reals);
    }
  }

  static double literal(const std::string& name, const torch::Scalar& number) {
    if (const std::optional<double> value = number.known_real()) return *value;
    fail("its argument {} varies, which only integers and tensors may", name);
  }

  Builder& builder_;
};

Values call_function(Builder& builder, torch::Call& call, const std::string& function) {
  TorchArguments arguments(builder, call);
  ops::Opaque& op = arguments.op;
  op.function = function;
  require(call.result_count() > 0, "it has no result, so it can only be writing to an argument");
  for (std::size_t index = 0; index < call.result_count(); ++index) {
    Type& type = op.results.emplace_back(Type{call.result_dtype(index), {}});
    for (const std::optional<Size>& extent : call.result(index).shape) {
      type.shape.push_back(extent ? *extent : builder.symbols().fresh("found"));
      if (!extent) op.sizes.push_back({to_text(type.shape.back())});
    }
  }
  return builder.apply(std::move(op), arguments.tensors);
}

Values call_pytorch(Builder& builder, torch::Call& call) {
  Source source = builder.source();
  source.op = call.text("name");
  builder.set_source(source);
  return call_function(builder, call, source.op);
}

Values call_kernel(Builder& builder, torch::Call& call, const std::string& op) {
  // Its outputs are handed to it, so their shapes must be known beforehand.
  for (std::size_t index = 0; index < call.result_count(); ++index) call.result_shape(index);
  return call_function(builder, call, op);
}

/// Unlike `inline_body`, it gives the nodes the builder's source.
Values add_nodes(Builder& builder, const Graph& graph, const Values& arguments) {
  std::unordered_map<const Value*, const Value*> copies;
  const auto pair_up = [&](const Values& originals, const Values& values) {
    for (std::size_t index = 0; index < originals.size(); ++index) {
      copies[originals[index]] = values.at(index);
    }
  };
  const auto copy_of = [&](const Value* value) {
    return value->constant ? builder.constant(value->constant->tensor) : copies.at(value);
  };
  pair_up(graph.inputs(), arguments);
  for (const Node& node : graph.nodes()) {
    require(node.defined_symbols().empty(), "its lowering cannot find sizes from the data");
    Values inputs;
    std::ranges::transform(node.inputs, std::back_inserter(inputs), copy_of);
    pair_up(node.outputs, builder.apply(node.op, inputs, node.bodies));
  }
  Values results;
  for (const Output& output : graph.outputs()) results.push_back(copy_of(output.value));
  return results;
}

Values lower(Builder& builder, const Arguments& arguments, const Lowering& lowering) {
  LoweringCall given = {{}, functions::attributes_of(arguments.op)};
  std::string text = "graph {";
  for (const auto& [name, range] : builder.symbols().ranges()) {
    text += fmt::format(" size {} in {}..{}", name, range.min, range.max);
  }
  for (std::size_t index = 0; index < arguments.tensors.size(); ++index) {
    const Type& type = arguments.tensors[index]->type;
    const Port& port = given.inputs.emplace_back(port_of(arguments.tensor_names[index], type));
    text += fmt::format(" %{} = input {} : {}", port.name, in_quotes(port.name), type);
  }
  // All that stays on line 1, so that an error gives the line of the user's own text.
  text += " " + lowering(given) + "\n}";
  Graph parsed;
  try {
    parsed = parse_graph(text, operators());
  } catch (const Error& error) {
    fail("its lowering is not valid: {}", error.what());
  }
  require(parsed.inputs().size() == arguments.tensors.size() && parsed.states().empty(),
          "its lowering must declare neither inputs nor state");
  return add_nodes(builder, parsed, arguments.tensors);
}

Values import_onnx_node(Builder& builder, const onnx::ExtensionCall& call, const std::string& op) {
  Arguments arguments;
  for (const auto& [name, tensor] : call.tensors) {
    arguments.tensors.push_back(tensor);
    arguments.tensor_names.push_back(name);
  }
  for (const auto& [name, attribute] : call.attributes) {
    if (const auto* integer = std::get_if<std::int64_t>(&attribute)) {
      functions::add_integer(arguments.op, name, *integer);
    } else if (const auto* integers = std::get_if<Dims>(&attribute)) {
      functions::add_integers(arguments.op, name, to_shape(*integers));
    } else {
      functions::add_attribute(arguments.op, name, attribute);
    }
  }
  if (const auto lowering = registry().find(op).value_or(Entry()).lowering) {
    return lower(builder, arguments, *lowering);
  }
  arguments.op.function = op;
  arguments.op.results = call.declared_results();
  return builder.apply(std::move(arguments.op), arguments.tensors);
}

void add_entry(const std::string& op, Entry entry) {
  registry().add(op, std::move(entry));
  onnx::add_extension(op, [op](Builder& builder, const onnx::ExtensionCall& call) {
    return import_onnx_node(builder, call, op);
  });
}

void expect_no_opaque_node(const Graph& body) {
  for (const Node& node : body.nodes()) {
    require(!node.op.as<ops::Opaque>(), "{} has a kernel, which cannot run within control flow",
            node.source);
    for (const auto& inner : node.bodies) expect_no_opaque_node(*inner);
  }
}

}  // namespace

void check_operator_name(const std::string& op) {
  const std::size_t colons = op.find("::");
  require(colons != std::string::npos && colons > 0 && colons + 2 < op.size(),
          "the operator's name is {}, but must look like \"mylib::scale\"", in_quotes(op));
}

void register_kernel(const std::string& op, Device device,
                     std::function<void(const KernelCall&)> kernel) {
  require(kernel != nullptr, "the kernel for {} is empty", op);
  const auto body = [kernel = std::move(kernel)](const functions::Invocation& given) {
    KernelCall call = {given.inputs, {}, given.attributes, given.stream};
    for (std::size_t index = 0; index < given.output_count; ++index) {
      call.outputs.push_back(given.output(index, std::nullopt));
    }
    kernel(call);
  };
  const auto function = std::make_shared<const functions::Function>(functions::Function{
      functions::kCustom, device, fmt::format("a kernel is registered for {}", op), body});
  add_entry(op, {.kernels = {{device, function}}});
}

void register_lowering(const std::string& op, Lowering lowering) {
  require(lowering != nullptr, "the lowering of {} is empty", op);
  add_entry(op, {.lowering = std::make_shared<const Lowering>(std::move(lowering))});
}

bool has_extension(const std::string& name, const std::string& overload) {
  return name == kInPyTorch || name == kCachedOperator ||
         registered_name(name, overload).has_value();
}

torch::Importers::Importer find_extension(const std::string& name, const std::string& overload) {
  if (name == kInPyTorch) return call_pytorch;
  if (name == kCachedOperator) {
    return [name](Builder& builder, torch::Call& call) { return call_kernel(builder, call, name); };
  }
  const std::optional<std::string> op = registered_name(name, overload);
  if (!op) return nullptr;
  return [op = *op](Builder& builder, torch::Call& call) {
    const auto lowering = registry().find(op).value_or(Entry()).lowering;
    return lowering ? lower(builder, TorchArguments(builder, call), *lowering)
                    : call_kernel(builder, call, op);
  };
}

functions::Functions find_functions(const Graph& graph, const functions::Functions& given,
                                    Device preferred) {
  functions::Functions found;
  for (const Node& node : graph.nodes()) {
    for (const auto& body : node.bodies) expect_no_opaque_node(*body);
    const auto* op = node.op.as<ops::Opaque>();
    if (op == nullptr) continue;
    if (given.contains(op->function)) {
      found[op->function] = given.at(op->function);
      continue;
    }
    const auto kernels = registry().find(op->function).value_or(Entry()).kernels;
    require(!kernels.empty(),
            "no back end can run {}: no kernel is registered for {}\n"
            "  hint: call register_kernel before the program is loaded",
            node.source, op->function);
    found[op->function] =
        kernels.contains(preferred) ? kernels.at(preferred) : kernels.begin()->second;
  }
  return found;
}

}  // namespace offramp
