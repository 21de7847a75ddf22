#include "backends/cuda/codegen/emitter.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/elements.h"
#include "backends/cuda/codegen/formulas.h"
#include "backends/cuda/codegen/views.h"
#include "backends/cuda/lower/operators.h"
#include "ops/indexing.h"
#include "tensor/elements.h"

namespace offramp::cuda {
namespace {

constexpr int kAccessBits = 128;

Expr literal(const Tensor& scalar) {
  // Decoding float16 takes an instruction, which the compiler cannot see through.
  if (scalar.dtype() == DType::Float16) return literal(converted(scalar, DType::Float32));
  std::uint64_t bits = 0;
  std::memcpy(&bits, scalar.data(), scalar.byte_count());
  return call(number_type(scalar.dtype()), instance("literal", element_type(scalar.dtype())),
              {Expr::bits(bits)});
}

}  // namespace

Emitter::Emitter(const Group& group, const Workshop& workshop, std::int64_t chunk)
    : group_(group),
      workshop_(workshop),
      chunk_(chunk),
      code_(workshop.symbols),
      nodes_(group.nodes.begin(), group.nodes.end()) {}

Expr Emitter::pointer(const Value* value) {
  value = home_of(value);
  if (std::ranges::count(tensors_, value) == 0) tensors_.push_back(value);
  const auto index = std::ranges::find(tensors_, value) - tensors_.begin();
  return Expr::outer(CType::Other, fmt::format("t{}", index));
}

std::int64_t Emitter::chunk_for(const Value* value, const Index& address) const {
  std::int64_t count = std::min<std::int64_t>(chunk_, kAccessBits / bit_width(value->dtype()));
  count = power_of_two_in(product(value->shape()), count);
  count = power_of_two_in(address.offset() - address.offset().offset(), count);
  for (const Index::Term& term : address.terms()) count = power_of_two_in(term.factor, count);
  return count;
}

Expr Emitter::load(const Value* value, const Index& address, const Expr& guard) {
  const std::string_view type = element_type(value->dtype());
  const CType number = number_type(value->dtype());
  const int width = bit_width(value->dtype());
  const std::int64_t count = chunk_for(value, address);
  if (width * count < 8) {
    return code_.number(call(number, instance("load_packed", type, width),
                             {pointer(value), code_.expr(address), guard}));
  }
  // Neighbours name the same chunk, which is therefore loaded once.
  const std::int64_t place = address.offset().offset() & (count - 1);
  const Expr start = code_.expr(address + -place);
  const auto chunk = [&](std::int64_t units, const Expr& offset) {
    return code_.place(
        call(CType::Other, instance("load", units), {pointer(value) + offset, guard}));
  };
  if (width < 8) {
    const Expr bytes = chunk(count * width / 8, call(CType::Index, "quotient", {start, 8 / width}));
    return code_.number(call(number, instance("packed_element", type, width, place), {bytes}));
  }
  return code_.number(call(number, instance("element", type, place), {chunk(count, start)}));
}

Expr Emitter::element(const Value* value, const Position& position, const Expr& guard) {
  const Value* home = home_of(value);
  if (const auto given = given_.find(home); given != given_.end()) return given->second;
  if (product(value->shape()) == 0) return code_.number(as(number_type(value->dtype()), 0));
  if (holders_.contains(home)) {
    return load(holders_[home], flatten(position, value->shape()), guard);
  }
  if (home->constant && home->constant->tensor.element_count() == 1) {
    return code_.number(literal(home->constant->tensor));
  }
  if (!nodes_.contains(home->producer)) return load(home, flatten(position, value->shape()), guard);

  Exprs key = {value->number, guard};
  for (const Index& index : position) key.push_back(code_.expr(index));
  return code_.once(braced(std::move(key)),
                    [&] { return formula(*this, *value->producer, position, guard); });
}

Expr Emitter::exact_element(const Value* value, const Position& position, const Expr& guard) {
  Expr number = element(value, position, guard);
  if (!is_float(value->dtype()) || bit_width(value->dtype()) >= 32) return number;
  return code_.number(rounded(value->dtype(), number));
}

void Emitter::store(const Value* value, std::span<const Element> elements) {
  const std::string_view type = element_type(value->dtype());
  const int width = bit_width(value->dtype());
  const std::string function =
      width < 8 ? instance("store_packed", type, width)
                : instance(is_encoded(value) ? "store_saturated" : "store", type);
  while (!elements.empty()) {
    const Element& first = elements.front();
    std::int64_t run = 1;
    while (run < std::ssize(elements) && elements[run].address == first.address + run &&
           elements[run].guard == first.guard) {
      ++run;
    }
    std::int64_t count =
        width < 8 ? 1 : power_of_two_in(first.address.offset(), chunk_for(value, first.address));
    while (count > run) count /= 2;
    Exprs arguments = {pointer(value), code_.expr(first.address)};
    std::ranges::transform(elements.first(count), std::back_inserter(arguments), &Element::number);
    code_.perform(call(CType::Other, function, std::move(arguments)), first.guard);
    elements = elements.subspan(count);
  }
}

void Emitter::store_all(std::span<const Position> positions) {
  std::vector<std::vector<Element>> results(group_.stored.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    const Value* value = group_.stored[index];
    for (const Position& position : positions) {
      results[index].push_back({flatten(position, value->shape()), element(value, position)});
    }
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    store(group_.stored[index], results[index]);
  }
}

std::string Emitter::prefetches() {
  constexpr std::size_t kMaxBytes = 12 << 20;
  const auto is_a_table = [&](const Value* value) {
    return std::ranges::any_of(group_.nodes, [&](const Node* node) {
      const bool picks = node->op.as<ops::Gather>() || node->op.as<ops::GatherNd>();
      return picks && home_of(node->input(0)) == value;
    });
  };
  // An input may be a weight too. The cache stays right even if that is still being written.
  const auto is_a_weight = [&](const Value* value) {
    if (workshop_.constants.contains(value)) return true;
    const Node* anchor = group_.anchor;
    const bool multiplies =
        anchor != nullptr && is_product(anchor->op) && home_of(anchor->input(1)) == value;
    return value->producer == nullptr && is_static(value->shape()) &&
           (multiplies || value->rank() == 1);
  };
  std::string text;
  for (const Value* value : tensors_) {
    if (group_.is_setup || !is_a_weight(value) || is_a_table(value)) continue;
    const std::size_t bytes = byte_count(value->dtype(), evaluate(value->shape()));
    if (bytes <= kMaxBytes) text += fmt::format("  prefetch({}, {});\n", pointer(value), bytes);
  }
  return text;
}

bool Emitter::needs_wide_indices() const {
  // The margin is for threads beyond the end, and for windows beyond the edge.
  const auto is_large = [&](const Value* value) {
    return workshop_.symbols.bounds(product(value->shape())).max > 0.5 * kMaxExtent;
  };
  return std::ranges::any_of(group_.nodes, [&](const Node* node) {
    return std::ranges::any_of(node->inputs, is_large) || is_large(node->output());
  });
}

Launch Emitter::finish(const Frame& frame) {
  std::vector<std::string> parameters;
  for (const Value* value : tensors_) {
    // A pointer that is both const and restrict could be read before `await_inputs`.
    const bool is_written = std::ranges::count(group_.stored, value) > 0;
    parameters.push_back(fmt::format("{}{}::Bits* {}t{}", is_written ? "" : "const ",
                                     element_type(value->dtype()),
                                     is_written ? "__restrict__ " : "", parameters.size()));
  }
  for (std::size_t index = 0; index < code_.parameters().size(); ++index) {
    parameters.push_back(fmt::format("int64 s{}", index));
  }
  std::string list = frame.parameters + fmt::to_string(fmt::join(parameters, ", "));
  if (list.ends_with(", ")) list.resize(list.size() - 2);
  const std::string name = fmt::format("offramp_{}", frame.kind);
  std::string source = fmt::format(
      "#include \"prelude.cuh\"\nusing Index = {};\n#include \"formulas.cuh\"\n{}\n"
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}(\n"
      "    {}) {{\n{}}}\n",
      needs_wide_indices() ? "int64" : "int32", frame.before, frame.threads, frame.resident_blocks,
      name, list, frame.body);
  Launch launch = {.kernel = Kernel::of({name, std::move(source), {}, frame.shared_bytes},
                                        workshop_.target.capability),
                   .sizes = code_.parameters(),
                   .threads = frame.threads};
  for (const Value* value : tensors_) launch.tensors.push_back(group_.operand_of(value));
  return launch;
}

}  // namespace offramp::cuda
