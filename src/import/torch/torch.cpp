#include "import/torch/torch.h"

#include <algorithm>

#include "fold/meter.h"
#include "import/inputs.h"
#include "import/torch/convention.h"
#include "import/torch/expression.h"
#include "import/torch/guards.h"
#include "import/torch/operators/sparse.h"
#include "import/torch/scope.h"
#include "import/torch/sharing.h"
#include "import/torch/weights.h"
#include "import/weight_ledger.h"
#include "tensor/repeats.h"

namespace offramp::torch {
namespace {

using Files = std::set<std::string>;

// PyTorch compresses nothing, but people do zip an archive again.
constexpr std::size_t kAlwaysUnpacked = 64'000'000;

Range to_range(const SymbolDef& symbol) {
  constexpr std::int64_t kGuessedMax = 1024;
  Range range;
  range.max = std::clamp<std::int64_t>(symbol.max.value_or(kMaxExtent), 0, kMaxExtent);
  range.min = std::clamp<std::int64_t>(symbol.min.value_or(0), 0, range.max);
  // The first engine covers a range that is no wider than the default guess, and any example.
  if (symbol.example && range.max > 0 &&
      (range.max <= kGuessedMax || *symbol.example > kGuessedMax)) {
    if (!symbol.is_appended_to) range.min = std::max<std::int64_t>(range.min, 1);
    range.opt = std::clamp(*symbol.example, range.min, range.max);
  }
  return range;
}

bool is_given_one(const ShapeRanges& shapes, const std::string& input, std::size_t axis) {
  if (const WeightLedger* refit = WeightLedger::current()) {
    const auto axes = refit->admits_one.find(input);
    if (axes != refit->admits_one.end() && axes->second.contains(axis)) return true;
  }
  const auto given = shapes.find(input);
  if (given == shapes.end()) return false;
  const Dims& least = given->second.min.empty() ? given->second.opt : given->second.min;
  return axis < least.size() && least[axis] == 1;
}

/// Tracing assumes that a size is at least 2, and records so. Only the user can vouch for 1.
void admit_ones(Program& program, const ShapeRanges& shapes) {
  const Convention convention(program);
  const GraphDef& graph = program.graph;
  for (const auto& [place, port] : convention.inputs()) {
    const std::string* name = graph.inputs[place].name();
    if (name == nullptr || !graph.tensors.contains(*name)) continue;
    const std::vector<Extent>& extents = graph.tensor(*name).sizes;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      const auto* text = std::get_if<std::string>(&extents[axis]);
      const auto symbol = text != nullptr ? sole_symbol(*text) : std::nullopt;
      if (symbol && program.symbols[*symbol].min == 2 && is_given_one(shapes, port, axis)) {
        program.symbols[*symbol].min = 1;
      }
    }
  }
}

/// Every `Dim` includes 0 unless it is told otherwise, which few mean. It is meant for the length
/// of the first part of a concatenation, if the result has more.
void find_appended_sizes(Program& program) {
  const GraphDef& graph = program.graph;
  for (const NodeDef& node : graph.nodes) {
    if (!node.name.ends_with("cat") || node.inputs.empty() || node.outputs.empty()) continue;
    const auto* parts = std::get_if<ArgumentDef::List>(&node.inputs[0].argument.value);
    if (parts == nullptr || !graph.tensors.contains(node.outputs[0])) continue;
    const std::vector<Extent>& whole = graph.tensor(node.outputs[0]).sizes;
    for (const ArgumentDef& part : *parts) {
      const auto first = part.name() ? graph.tensors.find(*part.name()) : graph.tensors.end();
      if (first == graph.tensors.end() || first->second.sizes.size() != whole.size()) continue;
      for (std::size_t axis = 0; axis < whole.size(); ++axis) {
        const Extent& extent = first->second.sizes[axis];
        const auto* text = extent != whole[axis] ? std::get_if<std::string>(&extent) : nullptr;
        const auto symbol = text != nullptr ? sole_symbol(*text) : std::nullopt;
        if (symbol) program.symbols[*symbol].is_appended_to = true;
      }
      break;
    }
  }
}

/// Imports the program, given the files of the weights that it changes.
class Attempt {
 public:
  Attempt(const Program& program, const Sharing& sharing, Weights& weights,
          const Files& state_files)
      : program_(program),
        sharing_(sharing),
        weights_(weights),
        state_files_(state_files),
        convention_(program),
        sizes_(program),
        arguments_(program.inputs.size()) {}

