#include "provider/division.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "compiler/extensions.h"
#include "compiler/model_source.h"
#include "compiler/options/profiles.h"
#include "tensor/elements.h"

namespace offramp::provider {
namespace {

using Positions = std::vector<std::size_t>;

onnx::ParsedModel model_of(const Piece& piece, const Offer& offer, Tensor (*take)(const Tensor&)) {
  const auto model = std::make_shared<onnx::Model>();
  std::size_t bytes = 0;
  model->opsets = offer.opsets;
  model->graph.inputs = piece.inputs;
  model->graph.outputs = piece.outputs;
  for (const std::size_t node : piece.nodes) model->graph.nodes.push_back(offer.nodes[node]);
  for (const std::string& name : piece.inputs) model->inputs.push_back(offer.types.at(name));
  for (const std::string& name : piece.weights) {
    model->graph.initializers.emplace_back(name, take(offer.weights.at(name)));
    bytes += offer.weights.at(name).byte_count();
  }
  for (const std::string& name : piece.outputs) {
    if (const auto& shape = offer.types.at(name).shape) model->output_shapes[name] = *shape;
  }
  return {model, bytes};
}

/// A node's turn counts how often a path to it has gone from our nodes to others. Our nodes of one
/// turn are a piece, so that pieces cannot form a cycle. Refusing a node changes no earlier turn.
class Divider {
 public:
  Divider(Offer& offer, const Options& options)
      : offer_(offer),
        options_(options),
        given_shapes_(spanning_ranges(options)),
        reads_(offer.nodes.size()),
        producers_(offer.nodes.size()) {
    for (std::size_t position = 0; position < offer.nodes.size(); ++position) {
      const onnx::NodeDef& node = offer.nodes[position];
      std::vector<std::string>& reads = reads_[position] = node.inputs;
      reads.insert(reads.end(), node.captures.begin(), node.captures.end());
      std::erase(reads, "");
      for (const std::string& name : reads) {
        readers_[name].push_back(position);
        if (producer_.contains(name)) producers_[position].push_back(producer_.at(name));
      }
      for (const std::string& name : node.outputs) {
        if (!name.empty()) producer_[name] = position;
      }
    }
  }

  std::vector<Piece> run() {
    std::vector<Piece> pieces;
    for (Positions nodes; !(nodes = next_turn()).empty();) {
      const std::size_t refused = offer_.refusals.size();
      const auto stands = [&] { return offer_.refusals.size() == refused; };
      check_inputs(nodes);
      if (stands()) check_outputs(nodes);
      if (!stands()) continue;
      Piece piece = piece_of(nodes);
      check_import(piece);
      if (!stands()) continue;
      placed_.insert(nodes.begin(), nodes.end());
      pieces.push_back(std::move(piece));
    }
    return pieces;
  }

 private:
  bool is_ours(std::size_t node) const { return !offer_.refusals.contains(node); }

  /// The earliest that is no piece yet.
  Positions next_turn() const {
    std::vector<int> turns(offer_.nodes.size());
    std::map<int, Positions> waiting;
    for (std::size_t node = 0; node < turns.size(); ++node) {
      for (const std::size_t producer : producers_[node]) {
        const bool leaves_us = is_ours(producer) && !is_ours(node);
        turns[node] = std::max(turns[node], turns[producer] + (leaves_us ? 1 : 0));
      }
      if (is_ours(node) && !placed_.contains(node)) waiting[turns[node]].push_back(node);
    }
    return waiting.empty() ? Positions() : waiting.begin()->second;
  }

  bool is_among(const Positions& nodes, std::size_t node) const {
    return is_ours(node) && std::ranges::binary_search(nodes, node);
  }

  bool enters(const Positions& nodes, const std::string& name) const {
    return !producer_.contains(name) || !is_among(nodes, producer_.at(name));
  }

  bool leaves(const Positions& nodes, const std::string& name) const {
    const auto is_outside = [&](std::size_t reader) { return !is_among(nodes, reader); };
    return offer_.outputs.contains(name) ||
           (readers_.contains(name) && std::ranges::any_of(readers_.at(name), is_outside));
  }

  void refuse(std::size_t node, std::string_view reason) {
    offer_.refusals.emplace(node, fmt::format("{}: {}", offer_.nodes[node].source, reason));
  }

