// The calls of transformers' `generate`, which lend their weights and bring their own config.

#include <nanobind/stl/variant.h>

#include "bindings/python_lock.h"
#include "bindings/pytorch.h"
#include "generation/service.h"
#include "support/json.h"

namespace offramp::python {
namespace {

using namespace generation;  // NOLINT(google-build-using-namespace)
using Row = std::pair<Prompt, GenerationSettings>;

/// They own nothing, since the engine's thread must never wait for Python's lock.
std::shared_ptr<const NamedTensors> views_of(const nb::dict& weights) {
  const auto views = std::make_shared<NamedTensors>();
  for (const auto [name, weight] : weights) {
    const PyTorch* torch = PyTorch::of(weight);
    Tensor& view = views->emplace_back(nb::cast<std::string>(name), Tensor()).second;
    require(torch != nullptr && torch->view_into(view, weight), "a weight is not contiguous");
  }
  return views;
}

/// The rows of one call. The caller keeps the weights until it has closed this.
class LentRequests {
 public:
  LentRequests(const Generator& generator, const nb::dict& weights, const std::vector<Row>& rows,
               const std::string& json, bool are_streamed) {
    const std::shared_ptr<const NamedTensors> views = views_of(weights);
    const Interruptible unlocked;
    Service& service = Service::of(generator);
    const GenerationConfig config = Json::parse(json);
    engine_ = service.engine();
    std::vector<Request> requests;
    for (const auto& [prompt, settings] : rows) {
      validate(settings, service.model());
      Request& request = requests.emplace_back(service.model(), prompt, settings, config);
      request.weights = views;
      engine_->expect_room_for(request);
    }
    channels_ = engine_->submit(std::move(requests), are_streamed);
  }

  /// The next token of each row, or nothing for one that has ended.
  std::vector<std::optional<std::int64_t>> next() {
    std::vector<std::optional<std::int64_t>> ids;
    for (const std::shared_ptr<Channel>& channel : channels_) {
      const std::optional<Token> token = channel->receive();
      ids.push_back(token ? std::optional(token->id) : std::nullopt);
    }
    return ids;
  }

  void end(std::size_t row) { channels_.at(row)->close(); }

  /// Returns once no step reads the weights for them.
  void close() {
    for (const std::shared_ptr<Channel>& channel : channels_) channel->close();
    engine_->usage();
  }

 private:
  std::shared_ptr<Engine> engine_;
  std::vector<std::shared_ptr<Channel>> channels_;
};

}  // namespace

void bind_lent_generation(nb::module_& module) {
  nb::class_<LentRequests>(module, "LentRequests")
      .def(nb::init<const Generator&, const nb::dict&, const std::vector<Row>&, const std::string&,
                    bool>())
      .def("next", &LentRequests::next, nb::call_guard<Interruptible>())
      .def("end", &LentRequests::end)
      .def("close", &LentRequests::close, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace offramp::python
