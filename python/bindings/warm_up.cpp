#include "bindings/warm_up.h"

#include "bindings/call.h"
#include "bindings/numpy.h"
#include "tensor/dtype.h"

namespace offramp::python {
namespace {

/// The bytes of the largest results in each of the allocator's pools, twice, since a caller often
/// holds one call's results while it makes the next.
std::vector<std::int64_t> result_sizes(const Graph& graph) {
  // Beyond this, a call takes far longer than an allocation does.
  constexpr double kMostBytes = 256 << 20;
  constexpr double kMostInSmallPool = 1 << 20;
  std::vector<std::int64_t> sizes;
  double total = 0;
  const Signature signature(graph);
  for (const std::size_t position : signature.output_positions()) {
    const Type& type = graph.outputs()[position].value->type;
    const Bounds count = graph.symbols().bounds(product(type.shape));
    const auto bytes_of = [&](double elements) {
      return std::max(elements, 1.0) * bit_width(type.dtype) / 8;
    };
    const double most = bytes_of(count.max);
    std::vector<double> wanted(2, most);
    if (bytes_of(count.min) <= kMostInSmallPool && most > kMostInSmallPool)
      wanted.insert(wanted.begin(), 2, kMostInSmallPool);
    for (const double bytes : wanted) {
      if (total + bytes > kMostBytes) continue;
      total += bytes;
      sizes.push_back(static_cast<std::int64_t>(bytes));
    }
  }
  return sizes;
}

}  // namespace

void warm_up(CompiledModel& model) {
  is_numpy_array(nb::none());
  PyTorch* torch = PyTorch::find();
  if (torch == nullptr || !torch->has_started_cuda()) return;
  const std::shared_ptr<const Plan> plan = plan_at_hand(model);
  if (!plan || !plan->uses_gpu()) return;
  const auto gpu = static_cast<int>(model.options().device);
  try {
    std::vector<nb::object> held;
    for (const std::int64_t bytes : result_sizes(model.graph())) {
      held.push_back(torch->empty(DType::UInt8, {bytes}, gpu));
      torch->record_stream(held.back(), gpu, torch->current_stream(gpu));
    }
  } catch (const nb::python_error& error) {
    // With no room now, there may be some by the time of a call.
    if (!error.matches(PyExc_RuntimeError)) throw;
  }
}

}  // namespace offramp::python