  void refuse_for_type(std::size_t node, const std::string& name) {
    refuse(node, fmt::format("{} would pass between Offramp and ONNX Runtime, but is no tensor of "
                             "numbers",
                             in_quotes(name)));
  }

  void check_inputs(const Positions& nodes) {
    for (const std::size_t node : nodes) {
      for (const std::string& name : reads_[node]) {
        if (offer_.weights.contains(name) || !enters(nodes, name)) continue;
        if (!offer_.types.contains(name)) {
          refuse_for_type(node, name);
        } else if (!offer_.types.at(name).shape && !given_shapes_.contains(name)) {
          refuse(node, fmt::format("the rank of {} is not known", in_quotes(name)));
        }
      }
    }
  }

  void check_outputs(const Positions& nodes) {
    for (const std::size_t node : std::views::reverse(nodes)) {
      for (const std::string& name : offer_.nodes[node].outputs) {
        if (leaves(nodes, name) && !offer_.types.contains(name)) refuse_for_type(node, name);
      }
    }
  }

  Piece piece_of(const Positions& nodes) const {
    Piece piece = {nodes};
    std::set<std::string> seen;
    for (const std::size_t node : nodes) {
      for (const std::string& name : reads_[node]) {
        if (!enters(nodes, name) || !seen.insert(name).second) continue;
        (offer_.weights.contains(name) ? piece.weights : piece.inputs).push_back(name);
      }
      for (const std::string& name : offer_.nodes[node].outputs) {
        if (leaves(nodes, name)) piece.outputs.push_back(name);
      }
    }
    return piece;
  }

  void check_import(const Piece& piece) try {
    const auto borrow = [](const Tensor& weight) { return weight; };
    const Graph graph =
        import_model(model_of(piece, offer_, borrow), options_for(piece, options_), find_extension);
    std::vector<const Output*> outputs;
    for (const std::string& name : piece.outputs) {
      const auto output = std::ranges::find(graph.outputs(), name, &Output::name);
      const DType declared = offer_.types.at(name).dtype;
      if (output == graph.outputs().end() || output->value->dtype() != declared) {
        return refuse(
            producer_.at(name),
            fmt::format("{} would not be a tensor of {} with one rank", in_quotes(name), declared));
      }
      outputs.push_back(&*output);
    }
    for (const Output* output : outputs) learn_rank(*output);
  } catch (const OptionError&) {
    throw;
  } catch (const std::exception& error) {
    for (const std::size_t node : culprits(error, piece)) offer_.refusals[node] = error.what();
  }

  Positions culprits(const std::exception& error, const Piece& piece) const {
    if (const auto* of_node = dynamic_cast<const onnx::NodeError*>(&error)) {
      for (const std::string& name : of_node->outputs) {
        if (!enters(piece.nodes, name)) return {producer_.at(name)};
      }
    }
    return piece.nodes;
  }

  void learn_rank(const Output& output) {
    auto& shape = offer_.types.at(output.name).shape;
    if (shape) return;
    shape.emplace();
    for (const Size& extent : output.value->shape()) {
      shape->push_back(extent.is_constant() ? DeclaredInput::Extent(extent.constant()) : "");
    }
  }

  Offer& offer_;
  const Options& options_;
  ShapeRanges given_shapes_;
  std::vector<std::vector<std::string>> reads_;
  std::vector<Positions> producers_;  // Of what each node reads.
  std::unordered_map<std::string, std::size_t> producer_;
  std::unordered_map<std::string, Positions> readers_;
  std::set<std::size_t> placed_;
};

}  // namespace

std::vector<Piece> divide(Offer& offer, const Options& options) {
  return Divider(offer, options).run();
}

onnx::ParsedModel model_of(const Piece& piece, const Offer& offer) {
  return model_of(piece, offer, copy_of);
}

Options options_for(const Piece& piece, Options options) {
  const auto is_foreign = [&](const auto& range) {
    return std::ranges::count(piece.inputs, range.first) == 0;
  };
  std::erase_if(options.shapes, is_foreign);
  for (ShapeRanges& profile : options.profiles) std::erase_if(profile, is_foreign);
  std::erase_if(options.profiles, [](const ShapeRanges& profile) { return profile.empty(); });
  if (options.shapes.empty() && options.profiles.empty()) options.grow_profiles = false;
  return options;
}

}  // namespace offramp::provider