  Imported run(const ShapeRanges& shapes, const Hook& hook) {
    add_inputs(shapes);
    assume_guards();
    add_weights();
    Items results = Scope(builder_, program_.graph, {hook, sizes_, assertions_}).run(arguments_);
    add_outputs(results);
    require(std::ranges::none_of(sparse_weights_, &Alias::was_written),
            "the model writes to a sparse buffer, which is not supported");
    assume_copies();
    require_layouts();
    return {std::move(graph_), convention_.describe()};
  }

  Files written_files() const {
    Files files;
    for (const auto& [place, tensor] : placed_) {
      if (tensor.was_written()) files.insert(place.file);
    }
    return files;
  }

 private:
  const std::string* name_of(std::size_t input) const {
    return program_.graph.inputs[input].name();
  }

  void add_inputs(const ShapeRanges& shapes) {
    const GraphDef& source = program_.graph;
    std::vector<std::size_t> places;
    std::vector<DeclaredInput> declared;
    std::map<std::string, std::string> names;
    DeclaredLimits limits = {
        .hint = "export it with dynamic_shapes, from an example in which that size is at least 2"};
    for (const auto& [place, name] : convention_.inputs()) {
      if (name_of(place) == nullptr) continue;
      places.push_back(place);
      DeclaredInput& input = declared.emplace_back(name);
      auto& shape = input.shape.emplace();
      if (source.numbers.contains(*name_of(place))) {
        input.dtype = source.numbers.at(*name_of(place)).dtype;
        continue;
      }
      const TensorDef tensor = source.tensor(*name_of(place)).as_reals();
      input.dtype = tensor.dtype();
      for (const Extent& extent : tensor.sizes) {
        if (const auto* text = std::get_if<std::string>(&extent)) {
          // A size is named after the first axis that has it.
          const auto named = names.emplace(*text, fmt::format("{}:{}", name, shape.size())).first;
          limits.ranges[named->second] = to_range(sizes_.range_of(extent));
          shape.emplace_back(named->second);
        } else {
          require(std::get<std::int64_t>(extent) >= 0, "it is damaged: a size is negative");
          shape.push_back(extent);
        }
      }
    }
    declare_inputs(graph_, declared, shapes, limits);
    bind_inputs(places);
  }

  void bind_inputs(const std::vector<std::size_t>& places) {
    const GraphDef& source = program_.graph;
    // A symbol is bound where it stands alone, before the sizes that are derived from it.
    for (const bool derived_too : {false, true}) {
      for (std::size_t index = 0; index < places.size(); ++index) {
        const Value* input = graph_.inputs()[index];
        const std::string& name = *name_of(places[index]);
        if (source.numbers.contains(name)) {
          if (derived_too) arguments_[places[index]] = bind_number(input, source.numbers.at(name));
          continue;
        }
        const TensorDef& tensor = source.tensor(name);
        arguments_[places[index]] = Alias(input, &tensor);
        for (std::size_t axis = 0; axis < tensor.sizes.size(); ++axis) {
          if (!derived_too && !sizes_.range_of(tensor.sizes[axis]).example) continue;
          sizes_.match(graph_.symbols(), tensor.sizes[axis], input->shape()[axis],
                       fmt::format("axis {} of input {} and the size that it was exported with",
                                   axis, in_quotes(input->name)));
        }
      }
    }
    for (const auto& [name, symbol] : program_.symbols) {
      const std::optional<Size> size = sizes_.lookup()(name);
      if (!size || !symbol.min || *symbol.min < 0) continue;
      const Range range = to_range(symbol);
      const std::string why = "the range that it was exported with";
      graph_.symbols().require({range.min, Requirement::Relation::AtMost, *size, why});
      graph_.symbols().require({*size, Requirement::Relation::AtMost, range.max, why});
    }
  }

