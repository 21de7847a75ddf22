// The calls of a graph of `torch.compile`, most of whose arguments are weights that have not moved.

#include "bindings/call.h"
#include "bindings/python_lock.h"
#include "compiler/compiled_model.h"
#include "support/progress.h"

namespace offramp::python {
namespace {

nb::handle argument(const nb::tuple& args, std::size_t position) {
  invariant(position < args.size(), "a graph gets all its arguments");
  return PyTuple_GET_ITEM(args.ptr(), position);
}

/// Where one of the program's inputs comes from.
struct Source {
  std::size_t position = 0;  ///< Among the graph's arguments.

  /// Of the axes of a tensor that is dense, as Dynamo guards it. In this order it is row-major.
  std::optional<std::vector<int>> order;

  /// The module keeps a weight alive, so its memory needs no protection.
  bool is_weight = false;

  /// The result that PyTorch then copies over this argument.
  std::optional<std::size_t> next_value = std::nullopt;

  /// Further arguments, whose rows the input has after this one's.
  std::vector<std::size_t> followers = {};
};

/// Views a source and its followers as one input of that shape, if they lie so.
bool view_joined(Tensor& result, const Source& source, const Port& port, const nb::tuple& args) {
  const nb::handle first = argument(args, source.position);
  const PyTorch* torch = PyTorch::of(first);
  Tensor part;
  if (!torch->view_into(part, first)) return false;
  std::byte* const start = part.data();
  for (const std::size_t position : source.followers) {
    const std::byte* end = part.data() + part.byte_count();
    if (!torch->view_into(part, argument(args, position)) || part.data() != end) return false;
  }
  if (result.data() != start) result = Tensor(part.dtype(), port.shape, start, part.device());
  return true;
}

/// For one module's weights. A CUDA graph holds their addresses, so it has its own executors.
class GraphCall {
 public:
  /// `leaders` are the positions of the arguments that choose the stream and the results' device.
  /// `join` makes one tensor of a source and its followers, where they lie apart.
  GraphCall(CompiledModel& model, std::vector<Source> sources, std::vector<std::size_t> leaders,
            nb::object join)
      : only_launches_(only_launches(model)),
        ports_(model.inputs()),
        sources_(std::move(sources)),
        leaders_(std::move(leaders)),
        join_(std::move(join)) {
    invariant(ports_.size() == sources_.size(), "each input has a source");
    const Interruptible unlocked;
    executors_ = model.create_pool();
  }

  nb::list operator()(const nb::tuple& args) {
    std::vector<nb::object> leaders;
    leaders.reserve(leaders_.size());
    for (const std::size_t position : leaders_) {
      leaders.push_back(nb::borrow(argument(args, position)));
    }
    Call call([this](std::optional<Stream> on) { return executors_->borrow(on); }, leaders);

    // Another thread that calls meanwhile starts from nothing.
    std::vector<Tensor> inputs = std::exchange(latest_, {});
    inputs.resize(sources_.size());
    std::vector<std::pair<std::size_t, nb::object>> converted;
    std::vector<CallFrame::Shared> written_back;
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const Source& source = sources_[index];
      if (!source.followers.empty()) {
        if (view_joined(inputs[index], source, ports_[index], args)) continue;
        converted.emplace_back(index, join(source, args));
        inputs[index] = call.read(ports_[index], converted.back().second);
        continue;
      }
      const nb::handle value = argument(args, source.position);
      const PyTorch* torch = source.order ? PyTorch::of(value) : nullptr;
      if (torch != nullptr && torch->view_into(inputs[index], value, *source.order)) {
        if (!source.is_weight && inputs[index].device() == Device::Gpu) call.protect(value);
        if (source.next_value) written_back.push_back({index, *source.next_value});
        continue;
      }
      converted.emplace_back(
          index, torch != nullptr ? value.attr("permute")(*source.order) : nb::borrow(value));
      inputs[index] = call.read(ports_[index], converted.back().second);
    }
    nb::list results = call.run(inputs, only_launches_, written_back);
    for (const auto [input, output] : written_back) {
      if (results[output].is_none()) results[output] = argument(args, sources_[input].position);
    }
    for (const auto& [index, value] : converted) inputs[index] = {};
    latest_ = std::move(inputs);
    return results;
  }

