#include "import/torch/sharing.h"

#include <algorithm>
#include <deque>
#include <ranges>
#include <utility>

#include "import/torch/expression.h"
#include "import/torch/variants.h"

namespace offramp::torch {
namespace {

struct Memory;
struct Traced;

/// An operator that gives a view or a copy, as its operand's strides allow.
struct Fork {
  const GraphDef* graph = nullptr;
  const NodeDef* node = nullptr;
  Traced* operand = nullptr;
  std::size_t time = 0;
  bool copies = false;
  bool is_contiguous_of_input = false;
};

/// Tensors that are views of one another whatever the strides.
struct Views {
  Memory* memory = nullptr;
  std::size_t since = 0;
};

/// Views that are joined by forks. It makes no difference what a fork gives, unless there is a
/// write on one side of it, and then a read on the other.
struct Memory {
  struct Write {
    const Views* through = nullptr;
    std::size_t time = 0;
  };

  void write(const Views* views, std::size_t time) {
    if (last.through != views) last_elsewhere = last;
    last = {views, time};
    is_root_written |= views == root;
    if (has_blurred_fork) forks_matter_until = time;
  }

  void read(const Views* views) {
    const Write& other = last.through == views ? last_elsewhere : last;
    if (other.time > views->since) forks_matter_until = std::max(forks_matter_until, other.time);
  }

