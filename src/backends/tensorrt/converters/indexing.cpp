#include "ops/indexing.h"

#include <algorithm>

#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/converters/bytes.h"
#include "backends/tensorrt/converters/extremes.h"
#include "backends/tensorrt/converters/indices.h"
#include "tensor/elements.h"

namespace offramp::tensorrt {
namespace {

using layers::GatherMode;
using layers::ScatterMode;

// Each round copies the data.
constexpr std::size_t kMaxRounds = 16;

Support check_reads(const Node& node, const Indices& indices) {
  const Support support = bytes_or_wider(node);
  return support ? indices.check() : support;
}

Support check(const ops::Gather& op, const Node& node) {
  return check_reads(node, Indices::along(node, op.axis));
}

NetTensors convert(const ops::Gather& op, const Node& node, Net& net) {
  const NetTensor data = net.input(0);
  // TensorRT counts from the end by itself, but only on an axis of fixed extent.
  const NetTensor indices = data.shape()[op.axis].is_constant()
                                ? net.input(1)
                                : Indices::along(node, op.axis).for_reading(net);
  return {net.add(layers::Gather{GatherMode::Default, op.axis}, {data, indices},
                  held_type(net.result()))};
}

Support check(const ops::GatherElements& op, const Node& node) {
  return check_reads(node, Indices::along(node, op.axis));
}

NetTensors convert(const ops::GatherElements& op, const Node& node, Net& net) {
  const NetTensors inputs = {net.input(0), Indices::along(node, op.axis).for_reading(net)};
  return {net.add(layers::Gather{GatherMode::Element, op.axis}, inputs, held_type(net.result()))};
}

/// `picked` is the shape of the result.
NetTensor gather_nd(Net& net, NetTensor data, const NetTensor& indices, std::int64_t batch_axes,
                    const Shape& picked) {
  Type result = {data.dtype(), picked};
  // TensorRT needs two axes after the batch.
  if (data.rank() - batch_axes < 2) {
    Shape longer = data.shape();
    longer.emplace_back(1);
    data = reshape(net, data, longer);
    result.shape.emplace_back(1);
  }
  const layers::Gather layer = {GatherMode::Nd, batch_axes};
  return reshape(net, net.add(layer, {data, indices}, result), picked);
}

Support check(const ops::GatherNd& op, const Node& node) {
  return check_reads(node, Indices::coordinates(node, op.batch_axes));
}

NetTensors convert(const ops::GatherNd& op, const Node& node, Net& net) {
  const NetTensor data = net.input(0);
  const NetTensor indices = Indices::coordinates(node, op.batch_axes).for_reading(net);
  return {gather_nd(net, data, indices, op.batch_axes, net.result().shape)};
}

/// Updates that all go to different places, so that TensorRT can write them at once.
struct Round {
  Dims updates;
  Dims coordinates;
};

std::vector<Round> in_rounds(const std::vector<Dims>& places) {
  std::vector<Round> rounds;
  std::map<Dims, std::size_t> writes;
  for (std::int64_t update = 0; update < std::ssize(places); ++update) {
    const Dims& place = places[update];
    const std::size_t turn = writes[place]++;
    if (turn == rounds.size()) rounds.emplace_back();
    rounds[turn].updates.push_back(update);
    rounds[turn].coordinates.insert(rounds[turn].coordinates.end(), place.begin(), place.end());
  }
  return rounds;
}

Support check_scatter(ops::ScatterKind kind, const Node& node, const Indices& indices) {
  if (Support support = check_reads(node, indices); !support || kind == ops::ScatterKind::Replace) {
    return support;
  }
  const std::optional<std::vector<Dims>> places = indices.places();
  if (!places || node.input(0)->dtype() == DType::Bool) {
    return declined("TensorRT scatters with {} only numbers, to places known while compiling",
                    kind);
  }
  if (const std::size_t most = in_rounds(*places).size(); most > kMaxRounds) {
    return declined("it combines {} updates in one place, and TensorRT is given at most {}", most,
                    kMaxRounds);
  }
  return accepted();
}

NetTensor combine(Net& net, ops::ScatterKind kind, const NetTensor& old, const NetTensor& given) {
  if (kind == ops::ScatterKind::Add) return elementwise(net, Operation::Sum, old, given);
  if (kind == ops::ScatterKind::Mul) return elementwise(net, Operation::Prod, old, given);
  const NetTensor result = elementwise(net, parse_enum<Operation>(to_text(kind)), old, given);
  return is_float(old.dtype()) ? with_nan_of(net, old, with_nan_of(net, given, result)) : result;
}

/// TensorRT can only replace, so each round reads what is there, combines it and writes it back.
NetTensor combine_at(Net& net, const Node& node, ops::ScatterKind kind,
                     const std::vector<Dims>& places) {
  NetTensor data = widened(net, node.input(0));
  if (places.empty()) return net.input(0);
  const auto depth = std::ssize(places[0]);
  Type slices = {data.dtype(), Shape(data.shape().begin() + depth - 1, data.shape().end())};
  slices.shape[0] = std::ssize(places);
  const NetTensor updates = reshape(net, widened(net, node.input(2)), slices.shape);
  for (const Round& round : in_rounds(places)) {
    const auto count = std::ssize(round.updates);
    slices.shape[0] = count;
    const NetTensor at = net.constant(make_tensor(DType::Int64, {count, depth}, round.coordinates));
    const NetTensor which = net.constant(make_tensor(DType::Int64, {count}, round.updates));
    const NetTensor old = gather_nd(net, data, at, 0, slices.shape);
    const NetTensor given = net.add(layers::Gather(), {updates, which}, slices);
    const NetTensor combined = combine(net, kind, old, given);
    data = net.add(layers::Scatter{ScatterMode::Nd}, {data, at, combined}, data.type);
  }
  return wrapped(net, data, net.result().dtype);
}

NetTensor replace_at(Net& net, const Node& node, const layers::Scatter& layer, NetTensor indices) {
  const NetTensor data = widened(net, node.input(0));
  NetTensor updates = widened(net, node.input(2));
  // TensorRT's updates have at least one axis.
  if (updates.rank() == 0) {
    updates = with_rank(net, updates, 1);
    indices = with_rank(net, indices, 2);
  }
  return narrowed(net, net.add(layer, {data, indices, updates}, data.type), net.result().dtype);
}

Support check(const ops::ScatterElements& op, const Node& node) {
  return check_scatter(op.kind, node, Indices::along(node, op.axis));
}

NetTensors convert(const ops::ScatterElements& op, const Node& node, Net& net) {
  const Indices indices = Indices::along(node, op.axis);
  if (op.kind != ops::ScatterKind::Replace)
    return {combine_at(net, node, op.kind, *indices.places())};
  return {replace_at(net, node, {ScatterMode::Element, op.axis}, indices.for_writing(net))};
}

Support check(const ops::ScatterNd& op, const Node& node) {
  return check_scatter(op.kind, node, Indices::coordinates(node, 0));
}

NetTensors convert(const ops::ScatterNd& op, const Node& node, Net& net) {
  const Indices indices = Indices::coordinates(node, 0);
  if (op.kind != ops::ScatterKind::Replace)
    return {combine_at(net, node, op.kind, *indices.places())};
  return {replace_at(net, node, {ScatterMode::Nd}, indices.for_writing(net))};
}

}  // namespace

void add_indexing(Converters& table) {
  constexpr auto kTakes = Converters::Takes::StorageTypes;
  table.add<ops::Gather>(check, convert, kTakes);
  table.add<ops::GatherElements>(check, convert, kTakes);
  table.add<ops::GatherNd>(check, convert, kTakes);
  table.add<ops::ScatterElements>(check, convert, kTakes);
  table.add<ops::ScatterNd>(check, convert, kTakes);
}

}  // namespace offramp::tensorrt
