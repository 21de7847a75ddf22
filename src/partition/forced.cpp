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

constexpr auto kSelectors = std::to_array<Selector>({
    {"fallback_ops", &Options::fallback_ops,
     [](const Node& node, const std::string& op) {
       return node.source.op == op || node.op.label() == op;
     }},
    {"fallback_nodes", &Options::fallback_nodes,
     [](const Node& node, const std::string& name) { return node.source.name == name; }},
    {"fallback_modules", &Options::fallback_modules,
     [](const Node& node, const std::string& module) {
       return node.source.module == module || node.source.module.starts_with(module + '.');
     }},
});

/// A node goes where its bodies go, so it matches if any node in them does.
bool selects(const Selector& selector, const Node& node, const std::string& entry) {
  const auto selects_inner = [&](const Node& inner) { return selects(selector, inner, entry); };
  return selector.matches(node, entry) || std::ranges::any_of(node.bodies, [&](const auto& body) {
           return std::ranges::any_of(body->nodes(), selects_inner);
         });
}

}  // namespace

Support check_not_forced(const Node& node, const Options& options) {
  for (const Selector& selector : kSelectors) {
    for (const std::string& entry : options.*selector.entries) {
      if (selects(selector, node, entry)) {
        return declined("forced to fall back by {} {}", selector.option, in_quotes(entry));
      }
    }
  }
  return accepted();
}

void warn_of_unmatched_fallbacks(const Graph& whole, const Graph& lowered, const Options& options) {
  for (const Selector& selector : kSelectors) {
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

}  // namespace offramp
