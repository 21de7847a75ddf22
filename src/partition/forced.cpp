#include "partition/forced.h"

#include <algorithm>
#include <array>

#include "support/log.h"

namespace offramp {
namespace {

struct Selector {
  std::string_view option;
  std::vector<std::string> Options::* entries;
  bool (*matches)(const Node& node, const std::string& entry);
};

using Selectors = std::array<Selector, 3>;

bool has_op(const Node& node, const std::string& op) {
  return node.source.op == op || node.op.label() == op;
}

/// A report tells the parts of a model's node apart as "name#2". Any of them stands for the whole.
bool has_name(const Node& node, const std::string& name) {
  const std::size_t mark = name.find_last_not_of("0123456789");
  const bool names_a_part =
      mark != std::string::npos && name[mark] == '#' && mark + 1 < name.size();
  return node.source.name == name ||
         (names_a_part && node.source.name == std::string_view(name).substr(0, mark));
}

bool is_in_module(const Node& node, const std::string& module) {
  return node.source.module == module || node.source.module.starts_with(module + '.');
}

constexpr Selectors kFallbacks = {{
    {"fallback_ops", &Options::fallback_ops, has_op},
    {"fallback_nodes", &Options::fallback_nodes, has_name},
    {"fallback_modules", &Options::fallback_modules, is_in_module},
}};

constexpr Selectors kPins = {{
    {"fp32_ops", &Options::fp32_ops, has_op},
    {"fp32_nodes", &Options::fp32_nodes, has_name},
    {"fp32_modules", &Options::fp32_modules, is_in_module},
}};

constexpr Selectors kFloats = {{
    {"float_ops", &Options::float_ops, has_op},
    {"float_nodes", &Options::float_nodes, has_name},
    {"float_modules", &Options::float_modules, is_in_module},
}};

/// A node goes where its bodies go, so it matches if any node in them does.
bool selects(const Selector& selector, const Node& node, const std::string& entry) {
  const auto selects_inner = [&](const Node& inner) { return selects(selector, inner, entry); };
  return selector.matches(node, entry) || std::ranges::any_of(node.bodies, [&](const auto& body) {
           return std::ranges::any_of(body->nodes(), selects_inner);
         });
}

Support check_not_selected(const Selectors& selectors, std::string_view effect, const Node& node,
                           const Options& options) {
  for (const Selector& selector : selectors) {
    for (const std::string& entry : options.*selector.entries) {
      if (selects(selector, node, entry)) {
        return declined("{} by {} {}", effect, selector.option, in_quotes(entry));
      }
    }
  }
  return accepted();
}

void warn_of_unmatched(const Selectors& selectors, const Graph& whole, const Graph& lowered,
                       const Options& options) {
  for (const Selector& selector : selectors) {
    for (const std::string& entry : options.*selector.entries) {
      const auto matches = [&](const Node& node) { return selects(selector, node, entry); };
      if (std::ranges::any_of(whole.nodes(), matches) ||
          std::ranges::any_of(lowered.nodes(), matches)) {
        continue;
      }
      log(LogLevel::Warning, "{} {} matches no node that is left after optimizing", selector.option,
          in_quotes(entry));
    }
  }
}

}  // namespace

Support check_not_forced(const Node& node, const Options& options) {
  return check_not_selected(kFallbacks, "forced to fall back", node, options);
}

void warn_of_unmatched_fallbacks(const Graph& whole, const Graph& lowered, const Options& options) {
  warn_of_unmatched(kFallbacks, whole, lowered, options);
}

Support check_not_pinned(const Node& node, const Options& options) {
  return check_not_selected(kPins, "it is pinned", node, options);
}

Support check_not_floating(const Node& node, const Options& options) {
  return check_not_selected(kFloats, "it is pinned", node, options);
}

void warn_of_unmatched_pins(const Graph& graph, const Options& options) {
  warn_of_unmatched(kFloats, graph, graph, options);
  warn_of_unmatched(kPins, graph, graph, options);
}

}  // namespace offramp