  Scalar bind_number(const Value* input, const NumberDef& number) {
    if (number.dtype != DType::Int64) return Scalar(input);
    builder_.set_source(Source{.name = input->name, .op = "input"});
    return bind_integer(builder_, sizes_, input, number.expression);
  }

  void assume_guards() {
    GuardNames names;
    for (const auto& [place, port] : convention_.inputs()) {
      for (const std::string& name : convention_.guard_names(place)) {
        if (auto* tensor = std::get_if<Alias>(&arguments_[place])) {
          const TensorDef& layout = *tensor->root_layout();
          const Shape& shape = tensor->read(builder_)->shape();
          for (std::size_t axis = 0; axis < layout.sizes.size(); ++axis) {
            names.add_size(fmt::format("{}.size().{}", name, axis), shape[axis],
                           sizes_.example(layout.sizes[axis]));
            names.add_layout(fmt::format("{}.stride().{}", name, axis),
                             sizes_.example(layout.strides[axis]), place);
          }
          names.add_layout(name + ".storage_offset()", sizes_.example(layout.offset), place);
        } else if (const auto* number = std::get_if<Scalar>(&arguments_[place])) {
          if (number->dtype() != DType::Int64) continue;
          const std::string& expression = program_.graph.numbers.at(*name_of(place)).expression;
          names.add_size(name, number->size(builder_), sizes_.example(expression));
        }
      }
    }
    for (const auto& [name, symbol] : program_.symbols) {
      const std::optional<Size> size = sizes_.lookup()(name);
      if (size) names.add_size(name, *size, symbol.example.value_or(to_range(symbol).min));
    }
    for (const std::string& guard : program_.guards) {
      guarded_layouts_.merge(names.enforce(graph_.symbols(), guard));
    }
  }

  void assume_copies() {
    for (const std::string& name : sharing_.at_least_two) {
      const std::optional<Size> size = sizes_.lookup()(name);
      require(size.has_value(),
              "the model writes to what is a view or a copy as the data have it, such as the "
              "reshape of a selection\n  hint: clone it before the write");
      graph_.symbols().require({2, Requirement::Relation::AtMost, *size,
                                "a write to a copy, which would else be to a view"});
    }
  }

  void require_layouts() {
    require(sharing_.inputs.size() == convention_.inputs().size(),
            "it is damaged: its two graphs have different inputs");
    auto needs = sharing_.inputs.begin();
    for (const auto& [place, name] : convention_.inputs()) {
      const Sharing::Input& input = *needs++;
      const auto* tensor = std::get_if<Alias>(&arguments_[place]);
      if (tensor == nullptr) continue;
      const bool is_guarded = guarded_layouts_.contains(place);
      // `x.contiguous().add_(1)` is exported as `x.add_(1)` if the example is contiguous.
      const bool may_hide_fork = tensor->was_written() && !program_.shows_every_fork;
      if (!input.needs_strides && !input.needs_offset && !is_guarded && !may_hide_fork) continue;
      const TensorDef example = program_.graph.tensor(*name_of(place)).as_reals();
      Convention::Layout layout = {sizes_.examples(example.sizes), sizes_.examples(example.strides),
                                   std::nullopt, input.may_be_copied && !is_guarded};
      if (input.needs_offset || is_guarded) layout.offset = sizes_.example(example.offset);
      convention_.require_layout(name, std::move(layout));
    }
  }

  bool is_needed(std::size_t input) const {
    const Program::Port& port = program_.inputs[input];
    if (port.role != Program::Role::Weight) return false;
    return name_of(input) == nullptr || program_.graph.used.contains(*name_of(input)) ||
           std::ranges::count(program_.outputs, port.target, &Program::Port::target) > 0;
  }