  const Views* root = nullptr;
  std::vector<Fork> forks;
  Write last;
  Write last_elsewhere;
  std::size_t forks_matter_until = 0;
  bool is_root_written = false;
  bool has_blurred_fork = false;  ///< The graph has one name for both its sides.
  bool is_addressed = false;      ///< By an offset from its start.
  std::size_t weight_count = 0;
  std::string rebound;  ///< The buffer that no longer has this memory.
};

struct Traced {
  Views* views = nullptr;
  const TensorDef* layout = nullptr;
  std::vector<Traced*> takes_strides_from = {};
  Traced* port = nullptr;  ///< The input or the weight, if this is all of it, as it is laid out.
  std::string name = {};   ///< Only of a port.
  bool is_port_object = false;
  bool has_false_strides = false;  ///< Tracing takes `dropout` for a dense copy.
  bool strides_matter = false;
};

using Tensors = std::vector<Traced*>;
using Names = std::map<std::string, Traced*>;

bool is_any(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

const Argument* literal(const NodeDef& node, std::string_view name) {
  const auto found = std::ranges::find(node.inputs, name, &NodeDef::Input::name);
  return found == node.inputs.end() ? nullptr : std::get_if<Argument>(&found->argument.value);
}

bool has(const NodeDef& node, std::string_view name) {
  const Argument* given = literal(node, name);
  if (given != nullptr) return !std::holds_alternative<Argument::None>(given->value);
  return std::ranges::count(node.inputs, name, &NodeDef::Input::name) > 0;
}

bool asks_for_layout(const NodeDef& node) {
  const Argument* given = literal(node, "memory_format");
  const auto* format = given != nullptr ? std::get_if<Placement>(&given->value) : nullptr;
  return format != nullptr && format->python != "torch.preserve_format";
}

void collect(const ArgumentDef& argument, const Names& names, Tensors& tensors) {
  if (const auto* list = std::get_if<ArgumentDef::List>(&argument.value)) {
    for (const ArgumentDef& item : *list) collect(item, names, tensors);
  } else if (argument.name() != nullptr && names.contains(*argument.name())) {
    tensors.push_back(names.at(*argument.name()));
  }
}

Tensors tensors_in(std::span<const NodeDef::Input> inputs, const Names& names) {
  Tensors tensors;
  for (const NodeDef::Input& input : inputs) collect(input.argument, names, tensors);
  return tensors;
}

class Tracer {
 public:
  Tracer(const Program& traced, const Program& whole)
      : program_(traced), symbols_(whole.symbols), sizes_(whole) {}

  Sharing run() && {
    const Tensors ports = add_ports();
    for (const Traced* result : follow(program_.graph, ports)) read(result);

    Sharing sharing;
    std::set<const Memory*> only_copied;
    for (std::size_t place = 0; place < ports.size(); ++place) {
      if (ports[place] == nullptr) continue;
      expect_same_layout(*ports[place]);
      const Memory* memory = ports[place]->views->memory;
      if (program_.inputs[place].role == Program::Role::User && is_only_copied(*memory)) {
        only_copied.insert(memory);
      } else if (memory->rebound.empty()) {
        read(ports[place]);
      }
    }
    for (const Memory& memory : memories_) {
      for (const Fork& fork : memory.forks) {
        if (fork.time > memory.forks_matter_until) break;
        fork.operand->strides_matter = true;
        if (fork.copies) keep_a_copy(fork, sharing.at_least_two);
      }
    }
    for (const Traced& tensor : std::views::reverse(tensors_)) {
      require(!tensor.strides_matter || !tensor.has_false_strides,
              "the model depends on the strides of a result of dropout, which the export records "
              "wrongly\n  hint: give Offramp the module");
      for (Traced* source : tensor.takes_strides_from) {
        source->strides_matter |= tensor.strides_matter;
      }
    }
    for (std::size_t place = 0; place < ports.size(); ++place) {
      if (program_.inputs[place].role != Program::Role::User) continue;
      Sharing::Input& input = sharing.inputs.emplace_back();
      if (ports[place] == nullptr) continue;
      const Memory* memory = ports[place]->views->memory;
      input.may_be_copied = only_copied.contains(memory) && !ports[place]->strides_matter;
      input.needs_strides = only_copied.contains(memory) || ports[place]->strides_matter;
      input.needs_offset = memory->is_addressed;
    }
    return sharing;
  }

 private:
  static bool is_only_copied(const Memory& memory) {
    const auto is_plain = [&](const Fork& fork) {
      return fork.time > memory.last.time || (fork.is_contiguous_of_input && !fork.copies);
    };
    return memory.last.through != nullptr && memory.last_elsewhere.through == nullptr &&
           !memory.is_root_written && memory.forks_matter_until == 0 &&
           std::ranges::all_of(memory.forks, is_plain);
  }

  /// Sets one symbol after another to 1, and notes each that cannot be without making a view.
  void keep_a_copy(const Fork& fork, std::set<std::string>& at_least_two) const {
    std::set<std::string> names;
    for (const auto* extents : {&fork.operand->layout->sizes, &fork.operand->layout->strides}) {
      for (const Extent& extent : *extents) {
        if (const auto* text = std::get_if<std::string>(&extent)) names.merge(symbols_in(*text));
      }
    }
    Program smaller;
    for (const std::string& name : names)
      smaller.symbols[name] = symbols_.contains(name) ? symbols_.at(name) : SymbolDef();
    for (auto& [name, symbol] : smaller.symbols) {
      if (symbol.min >= 2 || at_least_two.contains(name)) continue;
      const std::optional<std::int64_t> example = std::exchange(symbol.example, 1);
      if (!makes_views(variant_of(*fork.node), *fork.node, *fork.graph, SizeTable(smaller)))
        continue;
      symbol.example = example;
      at_least_two.insert(name);
    }
  }

  Views* new_memory() {
    Memory& memory = memories_.emplace_back();
    Views* views = &views_.emplace_back(&memory);
    memory.root = views;
    return views;
  }

  Traced* add(Traced tensor) { return &tensors_.emplace_back(std::move(tensor)); }

  Tensors add_ports() {
    Tensors ports(program_.inputs.size());
    std::map<std::string, Views*> files;
    for (std::size_t place = 0; place < ports.size(); ++place) {
      const std::string* name = program_.graph.inputs[place].name();
      if (name == nullptr || !program_.graph.tensors.contains(*name)) continue;
      const std::string& target = program_.inputs[place].target;
      const auto weight = program_.weights.find(target);
      Views* own = nullptr;
      Views*& views = weight == program_.weights.end() ? own : files[weight->second.file];
      if (views == nullptr) views = new_memory();
      views->memory->weight_count += program_.graph.used.count(*name);
      Traced* port = ports[place] = add({views, &program_.graph.tensor(*name)});
      port->port = port;
      port->is_port_object = true;
      port->name = target.empty() ? "the input " + in_quotes(*name) : in_quotes(target);
    }
    return ports;
  }

  /// Gives the graph's results. Null stands for what is no tensor.
  Tensors follow(const GraphDef& graph, const Tensors& arguments) {
    Names names;
    for (std::size_t index = 0; index < std::min(arguments.size(), graph.inputs.size()); ++index) {
      const std::string* name = graph.inputs[index].name();
      if (name != nullptr && arguments[index] != nullptr) names[*name] = arguments[index];
    }
    for (const NodeDef& node : graph.nodes) {
      ++time_;
      const Tensors results = follow(graph, node, names);
      for (std::size_t index = 0; index < std::min(results.size(), node.outputs.size()); ++index) {
        if (results[index] != nullptr) names[node.outputs[index]] = results[index];
      }
    }
    Tensors results;
    for (const ArgumentDef& output : graph.outputs) results.push_back(sole(output, names));
    return results;
  }

  static Traced* sole(const ArgumentDef& argument, const Names& names) {
    const auto found = argument.name() != nullptr ? names.find(*argument.name()) : names.end();
    return found == names.end() ? nullptr : found->second;
  }

  Tensors follow(const GraphDef& graph, const NodeDef& node, const Names& names) {
    const Variant variant = variant_of(node);
    const Tensors operands = tensors_in(node.inputs, names);
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      const GraphDef* nested = node.inputs[index].argument.graph();
      if (nested == nullptr) continue;
      Tensors arguments;
      if (node.name.starts_with("higher_order::wrap_with")) {
        for (const auto& input : std::span(node.inputs).subspan(index + 1)) {
          arguments.push_back(sole(input.argument, names));
        }
        return follow(*nested, arguments);
      }
      for (const ArgumentDef& input : nested->inputs) {
        arguments.push_back(input.name() ? fresh(*nested, *input.name(), operands) : nullptr);
      }
      follow(*nested, arguments);
    }
    if (!operands.empty()) note_effects(node, variant, operands);

    Tensors results;
    const Tensors written = written_by(node, variant, names);
    for (const Traced* tensor : written) tensor->views->memory->write(tensor->views, time_);
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      const std::string& name = node.outputs[index];
      if (operands.empty() || !graph.tensors.contains(name)) {
        results.push_back(fresh(graph, name, {}));
      } else if (written.size() == node.outputs.size()) {
        results.push_back(written[index]);
      } else {
        Traced* operand = operands[operands.size() == node.outputs.size() ? index : 0];
        Traced* view = derive(graph, node, variant, operand, graph.tensor(name));
        results.push_back(view ? view
                               : fresh(graph, name, has_own_layout(node) ? Tensors() : operands));
      }
    }
    return results;
  }

