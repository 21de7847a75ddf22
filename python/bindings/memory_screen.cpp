#include "bindings/memory_screen.h"

#include <nanobind/stl/tuple.h>

#include "bindings/arrays.h"
#include "bindings/python_lock.h"

namespace offramp::python {

MemoryScreen::MemoryScreen(nb::handle rules)
    : has_rules_(nb::cast<bool>(rules.attr("has_rules"))),
      admits_contiguous_(nb::cast<bool>(rules.attr("admits_contiguous"))),
      written_(rules.attr("written")) {
  for (const nb::handle span : rules.attr("weight_spans")) {
    using Fields = std::tuple<std::uintptr_t, std::uintptr_t, bool>;
    weights_.push_back(std::make_from_tuple<Span>(nb::cast<Fields>(span)));
  }
}

bool MemoryScreen::passes(const nb::dict& inputs) const {
  if (!has_rules_) return true;
  if (!admits_contiguous_) return false;
  std::vector<Span> spans;
  for (const auto [name, value] : inputs) {
    const std::optional<Tensor> view = peek(value);
    if (!view) return false;
    const std::uintptr_t begin = address(view->data());
    const Span span = {begin, begin + view->byte_count(),
                       PySet_Contains(written_.ptr(), name.ptr()) == 1};
    const auto clashes = [&](const Span& other) {
      return (span.is_written || other.is_written) && span.begin < other.end &&
             other.begin < span.end;
    };
    if (std::ranges::any_of(spans, clashes) || std::ranges::any_of(weights_, clashes)) return false;
    spans.push_back(span);
  }
  return true;
}

}  // namespace offramp::python