 private:
  nb::object join(const Source& source, const nb::tuple& args) const {
    nb::list parts;
    parts.append(argument(args, source.position));
    for (const std::size_t position : source.followers) parts.append(argument(args, position));
    return join_(parts);
  }

  bool only_launches_;
  std::vector<Port> ports_;
  std::vector<Source> sources_;
  std::vector<std::size_t> leaders_;
  nb::object join_;
  std::shared_ptr<ExecutorPool> executors_;
  std::vector<Tensor> latest_;  // The last call's inputs, which own nothing.
};

/// Tells the modules that share a graph apart, by their weights.
class Identity {
 public:
  explicit Identity(std::vector<std::size_t> weights) : weights_(std::move(weights)) {}

  /// Equal for two calls if their weights are the same objects.
  nb::bytes of(const nb::tuple& args) const {
    std::vector<const void*> objects;
    objects.reserve(weights_.size());
    for (const std::size_t position : weights_) objects.push_back(argument(args, position).ptr());
    return nb::bytes(static_cast<const void*>(objects.data()), std::span(objects).size_bytes());
  }

 private:
  std::vector<std::size_t> weights_;
};

/// Sees most changes to the weights of one module: a new address, or a write that PyTorch counts.
class Stamps {
 public:
  Stamps(const std::vector<std::size_t>& weights, const nb::tuple& args) {
    for (const std::size_t position : weights) {
      const nb::handle weight = argument(args, position);
      const bool is_counted = !nb::cast<bool>(weight.attr("is_inference")());
      stamps_.push_back(stamp_of(weight, position, is_counted));
    }
  }

  /// The positions of those that have changed.
  std::vector<std::size_t> changed(const nb::tuple& args) const {
    std::vector<std::size_t> positions;
    for (const Stamp& old : stamps_) {
      if (stamp_of(argument(args, old.position), old.position, old.version.has_value()) != old) {
        positions.push_back(old.position);
      }
    }
    return positions;
  }

 private:
  struct Stamp {
    std::size_t position = 0;
    const void* address = nullptr;
    std::optional<std::int64_t> version;

    bool operator==(const Stamp&) const = default;
  };

  static Stamp stamp_of(nb::handle weight, std::size_t position, bool is_counted) {
    const PyTorch* torch = PyTorch::of(weight);
    invariant(torch != nullptr, "a weight is a tensor");
    Stamp stamp = {position, torch->address_of(weight), std::nullopt};
    // Its data may since have become an inference tensor's, whose writes are not counted.
    const nb::object version =
        is_counted ? nb::getattr(weight, "_version", nb::none()) : nb::none();
    if (!version.is_none()) stamp.version = nb::cast<std::int64_t>(version);
    return stamp;
  }

  std::vector<Stamp> stamps_;
};

/// For the time that PyTorch takes to trace.
struct OpenProgress {
  explicit OpenProgress(std::string work) : progress(std::in_place, std::move(work)) {}

  std::optional<Progress> progress;
};

}  // namespace

void bind_graph_calls(nb::module_& module) {
  using nb::literals::operator""_a;
  using Positions = std::vector<std::size_t>;
  nb::class_<Source>(module, "Source")
      .def(nb::init<std::size_t, std::optional<std::vector<int>>, bool, std::optional<std::size_t>,
                    Positions>(),
           "position"_a, "order"_a.none(), "is_weight"_a, "next_value"_a.none(), "followers"_a);
  nb::class_<GraphCall>(module, "GraphCall")
      .def(nb::init<CompiledModel&, std::vector<Source>, Positions, nb::object>())
      .def("__call__", &GraphCall::operator());
  nb::class_<Identity>(module, "Identity").def(nb::init<Positions>()).def("of", &Identity::of);
  nb::class_<Stamps>(module, "Stamps")
      .def(nb::init<const Positions&, const nb::tuple&>())
      .def("changed", &Stamps::changed);
  nb::class_<OpenProgress>(module, "Progress")
      .def(nb::init<std::string>())
      .def("close", [](OpenProgress& self) { self.progress.reset(); });
}

}  // namespace offramp::python