  static bool has_own_layout(const NodeDef& node) {
    return asks_for_layout(node) || node.name.starts_with("new_") ||
           is_any(node.name, {"addmm", "bmm", "embedding", "linear", "mm"});
  }

  static bool changes_layout(const Variant& variant) {
    const std::string& name = variant.name;
    return variant.is_in_place && (name.starts_with("resize") || view_operators().contains(name));
  }

  static Tensors written_by(const NodeDef& node, const Variant& variant, const Names& names) {
    const std::span inputs(node.inputs);
    if (inputs.empty() || changes_layout(variant)) return {};
    if (variant.is_in_place) return tensors_in(inputs.first(1), names);
    // An archive does not have the schemas of other libraries' operators.
    const bool only_writes = node.name.find("::") != std::string::npos &&
                             (node.outputs.empty() || node.name.ends_with('_'));
    return tensors_in(only_writes ? inputs : inputs.last(variant.out_count), names);
  }

  Traced* fresh(const GraphDef& graph, const std::string& name, const Tensors& operands) {
    return graph.tensors.contains(name) ? add({new_memory(), &graph.tensor(name), operands})
                                        : nullptr;
  }

  void note_effects(const NodeDef& node, const Variant& variant, const Tensors& operands) {
    Traced* self = operands[0];
    require(!is_any(node.name, {"_has_compatible_shallow_copy_type", "set_", "set_data"}),
            "{}: {} is given other memory, by `.data = ...` or `set_`, and an export cannot follow "
            "that\n  hint: write to it with copy_",
            node.source, self->port ? self->port->name : "a tensor");
    const bool takes_offset = node.name == "sym_storage_offset" ||
                              (node.name.starts_with("as_strided") && has(node, "storage_offset"));
    if (takes_offset) {
      self->views->memory->is_addressed = true;
      self->views->memory->forks_matter_until = time_;
    }
    // Offramp's tracer leaves an assertion of nothing where the model asks for strides.
    self->strides_matter |= takes_offset || node.name.starts_with("as_strided") ||
                            node.name.starts_with("resize") || node.name == "sym_stride" ||
                            (node.name == "_assert_tensor_metadata" &&
                             (has(node, "stride") || node.inputs.size() == 1));
    if (is_any(node.name, {"_assert_tensor_metadata", "sym_numel", "sym_size"})) return;
    if (variant.name == "copy" && is_assignment(node) && operands.size() == 2) {
      return rebind(*self, *operands[1]);
    }
    for (const Traced* operand : operands) read(operand);
  }

  /// PyTorch ends the graph with a `copy_` for each buffer of the outermost module that is assigned
  /// to. Only its name tells it from a write.
  static bool is_assignment(const NodeDef& node) {
    return node.source.name.starts_with("copy__default");
  }

