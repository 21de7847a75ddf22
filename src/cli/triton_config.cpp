#include "cli/triton_config.h"

#include <algorithm>
#include <set>

#include "c/tensors.h"
#include "support/error.h"
#include "tensor/dtype.h"
#include "triton/types.h"

namespace offramp::cli {
namespace {

/// Triton's own limit, of 1 s, would end a sequence whose client waits for a person.
constexpr std::int64_t kIdleMicroseconds = 60'000'000;

/// A string of protobuf's text format.
std::string literal(std::string_view text) {
  std::string written = "\"";
  for (const unsigned char letter : text) {
    const bool is_plain = letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    written += is_plain ? std::string(1, letter) : fmt::format("\\{:03o}", letter);
  }
  return written + '"';
}

std::string describe(std::string_view role, const Port& port, const TritonConfig& config) {
  const bool has_batches = config.max_batch_size > 0;
  const std::string_view type = triton::type_name(c::code_of(port.dtype));
  require(!type.empty(), "{} {} holds {}, which Triton lacks\n  hint: cast it in the model", role,
          in_quotes(port.name), port.dtype);
  Dims dims(port.shape.begin() + (has_batches ? 1 : 0), port.shape.end());
  // Triton has neither an extent of 0 nor a scalar.
  std::ranges::replace(dims, 0, -1);
  std::string text = fmt::format("{} {{\n  name: {}\n  data_type: TYPE_{}\n  dims: {}\n", role,
                                 literal(port.name), type, dims.empty() ? Dims{1} : dims);
  if (has_batches && dims.empty()) text += "  reshape { shape: [] }\n";
  if (role == "input" && config.optional_inputs.contains(port.name)) text += "  optional: true\n";
  // The back end sorts a batch by shape, where Triton would end it at the first that differs.
  if (has_batches && role == "input" && std::ranges::count(dims, -1) > 0) {
    text += "  allow_ragged_batch: true\n";
  }
  return text + "}\n";
}

}  // namespace

std::string to_pbtxt(const TritonConfig& config) {
  std::string text =
      fmt::format("backend: \"offramp\"\nmax_batch_size: {}\n", config.max_batch_size);
  for (const Port& port : config.inputs) text += describe("input", port, config);
  std::set<std::string> listed;
  for (const Port& port : config.outputs) {
    if (listed.insert(port.name).second) text += describe("output", port, config);
  }
  text += fmt::format("instance_group {{ count: {} }}\n", config.instances);
  if (config.max_batch_size > 0) text += "dynamic_batching { max_queue_delay_microseconds: 0 }\n";
  if (config.has_sequences) {
    text += fmt::format(
        "sequence_batching {{\n  direct {{}}\n  max_sequence_idle_microseconds: {}\n}}\n",
        kIdleMicroseconds);
  }
  return text;
}

}  // namespace offramp::cli
