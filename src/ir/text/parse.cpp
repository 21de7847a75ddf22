#include <unordered_map>

#include "ir/operands.h"
#include "ir/text/fields.h"
#include "ir/text/text.h"
#include "ir/verify.h"
#include "support/arena.h"
#include "tensor/elements.h"

namespace offramp {
namespace {

/// Parses one graph, from its opening brace on.
class Parser {
 public:
  Parser(Scanner& text, const OpSet& ops, std::span<const Bytes> blobs)
      : text_(text), ops_(ops), blobs_(blobs) {}

  Graph parse() && {
    const Scanner::Nesting nesting(text_);
    text_.expect("{");
    while (!text_.accept("}")) parse_statement();
    return std::move(graph_);
  }

 private:
  void parse_statement() {
    if (text_.accept("size")) return parse_symbol();
    if (text_.accept("require")) return parse_requirement();
    if (text_.accept("$")) return parse_origin();
    if (text_.accept("output")) {
      std::string name = text_.string();
      text_.expect("=");
      return graph_.add_output(std::move(name), lookup("%", values_));
    }
    if (text_.accept("state")) {
      const std::size_t input = text_.unsigned_integer();
      const std::size_t output = text_.unsigned_integer();
      text_.expect("=");
      return graph_.add_state({input, output, parse_tensor()});
    }
    std::vector<std::string> names;
    while (text_.accept("%")) {
      names.push_back(text_.word());
      if (text_.accept("=")) break;
      text_.expect(",");
    }
    const Values values = parse_definition();
    require(values.size() == names.size(), "{} cannot take {}", counted(names.size(), "name"),
            counted(values.size(), "result"));
    for (std::size_t index = 0; index < names.size(); ++index) {
      require(values_.emplace(names[index], values[index]).second, "%{} is defined twice",
              names[index]);
    }
  }

  void parse_symbol() {
    const std::string name = text_.word();
    Range range;
    if (text_.accept("in")) {
      range.min = text_.integer();
      text_.expect("..");
      range.max = text_.integer();
    }
    if (text_.accept("opt")) range.opt = text_.integer();
    graph_.symbols().declare(name, range);
  }

  void parse_requirement() {
    Requirement requirement;
    requirement.left = text_.size();
    if (!text_.accept("==")) {
      text_.expect("<=");
      requirement.relation = Requirement::Relation::AtMost;
    }
    requirement.right = text_.size();
    requirement.why = text_.string();
    graph_.symbols().require(requirement);
  }

  void parse_origin() {
    const std::string name = text_.word();
    text_.expect("=");
    Origin origin;
    if (text_.accept("weight")) {
      origin.weight = text_.string();
      text_.expect(":");
      origin.type = text_.type();
    } else {
      text_.expect("folded");
      text_.list("(", ")", [&] { origin.inputs.push_back(lookup("$", origins_)); });
    }
    require(origins_.emplace(name, make_origin(std::move(origin))).second, "${} is defined twice",
            name);
  }

  Values parse_definition() {
    if (text_.accept("input")) {
      std::string name = text_.string();
      text_.expect(":");
      Type type = text_.type();
      return {graph_.add_input(std::move(name), std::move(type), parse_layout())};
    }
    if (text_.accept("constant")) {
      Constant constant = {parse_tensor()};
      if (text_.accept("from")) constant.origin = lookup("$", origins_);
      return {graph_.add_constant(std::move(constant))};
    }
    return parse_node();
  }

  Values parse_node() {
    Node node = {parse_op(), {}};
    text_.list("(", ")", [&] { node.inputs.push_back(lookup("%", values_)); });
    while (text_.accept("graph")) {
      node.bodies.push_back(std::make_shared<Graph>(Parser(text_, ops_, blobs_).parse()));
    }
    // The verifier compares stated types with these.
    Operands operands(node, graph_.symbols());
    Types types = node.op.infer(operands);
    std::vector<Layout> layouts;
    if (text_.accept(":")) {
      types.clear();
      do {
        types.push_back(text_.type());
        layouts.push_back(parse_layout());
      } while (text_.accept(","));
    }
    if (text_.accept("@")) node.source = parse_fields<Source>(text_);
    return graph_.add_node(std::move(node), std::move(types), layouts).outputs;
  }

  Op parse_op() {
    const std::string name = text_.word();
    const auto found = ops_.definitions.find(name);
    require(found != ops_.definitions.end(), "there is no operator {}", name);
    return {found->second, found->second.parse(text_)};
  }

  Layout parse_layout() {
    return text_.accept(to_text(Layout::ChannelsLast)) ? Layout::ChannelsLast : Layout::RowMajor;
  }

  Tensor parse_tensor() {
    const Type type = text_.type();
    const Dims shape = evaluate(type.shape);
    if (text_.accept("blob")) {
      const std::size_t index = text_.unsigned_integer();
      require(index < blobs_.size() && blobs_[index].size() == byte_count(type.dtype, shape),
              "blob {} does not hold a {}", index, type);
      const Bytes& blob = blobs_[index];
      return {type.dtype, shape, const_cast<char*>(blob.data()), Device::Host, blob.owner()};
    }
    return with_number_type(type.dtype, [&]<Number T>() {
      std::vector<T> values;
      text_.list("[", "]", [&] { values.push_back(parse_number<T>()); });
      return make_tensor(type.dtype, shape, values);
    });
  }

  template <Number T>
  T parse_number() {
    if constexpr (std::same_as<T, float>) return text_.single();
    if constexpr (std::same_as<T, double>) return text_.real();
    if constexpr (std::same_as<T, std::int64_t>) return text_.integer();
    if constexpr (std::same_as<T, std::uint64_t>) return text_.unsigned_integer();
  }

  template <class T>
  T lookup(std::string_view sigil, const std::pmr::unordered_map<std::string, T>& defined) {
    text_.expect(sigil);
    const std::string name = text_.word();
    const auto found = defined.find(name);
    require(found != defined.end(), "{}{} is not defined", sigil, name);
    return found->second;
  }

  Scanner& text_;
  const OpSet& ops_;
  std::span<const Bytes> blobs_;
  Graph graph_;
  Arena arena_;
  std::pmr::unordered_map<std::string, const Value*> values_{&arena_};
  std::pmr::unordered_map<std::string, std::shared_ptr<const Origin>> origins_{&arena_};
};

}  // namespace

Graph parse_graph(std::string_view text, const OpSet& ops, std::span<const Bytes> blobs) {
  Scanner scanner(text);
  Graph graph;
  try {
    if (scanner.accept("opset")) {
      const std::int64_t version = scanner.integer();
      require(version <= ops.version, "it uses operator set {}, and this Offramp knows {}", version,
              ops.version);
    }
    scanner.expect("graph");
    graph = Parser(scanner, ops, blobs).parse();
    if (scanner.peek() != 0) scanner.unexpected("the end");
  } catch (const Error& error) {
    fail("line {} of the graph: {}", scanner.line(), error.what());
  }
  verify(graph);
  return graph;
}

}  // namespace offramp