  void rebind(const Traced& buffer, const Traced& value) {
    if (buffer.port == nullptr || (value.is_port_object && value.port == buffer.port)) return;
    read(&value);
    Memory& memory = *buffer.views->memory;
    const bool fits = buffer.layout->scalar_type == value.layout->scalar_type &&
                      buffer.layout->sizes == value.layout->sizes;
    require(fits, "the model assigns a tensor of another shape or type to the buffer {}",
            buffer.port->name);
    require(memory.weight_count <= 1,
            "the model assigns to the buffer {}, which shares its memory with another",
            buffer.port->name);
    memory.rebound = buffer.port->name;
  }

  static void read(const Traced* tensor) {
    if (tensor == nullptr) return;
    Memory& memory = *tensor->views->memory;
    require(memory.rebound.empty(),
            "the model assigns to the buffer {} and keeps its old value, which the export "
            "overwrites\n  hint: give Offramp the module, or clone the old value",
            memory.rebound);
    memory.read(tensor->views);
  }

  /// The result, if it may share memory with the operand.
  Traced* derive(const GraphDef& graph, const NodeDef& node, const Variant& variant,
                 Traced* operand, const TensorDef& layout) {
    const std::string& name = variant.name;
    if (name == "einsum" && node.inputs.size() > 1 && !is_one_tensor(node.inputs[1].argument)) {
      return nullptr;
    }
    const bool is_view = makes_views(variant, node, graph, sizes_) || changes_layout(variant);
    const TensorDef& from = *operand->layout;
    const bool keeps_type = from.scalar_type == layout.scalar_type && from.device == layout.device;
    if (!keeps_type && !view_operators().contains(name)) return nullptr;
    const bool forks = is_any(name, {"contiguous", "ravel"}) ||
                       (name == "to" && asks_for_layout(node)) ||
                       (is_any(name, {"flatten", "reshape", "reshape_as"}) && merges(from, layout));
    if (!forks && !is_view) return nullptr;
    Traced* result = add({operand->views, &layout});
    if (!is_any(name, {"contiguous", "ravel"})) result->takes_strides_from = {operand};
    result->has_false_strides = name == "dropout" && !have_same_layout(from, layout, sizes_);
    if (forks) {
      Memory* memory = operand->views->memory;
      const bool is_plain = name == "contiguous" && !has(node, "memory_format");
      memory->forks.push_back(
          {&graph, &node, operand, time_, !is_view, is_plain && operand->port != nullptr});
      memory->has_blurred_fork |=
          is_view && is_any(name, {"contiguous", "to"}) && !program_.shows_every_fork;
      result->views = &views_.emplace_back(memory, time_);
    } else if (changes_layout(variant) || is_any(name, {"to", "type_as"})) {
      result->is_port_object = operand->is_port_object;
      result->port = operand->port;
      if (result->is_port_object) last_layouts_[result->port] = &layout;
    } else if (name == "alias") {
      result->port = operand->port;
    }
    return result;
  }

  static bool is_one_tensor(const ArgumentDef& argument) {
    const auto* list = std::get_if<ArgumentDef::List>(&argument.value);
    return list != nullptr && list->size() == 1;
  }

  /// A reshape that only splits axes is a view of any tensor.
  bool merges(const TensorDef& from, const TensorDef& to) const {
    const auto boundaries = [&](const TensorDef& tensor) {
      std::set<std::int64_t> counts = {1};
      Size count = 1;
      for (const Extent& extent : tensor.sizes) {
        count = count * sizes_.example(extent);
        counts.insert(count.constant());
      }
      return counts;
    };
    return !std::ranges::includes(boundaries(to), boundaries(from));
  }

  void expect_same_layout(const Traced& port) const {
    const auto last = last_layouts_.find(&port);
    if (last == last_layouts_.end()) return;
    require(last->second->sizes == port.layout->sizes &&
                have_same_layout(*port.layout, *last->second, sizes_),
            "the model changes the shape or the strides of {} in place\n"
            "  hint: take a view, as by t() in place of t_()",
            port.name);
  }

  const Program& program_;
  const std::map<std::string, SymbolDef>& symbols_;
  SizeTable sizes_;
  std::deque<Memory> memories_;
  std::deque<Views> views_;
  std::deque<Traced> tensors_;  // Each after those that it takes its strides from.
  std::map<const Traced*, const TensorDef*> last_layouts_;
  std::size_t time_ = 0;
};

}  // namespace

Sharing find_sharing(const Program& program) {
  return Tracer(program.undecomposed ? *program.undecomposed : program, program).run();
}

}  // namespace offramp::torch