  void add_weights() {
    std::vector<std::string> needed;
    for (std::size_t input = 0; input < arguments_.size(); ++input) {
      if (is_needed(input)) needed.push_back(program_.inputs[input].target);
    }
    weights_.read_ahead(needed);

    std::map<std::size_t, Place> places;
    std::map<std::string, std::set<Place>> sharers;
    for (std::size_t input = 0; input < arguments_.size(); ++input) {
      if (!is_needed(input) || add_sparse_weight(input)) continue;
      const Place& place = places[input] = weights_.find(program_.inputs[input].target);
      sharers[place.file].insert(place);
    }
    for (const auto& [input, place] : places) {
      if (!placed_.contains(place)) {
        const std::string& name = program_.inputs[input].target;
        placed_.emplace(place, add_weight(name, place, sharers[place.file].size() > 1));
      }
      arguments_[input] = placed_.at(place);
    }
    if (WeightLedger* ledger = WeightLedger::current()) list_other_names(places, ledger->table);
  }

  /// Offramp's Python package writes one as two dense weights, whose names extend its own.
  bool add_sparse_weight(std::size_t input) {
    const std::string& name = program_.inputs[input].target;
    if (!name_of(input) || !program_.weights.contains(name + ":indices")) return false;
    const auto part = [&](const char* suffix) {
      return import_weight(graph_, name + suffix, weights_.dense(weights_.find(name + suffix)));
    };
    builder_.set_source(Source{.name = name, .op = "buffer"});
    const TensorDef recorded = program_.graph.tensor(*name_of(input)).as_reals();
    const Value* indices = part(":indices");
    arguments_[input] = sparse_weights_.emplace_back(sparse_tensor(
        builder_, to_shape(sizes_.examples(recorded.sizes)), indices, part(":values")));
    return true;
  }

  /// A checkpoint also has the states, the weights that nothing reads, and all names of tied ones.
  void list_other_names(const std::map<std::size_t, Place>& places, WeightTable& table) {
    std::map<Place, std::string> names;
    Files files;
    for (const auto& [input, place] : places) {
      const auto [entry, is_new] = names.try_emplace(place, program_.inputs[input].target);
      if (is_new) table.values.try_emplace(entry->second, weights_.dense(place));
      files.insert(place.file);
    }
    for (const auto& [name, weight] : program_.weights) {
      if (table.values.contains(name)) continue;
      const bool may_be_tied = weight.tensor && files.contains(weight.file);
      const auto first = may_be_tied ? names.find(weights_.find(name)) : names.end();
      if (first != names.end()) {
        table.ties[name] = first->second;
      } else {
        table.unused.insert(name);
      }
    }
  }

  Alias add_weight(const std::string& name, const Place& place, bool shares_file) {
    const TensorDef* layout = &*program_.weights.at(name).tensor;
    if (!state_files_.contains(place.file)) {
      return Alias(import_weight(graph_, name, weights_.dense(place)), layout);
    }
    if (!shares_file) return add_state(name, place.file, weights_.dense(place), layout);

    // A write through one weight must show in the others, so the state is their whole storage.
    Alias storage = add_state(name, place.file, weights_.storage(place), nullptr);
    const Value* memory = storage.read(builder_);
    require(memory->dtype() == place.dtype, "the weight {} shares its file with another type",
            in_quotes(name));
    builder_.set_source(Source{.name = name, .op = "buffer"});
    Trail trail(builder_);
    const Value* value = strided_view(trail.builder(), memory, to_shape(place.shape),
                                      to_shape(place.strides), place.offset);
    return storage.view(trail.between(memory, value).value(), value);
  }

  Alias add_state(const std::string& name, const std::string& file, const Tensor& initial,
                  const TensorDef* layout) {
    if (!states_.contains(file)) {
      const State state = {graph_.inputs().size(), 0, without_repeats(initial)};
      const Value* input = graph_.add_input("state:" + name, type_of(initial));
      states_.emplace(file, std::pair(state, Alias(input, layout)));
    }
    return states_.at(file).second;
  }

