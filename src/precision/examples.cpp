#include "precision/examples.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "support/error.h"
#include "tensor/elements.h"

namespace offramp::precision {
namespace {

constexpr std::size_t kMaxMemoryBytes = 64 << 20;

[[noreturn]] void fail_to_keep(const std::string& cause) {
  fail(
      "cannot keep the samples in a temporary file: {}\n"
      "  hint: set TMPDIR to a folder with room for them and their outputs, or give fewer",
      cause);
}

Descriptor nameless_file() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "offramp-samples-XXXXXX";
  if (error) fail_to_keep(error.message());
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file.get() < 0) fail_to_keep(last_system_error());
  unlink(path.c_str());
  return file;
}

/// `move` is pread or pwrite.
void transfer(const auto& move, const Descriptor& file, const Tensor& tensor, std::size_t offset) {
  for (std::size_t done = 0; done < tensor.byte_count();) {
    const ssize_t count = move(file.get(), tensor.data<char>() + done, tensor.byte_count() - done,
                               static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_to_keep(last_system_error());
    done += count;
  }
}

}  // namespace

void Examples::add(const NamedTensors& inputs, const NamedTensors& outputs) {
  entries_.push_back({keep(inputs), keep(outputs)});
}

Example Examples::at(std::size_t index) const {
  return {recall(entries_.at(index).first), recall(entries_.at(index).second)};
}

std::vector<Examples::Kept> Examples::keep(const NamedTensors& tensors) {
  std::vector<Kept> all;
  for (const auto& [name, tensor] : tensors) {
    Kept& kept = all.emplace_back(Kept{name, tensor.dtype(), tensor.shape()});
    if (memory_bytes_ + tensor.byte_count() <= kMaxMemoryBytes) {
      kept.in_memory = copy_of(tensor);
      memory_bytes_ += tensor.byte_count();
      continue;
    }
    if (file_.get() < 0) file_ = nameless_file();
    kept.offset = std::exchange(file_bytes_, file_bytes_ + tensor.byte_count());
    transfer(pwrite, file_, tensor, kept.offset);
  }
  return all;
}

NamedTensors Examples::recall(const std::vector<Kept>& kept) const {
  NamedTensors tensors;
  for (const auto& [name, dtype, shape, in_memory, offset] : kept) {
    tensors.emplace_back(name, in_memory ? *in_memory : Tensor(dtype, shape));
    if (!in_memory) transfer(pread, file_, tensors.back().second, offset);
  }
  return tensors;
}

}  // namespace offramp::precision
