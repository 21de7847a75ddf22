#include <cmath>
#include <unordered_map>

#include "ir/tables.h"
#include "ir/text/fields.h"
#include "ir/text/text.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

constexpr std::int64_t kMaxInlineElements = 8;

/// Prints one graph. Values are numbered per graph, since a body sees none of its parent's.
class Printer {
 public:
  Printer(std::string& text, const PrintOptions& options, std::size_t depth)
      : text_(text), options_(options), depth_(depth) {}

  void print(const Graph& graph) {
    text_ += "graph {\n";
    for (const auto& [name, range] : graph.symbols().ranges()) print_symbol(name, range);
    for (const Requirement& requirement : graph.symbols().requirements()) {
      line("require {} {}", requirement, in_quotes(requirement.why));
    }
    for (const Value* input : graph.inputs()) {
      line("{} = input {} : {}", define(input), in_quotes(input->name), annotation(input));
    }
    for (const Node& node : graph.nodes()) print_node(node);
    for (const Output& output : graph.outputs()) {
      line("output {} = {}", in_quotes(output.name), use(output.value));
    }
    for (const State& state : graph.states()) {
      line("state {} {} = {}", state.input, state.output, tensor_text(state.initial));
    }
    text_.append(2 * depth_, ' ') += '}';
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    const std::string content = fmt::format(format, std::forward<Args>(args)...);
    text_.append(2 * depth_ + 2, ' ').append(content) += '\n';
  }

  void print_symbol(const std::string& name, const Range& range) {
    const bool bounded = range.min > 0 || range.max < kMaxExtent;
    line("size {}{}{}", name, bounded ? fmt::format(" in {}..{}", range.min, range.max) : "",
         range.opt ? fmt::format(" opt {}", *range.opt) : "");
  }

  static std::string annotation(const Value* value) {
    const std::string type = to_text(value->type);
    return value->layout == Layout::RowMajor ? type : fmt::format("{} {}", type, value->layout);
  }

  std::string tensor_text(const Tensor& tensor) const {
    if (options_.blobs != nullptr && tensor.element_count() > kMaxInlineElements) {
      options_.blobs->emplace_back(bytes_of(tensor), std::make_shared<Tensor>(tensor));
      return fmt::format("{} blob {}", type_of(tensor), options_.blobs->size() - 1);
    }
    return with_number_type(tensor.dtype(), [&]<Number T>() {
      return fmt::format("{} [{}]", type_of(tensor), fmt::join(elements<T>(tensor), ", "));
    });
  }

  std::string define(const Value* value) { return names_[value] = fmt::format("%{}", defined_++); }

  /// A constant is printed just before its first use.
  std::string use(const Value* value) {
    if (names_[value].empty() && value->constant) {
      const auto& [tensor, origin] = *value->constant;
      const std::string from = options_.provenance && origin ? " from " + use(*origin) : "";
      line("{} = constant {}{}", define(value), tensor_text(tensor), from);
    }
    return names_[value];
  }

  std::string use(const Origin& root) {
    std::vector<const Origin*> unprinted;
    collect_origins(root, seen_origins_, unprinted);
    for (const Origin* origin : unprinted) {
      const std::string name = fmt::format("${}", origin_names_.size());
      origin_names_.emplace(origin, name);
      if (origin->weight) {
        line("{} = weight {} : {}", name, in_quotes(*origin->weight), origin->type);
      } else {
        std::vector<std::string> inputs;
        inputs.reserve(origin->inputs.size());
        for (const auto& input : origin->inputs) inputs.push_back(origin_names_.at(input.get()));
        line("{} = folded({})", name, fmt::join(inputs, ", "));
      }
    }
    return origin_names_.at(&root);
  }

  void print_node(const Node& node) {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::vector<std::string> types;
    for (const Value* input : node.inputs) inputs.push_back(use(input));
    for (const Value* output : node.outputs) {
      outputs.push_back(define(output));
      types.push_back(annotation(output));
    }
    std::string statement = fmt::format("{}({})", node.op, fmt::join(inputs, ", "));
    for (const auto& body : node.bodies) {
      statement += ' ';
      Printer(statement, options_, depth_ + 1).print(*body);
    }
    if (!outputs.empty()) {
      statement =
          fmt::format("{} = {} : {}", fmt::join(outputs, ", "), statement, fmt::join(types, ", "));
    }
    const bool has_source = node.source->fields() != Source().fields();
    if (options_.provenance && has_source) statement += " @" + fields_text(*node.source);
    line("{}", statement);
  }

  std::string& text_;
  const PrintOptions& options_;
  std::size_t depth_;
  ValueTable<std::string> names_;
  std::size_t defined_ = 0;
  std::unordered_map<const Origin*, std::string> origin_names_;
  std::set<const Origin*> seen_origins_;
};

}  // namespace

std::string print_graph(const Graph& graph, const OpSet& ops, const PrintOptions& options) {
  std::string text = fmt::format("opset {}\n", ops.version);
  Printer(text, options, 0).print(graph);
  return text + '\n';
}

}  // namespace offramp
