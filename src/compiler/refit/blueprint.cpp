#include "compiler/refit/blueprint.h"

#include <algorithm>
#include <array>

#include "compiler/extensions.h"
#include "compiler/refit/derivations.h"
#include "compiler/refit/lora.h"
#include "compiler/refit/new_weights.h"
#include "import/onnx/item_flow.h"
#include "ir/constants.h"
#include "ir/text/text.h"
#include "ops/operators.h"
#include "passes/rewrite.h"
#include "support/json.h"
#include "support/log.h"
#include "support/nesting.h"
#include "tensor/elements.h"
#include "tensor/repeats.h"

namespace offramp {
namespace {

constexpr const char* kKey = "refit";

/// Which weights are withheld from the importer: those with more elements than this.
struct Threshold {
  std::int64_t floats;
  std::int64_t others;
};

// Small tensors may be shapes, axes or scales, of which the importer makes a better graph if it
// knows them. So each threshold is tried only if the one before spoils the graph.
constexpr auto kThresholds = std::to_array<Threshold>({{0, 8}, {8, 8}, {8, 4096}, {4096, 4096}});

/// Those that went into an operand or an output.
std::set<std::string> weights_read_by(const Graph& graph) {
  std::set<const Origin*> seen;
  std::vector<const Origin*> origins;
  for_each_constant(graph, [&](const Constant& constant) {
    if (constant.origin) collect_origins(*constant.origin, seen, origins);
  });
  std::set<std::string> names;
  for (const Origin* origin : origins) {
    if (origin->weight) names.insert(*origin->weight);
  }
  return names;
}

/// What two models of one structure have in common, whatever their nodes are called.
std::string outline_of(const Graph& skeleton) {
  std::vector<Bytes> blobs;
  std::string text = print_graph(skeleton, operators(), {.provenance = false, .blobs = &blobs});
  for (std::size_t index = 0; index < blobs.size(); ++index) {
    text += fmt::format("blob {} has the hash {:016x}\n", index, hash_bytes(blobs[index].view()));
  }
  return text;
}

/// A program may ask more of a call than the model that it is refitted from does.
std::string without_further_requirements(std::string_view ours, std::string_view theirs) {
  std::string kept;
  while (!ours.empty()) {
    const std::string_view line = ours.substr(0, std::min(ours.find('\n'), ours.size() - 1) + 1);
    ours.remove_prefix(line.size());
    if (!line.starts_with("  require ") || theirs.find(line) != std::string_view::npos)
      kept += line;
  }
  return kept;
}

void expect_same_outline(std::string_view ours, std::string_view theirs) {
  if (ours == theirs) return;
  const std::size_t place = std::ranges::mismatch(ours, theirs).in1 - ours.begin();
  const std::size_t start = ours.substr(0, place).rfind('\n') + 1;
  const auto line_of = [&](std::string_view text) {
    constexpr std::size_t kMaxShown = 200;
    text.remove_prefix(std::min(text.find_first_not_of(' ', start), text.size()));
    return text.substr(0, std::min(text.find('\n'), kMaxShown));
  };
  fail(
      "the model has another structure\n  the program has: {}\n  the model has:   {}\n"
      "  hint: compile it instead",
      line_of(ours), line_of(theirs));
}

}  // namespace

Blueprint::Blueprint(const Graph& skeleton, std::set<std::string> withheld, WeightTable table)
    : withheld_(std::move(withheld)), table_(std::move(table)) {
  text_ = Bytes(print_graph(skeleton, operators(), {.blobs = &constants_}));
  for (auto& [name, tensor] : table_.values) {
    if (withheld_.contains(name)) continue;
    const Dims shape = tensor.shape();
    tensor = without_repeats(tensor);
    if (tensor.shape() != shape) table_.repeated[name] = shape;
  }
}

Blueprint Blueprint::of(const ModelSource& source, const Options& options,
                        std::string* convention) {
  // An import with nothing withheld shows which weights are data, and which sizes are known.
  std::set<std::string> operands;
  std::map<std::string, std::pair<bool, std::int64_t>> sizes;
  std::size_t symbols = 0;
  std::size_t failing_branches = 0;
  std::map<std::string, Bytes> storages;
  {
    WeightLedger ledger;
    const Graph plain = import_model(source, options, find_extension, convention);
    operands = weights_read_by(plain);
    symbols = plain.symbols().ranges().size();
    failing_branches = onnx::find_failing_branches(plain).count();
    storages = std::move(ledger.storages);
    for (const auto& [name, tensor] : ledger.table.values) {
      sizes[name] = {is_float(tensor.dtype()), tensor.element_count()};
    }
  }

  std::string obstacle;
  for (const auto [floats, others] : kThresholds) {
    std::set<std::string> withheld;
    for (const auto& [name, size] : sizes) {
      const auto [is_real, count] = size;
      if (operands.contains(name) && count > (is_real ? floats : others)) withheld.insert(name);
    }
    try {
      WeightLedger ledger(withheld);
      ledger.storages = storages;
      const Graph skeleton = import_model(source, options, find_extension);
      require(skeleton.symbols().ranges().size() <= symbols, "sizes depend on their values");
      require(onnx::find_failing_branches(skeleton).count() <= failing_branches,
              "a branch needs their values");
      return {skeleton, std::move(withheld), std::move(ledger.table)};
    } catch (const Error& error) {
      obstacle = error.what();
      log(LogLevel::Info, "not all of {} can be refitted: {}", counted(withheld.size(), "weight"),
          obstacle);
    }
  }
  fail("refittable is set, but the model cannot be imported apart from its weights: {}", obstacle);
}

void Blueprint::share_memory_with(const Graph& prepared) { point_into_constants(table_, prepared); }

Graph Blueprint::skeleton() const { return parse_graph(text_.view(), operators(), constants_); }

Graph Blueprint::graph() const {
  return rewrite(skeleton(), [&](Builder& builder, const Node& node) -> std::optional<Values> {
    const std::string* name = withheld_weight(node);
    if (name == nullptr) return std::nullopt;
    const auto weight = table_.values.find(*name);
    require(weight != table_.values.end(), "the weight {} is missing", in_quotes(*name));
    return Values{builder.graph().add_constant(Constant::weight(*name, weight->second))};
  });
}

Blueprint Blueprint::with(const NamedTensors& weights) const {
  Blueprint result = *this;
  for (auto& [name, tensor] : accept_weights(with_lora_added(weights, table_), table_, withheld_)) {
    result.table_.values[name] = std::move(tensor);
  }
  return result;
}

Blueprint Blueprint::with(const ModelSource& model, const Options& options) const {
  const Graph ours = skeleton();
  WeightLedger ledger(withheld_);
  for (const Value* input : ours.inputs()) {
    for (std::size_t axis = 0; axis < input->shape().size(); ++axis) {
      if (ours.symbols().bounds(input->shape()[axis]).min > 1) continue;
      ledger.admits_one[input->name].insert(axis);
    }
  }
  const Graph theirs = import_model(model, options, find_extension);
  // A weight's name says more than a line of the graph, so weights are checked first.
  const WeightsByName& weights = ledger.table.values;
  Blueprint result = with(NamedTensors(weights.begin(), weights.end()));
  const std::string outline = outline_of(Blueprint(theirs, {}, {}).skeleton());
  expect_same_outline(without_further_requirements(outline_of(ours), outline), outline);
  return result;
}

// A header in JSON, the skeleton's text, each weight in the header's order, and the constants.
std::vector<Bytes> Blueprint::to_blobs() const {
  nlohmann::json header = {
      {"weights", nlohmann::json::array()}, {"ties", table_.ties}, {"unused", table_.unused}};
  std::vector<Bytes> blobs = {{}, text_};
  for (const auto& [name, tensor] : table_.values) {
    header["weights"].push_back({{"name", name},
                                 {"dtype", to_text(tensor.dtype())},
                                 {"shape", table_.shape_of(name)},
                                 {"repeats", table_.repeated.contains(name)},
                                 {"fixed", !withheld_.contains(name)}});
    blobs.emplace_back(bytes_of(tensor), std::make_shared<Tensor>(tensor));
  }
  blobs.insert(blobs.end(), constants_.begin(), constants_.end());
  try {
    blobs[0] = Bytes(header.dump());
  } catch (const Json::exception&) {
    fail("refittable needs the names of the weights to be UTF-8");
  }
  return blobs;
}

void Blueprint::add_to(ProgramFile& file, const Graph& prepared) const {
  file.artifacts[kKey] = to_blobs();
  file.derivations = find_derivations(prepared, table_);
}

std::optional<Blueprint> Blueprint::take_from(Artifacts& saved) {
  const auto entry = saved.extract(kKey);
  if (!entry) return std::nullopt;
  const std::vector<Bytes>& blobs = entry.mapped();
  try {
    const auto header = nlohmann::json::parse(shallow_json(blobs.at(0).view()));
    Blueprint result;
    result.text_ = blobs.at(1);
    header.at("ties").get_to(result.table_.ties);
    header.at("unused").get_to(result.table_.unused);
    std::size_t next = 2;
    for (const auto& weight : header.at("weights")) {
      const auto name = weight.at("name").get<std::string>();
      const Bytes& blob = blobs.at(next++);
      const bool is_fixed = weight.at("fixed");
      Dims shape = weight.at("shape");
      if (is_fixed && weight.value("repeats", false)) result.table_.repeated[name].swap(shape);
      const Tensor tensor(parse_dtype(weight.at("dtype").get<std::string>()), shape,
                          const_cast<char*>(blob.data()), Device::Host, blob.owner());
      require(tensor.byte_count() == blob.size(), "{} has the wrong size", in_quotes(name));
      result.table_.values[name] = tensor;
      if (!is_fixed) result.withheld_.insert(name);
    }
    std::ranges::copy(std::span(blobs).subspan(next), std::back_inserter(result.constants_));
    return result;
  } catch (const std::exception& error) {
    fail("what it keeps for refit cannot be read: {}", error.what());
  }
}

}  // namespace offramp
