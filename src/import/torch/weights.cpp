#include "import/torch/weights.h"

#include <algorithm>

#include "backends/reference/strides.h"
#include "device/transfer.h"
#include "import/weight_ledger.h"
#include "tensor/elements.h"

namespace offramp::torch {
namespace {

// With strides of 0, or many views of one storage, a small file could ask for any amount of memory.
constexpr std::int64_t kFreeCopies = 4;
constexpr std::int64_t kMaxRepeats = std::int64_t{1} << 26;

std::int64_t fixed(const Extent& extent) {
  const auto* value = std::get_if<std::int64_t>(&extent);
  require(value != nullptr && *value >= 0, "its sizes and strides must be natural numbers");
  return *value;
}

bool is_row_major(const Place& place) {
  std::int64_t stride = 1;
  for (std::size_t axis = place.shape.size(); axis-- > 0; stride *= place.shape[axis]) {
    if (place.shape[axis] != 1 && place.strides[axis] != stride) return false;
  }
  return true;
}

Place place_of(const std::string& file, const TensorDef& recorded) {
  require(!recorded.is_sparse, "it is sparse, and a file does not hold that");
  const TensorDef tensor = recorded.as_reals();
  Place place = {file, tensor.dtype(), {}, {}, fixed(tensor.offset)};
  std::ranges::transform(tensor.sizes, std::back_inserter(place.shape), fixed);
  std::ranges::transform(tensor.strides, std::back_inserter(place.strides), fixed);
  return place;
}

/// With its axes from the longest stride to the shortest.
Place by_stride(const Place& place) {
  Axes order = axes_between(0, std::ssize(place.shape));
  std::ranges::sort(order, std::greater(), [&](std::int64_t axis) { return place.strides[axis]; });
  Place sorted = place;
  for (std::size_t index = 0; index < order.size(); ++index) {
    sorted.shape[index] = place.shape[order[index]];
    sorted.strides[index] = place.strides[order[index]];
  }
  return sorted;
}

/// Whether it stands for a `torch.tensor(...)` in the model's code.
bool is_literal(const Program& program, const std::string& weight) {
  const auto port = std::ranges::find(program.inputs, weight, &Program::Port::target);
  if (port == program.inputs.end()) return false;
  const std::string* name = program.graph.inputs[port - program.inputs.begin()].name();
  return name != nullptr && std::ranges::any_of(program.graph.nodes, [&](const NodeDef& node) {
           const std::string* operand =
               node.inputs.empty() ? nullptr : node.inputs[0].argument.name();
           return node.name == "lift_fresh_copy" && operand != nullptr && *operand == *name;
         });
}

/// The stride of an extent of 1 may be any number, and is never taken.
Dims used_strides(const Place& place) {
  Dims strides = place.strides;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (place.shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

}  // namespace

Weights::Weights(const ZipReader& archive, const LentStorages& lent, const Program& program)
    : archive_(archive),
      lent_(lent),
      program_(program),
      files_(WeightLedger::current() != nullptr ? WeightLedger::current()->storages : own_files_) {}

std::size_t Weights::total_bytes() const {
  std::size_t bytes = archive_.unpacked_size();
  for (const auto& [file, storage] : lent_) bytes += storage.byte_count();
  return bytes;
}

void Weights::read_ahead(std::span<const std::string> names) {
  std::set<std::string> files;
  for (const std::string& name : names) {
    const auto weight = program_.weights.find(name);
    if (weight == program_.weights.end() || !weight->second.tensor) continue;
    const std::string& file = weight->second.file;
    if (lent_.contains(file) || archive_.contains(file)) files.insert(file);
  }
  read(files);
}

void Weights::read(const std::set<std::string>& files) {
  std::vector<std::string> stored;
  std::vector<std::string> borrowed;
  std::vector<Tensor> originals;
  for (const std::string& file : files) {
    if (files_.contains(file)) continue;
    const auto lent = lent_.find(file);
    (lent == lent_.end() ? stored : borrowed).push_back(file);
    if (lent != lent_.end()) originals.push_back(lent->second);
  }
  const std::vector<Bytes> entries = archive_.read(stored);
  for (std::size_t index = 0; index < stored.size(); ++index)
    files_[stored[index]] = entries[index];
  const std::vector<Tensor> copies = snapshots_of(originals);
  for (std::size_t index = 0; index < borrowed.size(); ++index) {
    files_[borrowed[index]] = {bytes_of(copies[index]), std::make_shared<Tensor>(copies[index])};
  }
}

// Of a storage on a GPU, PyTorch saves the bytes up to the end of its contiguous weights. If there
// are none it saves a dense copy of any one weight, and still records the strides of the original.
void Weights::expect_saved_as_recorded(const Place& place, std::int64_t held) const {
  bool all_fill_it = true;
  for (const auto& [name, weight] : program_.weights) {
    if (weight.file != place.file || !weight.tensor) continue;
    const Place other = place_of(weight.file, *weight.tensor);
    if (is_row_major(other)) return;
    all_fill_it &= element_count(other.shape) == held && is_row_major(by_stride(other));
  }
  require(all_fill_it,
          "it skips or repeats elements, and from a GPU torch.export.save writes such a weight "
          "wrongly\n  hint: make it contiguous, or give Offramp the module or the ExportedProgram");
}

void Weights::expect_no_hidden_sharing(const std::set<std::string>& written) const {
  for (const auto& [file, name] : first_names_) {
    if (!written.contains(file)) continue;
    const std::string_view bytes = files_.at(file).view();
    const DType dtype = program_.weights.at(name).tensor.value().dtype();
    const bool is_blank = bytes.find_first_not_of('\0') == std::string_view::npos;
    for (const auto& [other_file, other] : first_names_) {
      const DType other_dtype = program_.weights.at(other).tensor.value().dtype();
      const bool is_same_kind = std::filesystem::path(file).parent_path() ==
                                std::filesystem::path(other_file).parent_path();
      const bool may_be_cast = !is_blank || bit_width(dtype) == bit_width(other_dtype);
      if (is_same_kind || !may_be_cast) continue;
      require(files_.at(other_file).view() != bytes || is_literal(program_, other),
              "the model writes {}, and the file does not say whether {}, which holds the same "
              "bytes, shares its memory\n  hint: give Offramp the module or the ExportedProgram",
              in_quotes(name), in_quotes(other));
    }
  }
}

Place Weights::find(const std::string& name) {
  const auto found = program_.weights.find(name);
  if (found == program_.weights.end()) fail("the weight {} is missing", in_quotes(name));
  const auto& [file, tensor] = found->second;
  require(tensor.has_value(),
          "the weight {} is pickled, and Offramp never unpickles\n"
          "  hint: export plain tensors, as run_decompositions({{}}) makes of tensor subclasses, "
          "or if you trust the file, pass torch.export.load(path)",
          in_quotes(name));
  try {
    Place place = place_of(file, *tensor);
    if (element_count(place.shape) == 0) return place;
    Size end = Size(place.offset) + 1;
    for (std::size_t axis = 0; axis < place.shape.size(); ++axis) {
      end = end + Size(place.shape[axis] - 1) * place.strides[axis];
    }
    const std::int64_t held = storage(place).element_count();
    require(held > 0, "its file is empty\n  hint: export the model with real weights loaded");
    require(end.constant() <= held, "it needs {} elements, but its file holds {}", end, held);
    if (first_names_.emplace(file, name).second && tensor->device != "cpu" &&
        !program_.shows_shared_storage) {
      expect_saved_as_recorded(place, held);
    }
    return place;
  } catch (const Error& error) {
    fail("the weight {}: {}", in_quotes(name), error.what());
  }
}

Tensor Weights::storage(const Place& place) {
  if (!files_.contains(place.file)) read({place.file});
  const Bytes& bytes = files_.at(place.file);
  const auto count = static_cast<std::int64_t>(bytes.size() * 8 / bit_width(place.dtype));
  return {place.dtype, {count}, const_cast<char*>(bytes.data()), Device::Host, bytes.owner()};
}

Tensor Weights::dense(const Place& place) {
  if (const auto known = gathered_.find(place); known != gathered_.end()) return known->second;
  if (element_count(place.shape) == 0) return {place.dtype, place.shape};
  const Tensor whole = storage(place);
  if (!is_row_major(place)) {
    std::int64_t& copied = copied_[place.file];
    const std::int64_t spare =
        std::max<std::int64_t>(kFreeCopies * whole.element_count() - copied, 0);
    copied += element_count(place.shape);
    repeats_ += std::max<std::int64_t>(element_count(place.shape) - spare, 0);
    require(repeats_ <= kMaxRepeats,
            "its weights repeat the elements of {} too often\n  hint: make them contiguous",
            in_quotes(place.file));
    Tensor& result = gathered_[place] = Tensor(place.dtype, place.shape);
    reference::copy_strided(whole, place.offset, used_strides(place), result);
    return result;
  }
  return {place.dtype, place.shape, whole.data() + place.offset * (bit_width(place.dtype) / 8),
          Device::Host, files_.at(place.file).owner()};
}

}  // namespace offramp::torch
