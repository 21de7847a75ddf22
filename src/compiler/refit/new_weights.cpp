#include "compiler/refit/new_weights.h"

#include <algorithm>
#include <cmath>

#include "compiler/refit/lora.h"
#include "device/transfer.h"
#include "import/numpy_files.h"
#include "import/safetensors.h"
#include "support/files.h"
#include "support/share_out.h"
#include "tensor/elements.h"
#include "tensor/minifloat.h"
#include "tensor/repeats.h"

namespace offramp {
namespace {

constexpr std::size_t kMaxListed = 10;

/// One weight on its way in.
struct Arrival {
  std::string given_name;
  std::string name;
  Tensor tensor;
  DType dtype;
  std::string problem = {};
};

bool is_plain_float(DType dtype) { return is_float(dtype) && bit_width(dtype) >= 16; }

/// Copies it, since its owner may go on training it, and rounds it as loading a state dict would.
void take_over(Arrival& arrival) {
  const Tensor given = snapshots_of({&arrival.tensor, 1}).front();
  arrival.tensor = converted(given, arrival.dtype);
  if (given.dtype() == arrival.dtype) return;
  const double limit = largest_float(arrival.dtype);
  if (largest_float(given.dtype()) <= limit) return;
  with_float_type(given.dtype(), [&]<Number T>() {
    const Tensor wide = converted(given, dtype_of<T>());
    const std::span values(wide.data<T>(), wide.element_count());
    const auto large = std::ranges::find_if(
        values, [&](T value) { return std::abs(value) > limit && std::isfinite(value); });
    if (large == values.end()) return;
    arrival.problem = fmt::format("holds {}, which does not fit {}", *large, arrival.dtype);
  });
}

void take_over_all(std::vector<Arrival>& arrivals) {
  std::int64_t total = 0;
  for (const Arrival& arrival : arrivals) total += arrival.tensor.element_count();
  if (arrivals.empty()) return;
  const auto take_over_one = [&](std::size_t index) { take_over(arrivals[index]); };
  share_out(arrivals.size(), take_over_one, total / std::ssize(arrivals));
}

/// A checkpoint's names often have a prefix more or less than the model's, such as "module.".
std::string no_such_weight(const std::string& name, const WeightsByName& weights) {
  for (const auto& [known, tensor] : weights) {
    if (name.ends_with('.' + known) || known.ends_with('.' + name)) {
      return fmt::format("is no weight of the model, though {} is", in_quotes(known));
    }
  }
  return "is no weight of the model";
}

class Problems {
 public:
  bool has_room() const { return count_ < kMaxListed; }

  void add(const std::string& name, std::string_view problem) {
    if (count_++ < kMaxListed) text_ += fmt::format("\n  {} {}", in_quotes(name), problem);
  }

  void expect_none() const {
    require(count_ == 0, "{} not fit, so none was changed:{}{}",
            count_ == 1 ? "a weight does" : fmt::format("{} weights do", count_), text_,
            count_ > kMaxListed ? "\n  ..." : "");
  }

 private:
  std::string text_;
  std::size_t count_ = 0;
};

}  // namespace

std::optional<NamedTensors> read_checkpoint(const std::filesystem::path& path) {
  const std::filesystem::path file = lora_file_in(path);
  const std::string extension = extension_of(file);
  if (extension == ".safetensors") return with_lora_settings(read_safetensors(file), file);
  if (extension == ".json") return read_sharded_safetensors(path);
  if (extension == ".npz") return read_npz(path);
  return std::nullopt;
}

WeightsByName accept_weights(const NamedTensors& given, const WeightTable& table,
                             const std::set<std::string>& changeable) {
  Problems problems;
  std::vector<Arrival> arrivals;
  for (const auto& [name, tensor] : given) {
    const auto tie = table.ties.find(name);
    const auto weight = table.values.find(tie != table.ties.end() ? tie->second : name);
    if (weight == table.values.end()) {
      if (table.unused.contains(name)) continue;
      problems.add(name, problems.has_room() ? no_such_weight(name, table.values) : "");
      continue;
    }
    const DType dtype = weight->second.dtype();
    const Dims& shape = table.shape_of(weight->first);
    const bool converts = is_plain_float(tensor.dtype()) && is_plain_float(dtype);
    if (tensor.shape() == shape && (converts || tensor.dtype() == dtype)) {
      arrivals.push_back({name, weight->first, tensor, dtype});
    } else {
      problems.add(name, fmt::format("is {}, but must be {}", type_of(tensor),
                                     Type{dtype, to_shape(shape)}));
    }
  }
  problems.expect_none();

  take_over_all(arrivals);
  WeightsByName accepted;
  std::map<std::string, const Arrival*> firsts;
  for (const Arrival& arrival : arrivals) {
    const Arrival& first = *firsts.try_emplace(arrival.name, &arrival).first->second;
    const auto equals = [&](const Tensor& other) {
      return bytes_of(without_repeats(arrival.tensor)) == bytes_of(without_repeats(other));
    };
    if (!arrival.problem.empty()) {
      problems.add(arrival.given_name, arrival.problem);
    } else if (&first != &arrival && !equals(first.tensor)) {
      problems.add(arrival.given_name, fmt::format("is one tensor with {}, but has other values",
                                                   in_quotes(first.given_name)));
    } else if (changeable.contains(arrival.name)) {
      accepted.emplace(arrival.name, arrival.tensor);
    } else if (!equals(table.values.at(arrival.name))) {
      problems.add(arrival.given_name,
                   "has other values, but is fixed: it is a state, or the graph was shaped by it");
    }
  }
  problems.expect_none();
  return accepted;
}

}  // namespace offramp
