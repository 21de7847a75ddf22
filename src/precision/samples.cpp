#include "precision/samples.h"

#include <algorithm>
#include <cmath>

#include "import/numpy_files.h"
#include "runtime/signature.h"
#include "support/error.h"
#include "support/files.h"
#include "support/litter.h"
#include "tensor/elements.h"

namespace offramp::precision {
namespace {

namespace fs = std::filesystem;

void check_batch(const NamedTensors& batch, const Graph& graph) {
  Signature(graph).check_inputs(batch);
  for (const auto& [name, tensor] : batch) {
    require(tensor.device() == Device::Host, "input {} is on the GPU, not on the host",
            in_quotes(name));
    if (!is_float(tensor.dtype())) continue;
    for (const double value : elements<double>(tensor)) {
      require(std::isfinite(value), "input {} holds {}, but must be finite", in_quotes(name),
              value);
    }
  }
  // Some may be, as a cache of keys is at first.
  const auto is_empty = [](const auto& entry) { return entry.second.element_count() == 0; };
  if (!batch.empty() && std::ranges::all_of(batch, is_empty)) {
    fail("input {} is empty: its shape is {}", in_quotes(batch[0].first), batch[0].second.shape());
  }
}

}  // namespace

std::vector<fs::path> sample_files(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return {path};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    if (extension_of(entry.path()) != ".npz" || is_litter(entry.path().filename().string()))
      continue;
    files.push_back(entry.path());
  }
  require(!error, "cannot read {}: {}", in_quotes(path.string()), error.message());
  require(!files.empty(), "the folder of samples {} has no .npz file", in_quotes(path.string()));
  std::ranges::sort(files);
  return files;
}

void for_each_sample(const Samples& samples, const Graph& graph, const Samples::Visitor& visit) {
  std::size_t count = 0;
  const auto take = [&](const std::string& name, const NamedTensors& batch) {
    try {
      check_batch(batch, graph);
      visit(batch);
    } catch (const Error& error) {
      fail("cannot use the sample {}: {}", name, error.what());
    }
    ++count;
  };
  if (samples.batches) {
    samples.batches([&](const auto& batch) { take(fmt::format("at index {}", count), batch); });
  }
  if (!samples.path.empty()) {
    for (const fs::path& file : sample_files(samples.path))
      take(in_quotes(file.string()), read_npz(file));
  }
  require(count > 0, "the samples hold no batch");
}

}  // namespace offramp::precision