  /// A graph that was made functional gives the new values of what it changes as outputs.
  void write_declared(const Program::Port& output, const Value* value) {
    for (std::size_t input = 0; input < arguments_.size(); ++input) {
      const Program::Port& port = program_.inputs[input];
      const std::string* name = port.role == Program::Role::Weight ? &port.target : name_of(input);
      auto* tensor = std::get_if<Alias>(&arguments_[input]);
      if (port.role == output.role && tensor != nullptr && name && *name == output.target) {
        return tensor->write(builder_, value);
      }
    }
    fail("it changes {}, which is not among its inputs", in_quotes(output.target));
  }

  void add_outputs(Items& results) {
    builder_.set_source(Source{.name = "output", .op = "output"});
    Values values;
    for (Item& item : results) {
      values.push_back(std::holds_alternative<std::monostate>(item) ? nullptr
                                                                    : to_value(builder_, item));
    }
    assertions_.add_unused_counts(builder_, values);
    for (const auto& [place, name] : convention_.outputs()) {
      if (values[place] != nullptr)
        graph_.add_output(name, assertions_.guard(builder_, values[place]));
    }
    for (std::size_t place = 0; place < values.size(); ++place) {
      const Program::Port& port = program_.outputs[place];
      if (!port.target.empty() && values[place] != nullptr) write_declared(port, values[place]);
    }
    for (const auto& [place, name] : convention_.inputs()) {
      auto* tensor = std::get_if<Alias>(&arguments_[place]);
      if (tensor == nullptr || !tensor->was_written()) continue;
      graph_.add_output(convention_.add_mutation(name),
                        assertions_.guard(builder_, tensor->read(builder_)));
    }
    for (auto& [file, entry] : states_) {
      auto& [state, tensor] = entry;
      state.output = graph_.outputs().size();
      graph_.add_output(graph_.inputs()[state.input]->name, tensor.read(builder_));
      graph_.add_state(state);
    }
  }

  const Program& program_;
  const Sharing& sharing_;
  Weights& weights_;
  const Files& state_files_;
  Convention convention_;
  SizeTable sizes_;
  Assertions assertions_;
  std::set<std::size_t> guarded_layouts_;
  Graph graph_;
  Builder builder_{graph_};
  Items arguments_;
  std::map<Place, Alias> placed_;
  std::vector<Alias> sparse_weights_;
  std::map<std::string, std::pair<State, Alias>> states_;
};

Imported import_archive(const ZipReader& zip, const LentStorages& lent, const ShapeRanges& shapes,
                        const Hook& hook) {
  Program program = read_program(zip);
  admit_ones(program, shapes);
  find_appended_sizes(program);
  const Sharing sharing = find_sharing(program);
  expect_known_operators(program.graph, hook);
  Weights weights(zip, lent, program);
  // An archive does not say which weights change: only following the writes through views does.
  Files state_files;
  while (true) {
    const FoldingMeter meter(weights.total_bytes());
    Attempt attempt(program, sharing, weights, state_files);
    Imported imported = attempt.run(shapes, hook);
    const std::size_t known = state_files.size();
    state_files.merge(attempt.written_files());
    if (state_files.size() > known) continue;
    require(!imported.graph.outputs().empty(), "it has no outputs");
    if (!program.shows_shared_storage) weights.expect_no_hidden_sharing(state_files);
    return imported;
  }
}

}  // namespace

Imported import_model(const LentArchive& archive, const ShapeRanges& shapes, const Hook& hook) {
  return import_archive(ZipReader(archive.contents, kAlwaysUnpacked), archive.storages, shapes,
                        hook);
}

Imported import_model(const std::filesystem::path& archive, const ShapeRanges& shapes,
                      const Hook& hook) {
  return import_archive(ZipReader(archive, kAlwaysUnpacked), {}, shapes, hook);
}

}  // namespace offramp::torch
