// Sequences and optionals become tensors while importing, so no back end ever sees one.

#include <algorithm>

#include "fold/sizes.h"
#include "import/onnx/importers.h"
#include "import/onnx/item_flow.h"
#include "import/onnx/packed.h"
#include "ops/control.h"
#include "ops/movement.h"
#include "passes/patterns.h"
#include "passes/rows/independence.h"

namespace offramp::onnx {
namespace {

// A longer sequence is packed, even if its length is known.
constexpr std::int64_t kMaxListed = 1 << 16;

Sequence sequence_input(const Site& node) {
  const Item item = node.item(0);
  require(std::holds_alternative<Sequence>(item), "input 0 must be a sequence");
  return std::get<Sequence>(item);
}

Values give(Site& node, const Packed& packed) {
  return node.give({Sequence{packed.elements->dtype(), packed}});
}

/// `sequence`, if it may hold `x`. Exporters do not always give an empty one its type.
Sequence admitting(Sequence sequence, const Value* x) {
  if (outline_of(sequence).is_of_none) return {x->dtype()};
  require(x->dtype() == sequence.dtype, "a sequence cannot hold both {} and {}", sequence.dtype,
          x->dtype());
  return sequence;
}

Sequence listed(Values tensors, DType dtype) {
  for (const Value* x : tensors) {
    require(x->dtype() == dtype, "a sequence cannot hold both {} and {}", dtype, x->dtype());
  }
  return {dtype, std::nullopt, std::move(tensors)};
}

const Value* to_number(Builder& b, const Value* x) {
  require(is_integer(x->dtype()) && product(x->shape()) == 1,
          "a position is one integer, but it is given {}", x->type);
  return b.reshape(b.cast(x, DType::Int64), {});
}

/// `given` counted from the start. It is at most `last`, and that if it is null.
Size position(Builder& b, Site& node, const Value* given, const Size& length, const Size& last) {
  given = given != nullptr ? to_number(b, given) : b.size(last);
  const Size at = node.size(b.select(b.less(given, 0), b.add(given, b.size(length)), given));
  if (given->constant && length.is_constant()) {
    require(at.constant() >= 0 && at.constant() <= last.constant(),
            "the position {} is out of range for a sequence of {}", node.size(given),
            counted(length.constant(), "tensor"));
  }
  const std::string why = "a position in a sequence";
  b.symbols().require({0, Requirement::Relation::AtMost, at, why});
  b.symbols().require({at, Requirement::Relation::AtMost, last, why});
  return at;
}

/// The place of a position in the sequence's tail, if it is known to lie there or at its end.
std::optional<std::int64_t> place_in_tail(const Sequence& sequence, const Size& position) {
  const Size place = position - length_of(sequence) + std::ssize(sequence.tail);
  return place.is_constant() && place.constant() >= 0 ? std::optional(place.constant())
                                                      : std::nullopt;
}

const Value* element(Builder& b, Site& node, const Sequence& sequence, const Value* given) {
  const Size length = length_of(sequence);
  if (given = to_number(b, given); !known_sizes(given)) {
    // That spares the host reading the position.
    if (const Value* rows = as_rows(b, pack(b, sequence))) return ops::row_at(b, rows, given);
  }
  const Size at = position(b, node, given, length, length - 1);
  if (const auto place = place_in_tail(sequence, at)) return sequence.tail.at(*place);
  return tensor_at(b, pack(b, sequence), at);
}

Values sequence_insert(Builder& b, Site& node) {
  const Value* x = node.input(1);
  Sequence sequence = admitting(sequence_input(node), x);
  const Size length = length_of(sequence);
  const Value* given = node.optional_input(2);
  const Size at = given != nullptr ? position(b, node, given, length, length) : length;
  if (const auto place = place_in_tail(sequence, at)) {
    sequence.tail.insert(sequence.tail.begin() + *place, x);
    return node.give({sequence});
  }
  const Packed all = pack(b, sequence);
  const Packed front = pack(b, {x->dtype(), subsequence(b, all, 0, at), {x}});
  return give(node, append(b, front, subsequence(b, all, at, length)));
}

Values sequence_erase(Builder& b, Site& node) {
  Sequence sequence = sequence_input(node);
  const Size length = length_of(sequence);
  const Size at = position(b, node, node.optional_input(1), length, length - 1);
  if (const auto place = place_in_tail(sequence, at)) {
    sequence.tail.erase(sequence.tail.begin() + *place);
    return node.give({sequence});
  }
  const Packed all = pack(b, sequence);
  const Packed front = subsequence(b, all, 0, at);
  return give(node, append(b, front, subsequence(b, all, at + 1, length)));
}

const Value* concat_from_sequence(Builder& b, Site& node) {
  Sequence sequence = sequence_input(node);
  auto axis = node.get<std::int64_t>("axis");
  const bool is_new = node.flag("new_axis");
  if (sequence.head) return concatenate(b, pack(b, sequence), axis, is_new);
  require(!sequence.tail.empty(), "the sequence is empty");
  axis = to_axis(axis, sequence.tail[0]->rank() + (is_new ? 1 : 0));
  for (const Value*& tensor : sequence.tail) {
    if (is_new) tensor = b.unsqueeze(tensor, {axis});
  }
  return b.concat(sequence.tail, axis);
}

/// Pieces of one length, but for the last, which may be shorter. Nothing if they cannot be listed.
std::optional<Shape> even_lengths(const Size& extent, const Size& length) {
  if (!extent.is_constant() || !length.is_constant()) return std::nullopt;
  const std::int64_t whole = extent.constant() / length.constant();
  if (whole > kMaxListed) return std::nullopt;
  Shape lengths(whole, length);
  if (extent != whole * length) lengths.push_back(extent - whole * length);
  return lengths;
}

/// The length of each piece, if `lengths` repeats one that is known and positive.
std::optional<std::int64_t> repeated_length(const Value* lengths) {
  if (produced_by<ops::Broadcast>(lengths) == nullptr) return std::nullopt;
  const std::optional<double> length = passes::number_in(lengths->producer->input(0));
  if (!length || *length < 1 || *length > kMaxExtent) return std::nullopt;
  return static_cast<std::int64_t>(*length);
}

/// For a vector of `lengths` whose own length varies.
Packed cut_by_lengths(Builder& b, const Value* x, std::int64_t axis, const Value* lengths) {
  const std::optional<std::int64_t> length = repeated_length(lengths);
  if (!length) return cut_into(b, x, axis, lengths);
  Shape shape = x->shape();
  shape[axis] = lengths->shape()[0] * *length;
  b.symbols().unify(x->shape()[axis], shape[axis], "the axis and the sum of the lengths");
  return cut_evenly(b, b.reshape(x, shape), axis, *length);
}

Values split_to_sequence(Builder& b, Site& node) {
  const Value* x = node.input(0);
  const Value* split = node.optional_input(1);
  const std::int64_t axis = to_axis(node.integer("axis", 0), x->rank());
  const bool keeps_axis = node.flag("keepdims", true) || split != nullptr;
  std::optional<Shape> lengths;
  if (split != nullptr && split->rank() > 0) {
    require(split->rank() == 1 && is_integer(split->dtype()),
            "the lengths must be a vector of integers, but are {}", split->type);
    if (!is_static(split->shape())) {
      return give(node, cut_by_lengths(b, x, axis, b.cast(split, DType::Int64)));
    }
    lengths = node.sizes(split);
  } else {
    const Size length = split != nullptr ? node.size(split) : 1;
    b.symbols().require({1, Requirement::Relation::AtMost, length,
                         "the length of the pieces, which must be positive"});
    lengths = even_lengths(x->shape()[axis], length);
    if (!lengths) {
      return give(node, keeps_axis ? cut_evenly(b, x, axis, length)
                                   : pack_rows(b, move_axis(b, x, axis, 0)));
    }
  }
  Values pieces = ops::split(b, x, axis, *lengths);
  for (const Value*& piece : pieces) {
    if (!keeps_axis) piece = b.squeeze(piece, {axis});
  }
  return node.give({listed(pieces, x->dtype())});
}

/// What a SequenceMap's body gives for `x`, which stands for its first input.
Values map_one(Builder& b, Site& node, const Value* x) {
  Items arguments = node.items();
  arguments[0] = x;
  return node.inline_graph(b, "body", to_tensors(arguments, "each input"));
}

/// Whether each row of each of its results depends on that row alone of a tensor like `rows`.
bool maps_rows_apart(Builder& b, Site& node, const Value* rows) {
  Graph scratch(b.symbols());
  Builder probe(scratch);
  Type type = rows->type;
  const Size count = type.shape[0] = scratch.symbols().fresh("rows");
  const Value* x = scratch.add_input("rows", type);
  // A loop's body is a graph that has all that it reads among its inputs.
  ops::loop(probe, count, {x}, [&](Builder& inner, const Value*, Values given) {
    std::ranges::copy(map_one(inner, node, given[0]), std::back_inserter(given));
    return given;
  });
  const Graph& body = *scratch.nodes().back().bodies.at(0);
  const auto is_given = [&](const passes::Claim& claim) {
    if (claim.value == body.inputs()[1]) return claim.rows == passes::RowAxis();
    return !claim.rows && std::ranges::count(body.inputs(), claim.value) > 0;
  };
  const auto is_apart = [&](const Output& result) {
    return result.value->rank() > 0 && result.value->shape()[0] == count &&
           !passes::refute_rows(body, count, {result.value, passes::RowAxis()}, is_given);
  };
  const auto limits_rows = [&](const Requirement& one) {
    return one.symbols().contains(to_text(count));
  };
  return std::ranges::none_of(body.symbols().requirements(), limits_rows) &&
         std::ranges::all_of(body.outputs(), is_apart);
}

/// Applies the body once, to the rows of all the tensors, where that gives the same.
std::optional<Items> map_at_once(Builder& b, Site& node) {
  const auto is_tensor = [](const Item& item) {
    return std::holds_alternative<const Value*>(item);
  };
  if (!std::ranges::all_of(std::span(node.items()).subspan(1), is_tensor)) return std::nullopt;
  const Packed packed = pack(b, sequence_input(node));
  const Value* rows = joined_rows(b, packed);
  try {
    if (rows == nullptr || !maps_rows_apart(b, node, rows)) return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // The body needs its own number of rows.
  } catch (const RanksDiffer&) {
    return std::nullopt;
  }
  Items results;
  for (const Value* y : map_one(b, node, rows)) {
    results.emplace_back(Sequence{y->dtype(), cut_like(b, y, packed)});
  }
  return results;
}

Values sequence_map(Builder& b, Site& node) {
  node.ignore("body");
  Size length = length_of(sequence_input(node));
  for (const Item& item : node.items()) {
    if (const auto* sequence = std::get_if<Sequence>(&item)) {
      length = b.symbols().unify(length, length_of(*sequence), "the lengths of its sequences");
    }
  }
  const auto step = [&](Builder& inner, const Value* index, Items results) {
    Site site = node.within(inner);
    Values arguments;
    for (const Item& item : node.items()) {
      const auto* sequence = std::get_if<Sequence>(&item);
      arguments.push_back(sequence != nullptr ? element(inner, site, *sequence, index)
                                              : to_tensor(item, "each input"));
    }
    const Values given = node.inline_graph(inner, "body", arguments);
    require(given.size() == results.size(), "its body has {}, but needs {}",
            counted(given.size(), "output"), results.size());
    for (std::size_t output = 0; output < given.size(); ++output) {
      auto& result = std::get<Sequence>(results[output]);
      result = admitting(std::move(result), given[output]);
      result.tail.push_back(given[output]);
    }
    return Iteration{std::move(results)};
  };
  Items results(node.output_count(), Sequence());
  if (!length.is_constant() || length.constant() > kMaxListed) {
    if (const std::optional<Items> all = map_at_once(b, node)) return node.give(*all);
    return node.give(loop_items(b, length, results, step).states);
  }
  for (std::int64_t index = 0; index < length.constant(); ++index) {
    results = step(b, b.size(index), std::move(results)).states;
  }
  return node.give(results);
}

Values optional_get_element(Builder& b, Site& node) {
  const std::string complaint = "the optional is empty";
  const Item item = node.item(0);
  require(!std::holds_alternative<Nothing>(item), "{}", complaint);
  return node.give({expecting(b, content_of(item), node.decided(presence_of(b, item)), complaint)});
}

}  // namespace

void add_sequences(Importers& table) {
  table.add("ConcatFromSequence", concat_from_sequence);
  table.add("SequenceAt", [](Builder& b, Site& node) {
    return element(b, node, sequence_input(node), node.input(1));
  });
  table.add("SequenceConstruct", [](Builder&, Site& node) {
    return node.give({listed(node.inputs(), node.input(0)->dtype())});
  });
  table.add("SequenceEmpty", [](Builder&, Site& node) {
    return node.give({Sequence{to_dtype(node.integer("dtype", type_code("FLOAT")))}});
  });
  table.add("SequenceErase", sequence_erase);
  table.add("SequenceInsert", sequence_insert);
  table.add("SequenceLength",
            [](Builder& b, Site& node) { return b.size(length_of(sequence_input(node))); });
  table.add("SequenceMap", sequence_map);
  table.add("SplitToSequence", split_to_sequence);

  table.add("Identity", [](Builder&, Site& node) {
    require(node.input_count() == 1, "it takes one input");
    return node.give(node.items());
  });
  table.add("Optional", [](Builder&, Site& node) {
    node.ignore("type");
    return node.give({node.item(0)});
  });
  table.add("OptionalGetElement", optional_get_element);
  table.add("OptionalHasElement",
            [](Builder& b, Site& node) { return presence_of(b, node.item(0)); });
}

}  // namespace offramp::onnx
