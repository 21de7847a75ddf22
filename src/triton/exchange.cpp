#include "triton/exchange.h"

#include <algorithm>
#include <cstdint>

#include "triton/model.h"
#include "triton/types.h"

namespace offramp::triton {
namespace {

struct Piece {
  const void* data = nullptr;
  std::uint64_t bytes = 0;
  TRITONSERVER_MemoryType memory = TRITONSERVER_MEMORY_CPU;
  std::int64_t gpu = 0;
};

OfframpDevice device_of(TRITONSERVER_MemoryType memory) {
  return memory == TRITONSERVER_MEMORY_GPU ? OFFRAMP_GPU : OFFRAMP_HOST;
}

/// An HTTP body's tensors start wherever its header ends.
bool can_be_read_in_place(const Piece& piece, TRITONSERVER_DataType type, const Place& place) {
  return reinterpret_cast<std::uintptr_t>(piece.data) % TRITONSERVER_DataTypeByteSize(type) == 0 &&
         (device_of(piece.memory) == OFFRAMP_HOST || piece.gpu == place.gpu);
}

}  // namespace

void Exchange::release(TRITONBACKEND_Request* request) {
  warn_of(TRITONBACKEND_RequestRelease(request, TRITONSERVER_REQUEST_RELEASE_ALL));
}

std::string Exchange::sequence() const {
  std::uint64_t number = 0;
  if (!TritonError(TRITONBACKEND_RequestCorrelationId(request(), &number))) {
    return number != 0 ? std::to_string(number) : "";
  }
  const char* text = nullptr;
  check(TRITONBACKEND_RequestCorrelationIdString(request(), &text));
  return text;
}

bool Exchange::has_flag(TRITONSERVER_RequestFlag flag) const {
  std::uint32_t flags = 0;
  check(TRITONBACKEND_RequestFlags(request(), &flags));
  return (flags & flag) != 0;
}

OfframpRequest Exchange::read_inputs(const Place& place) {
  std::uint32_t count = 0;
  check(TRITONBACKEND_RequestInputCount(request(), &count));
  for (std::uint32_t index = 0; index < count; ++index) {
    TRITONBACKEND_Input* input = nullptr;
    check(TRITONBACKEND_RequestInputByIndex(request(), index, &input));
    inputs_.push_back(read(input, place));
  }
  return {inputs_.data(), inputs_.size()};
}

std::size_t Exchange::rows() const {
  return inputs_.empty() || inputs_[0].rank == 0 ? 1 : inputs_[0].shape[0];
}

OfframpTensor Exchange::read(TRITONBACKEND_Input* input, const Place& place) {
  OfframpTensor tensor = {};
  TRITONSERVER_DataType type = {};
  std::uint32_t rank = 0;
  std::uint32_t piece_count = 0;
  check(TRITONBACKEND_InputProperties(input, &tensor.name, &type, &tensor.shape, &rank, nullptr,
                                      &piece_count));
  const OfframpPort* port = find_port(place.program, OFFRAMP_INPUT, tensor.name);
  tensor.dtype = type_named(TRITONSERVER_DataTypeString(type));
  if (port == nullptr || tensor.dtype != port->dtype) {
    refuse(std::string("the program has no input '") + tensor.name + "' of that type");
  }
  const bool stands_for_scalar = port->rank == 0 && rank == 1 && tensor.shape[0] == 1;
  tensor.rank = stands_for_scalar ? 0 : rank;

  std::vector<Piece> pieces(piece_count);
  for (std::uint32_t index = 0; index < piece_count; ++index) {
    auto& [data, bytes, memory, gpu] = pieces[index];
    check(TRITONBACKEND_InputBuffer(input, index, &data, &bytes, &memory, &gpu));
    tensor.bytes += bytes;
  }
  if (piece_count == 1 && can_be_read_in_place(pieces[0], type, place)) {
    tensor.data = const_cast<void*>(pieces[0].data);
    tensor.device = device_of(pieces[0].memory);
    return tensor;
  }
  gathered_.push_back(std::make_unique_for_overwrite<std::byte[]>(tensor.bytes));
  std::byte* end = gathered_.back().get();
  tensor.data = end;
  for (const Piece& piece : pieces) {
    call(offramp_context_copy, &place.context, end, OFFRAMP_HOST, piece.data,
         device_of(piece.memory), piece.bytes);
    end += piece.bytes;
  }
  return tensor;
}

void Exchange::write_outputs(std::span<const OfframpTensor> outputs, const Place& place) {
  std::uint32_t count = 0;
  check(TRITONBACKEND_RequestOutputCount(request(), &count));
  for (std::uint32_t index = 0; index < count; ++index) {
    const char* name = nullptr;
    check(TRITONBACKEND_RequestOutputName(request(), index, &name));
    const auto found = std::ranges::find(outputs, std::string_view(name), &OfframpTensor::name);
    if (found == outputs.end()) refuse(std::string("the program has no output '") + name + "'");
    write(*found, place);
  }
}

void Exchange::write(const OfframpTensor& output, const Place& place) {
  static constexpr std::int64_t kScalarShape = 1;
  TRITONBACKEND_Output* sent = nullptr;
  check(TRITONBACKEND_ResponseOutput(
      response(), &sent, output.name, TRITONSERVER_StringToDataType(type_name(output.dtype).data()),
      output.rank > 0 ? output.shape : &kScalarShape, std::max<std::size_t>(output.rank, 1)));
  const bool is_on_gpu = output.device == OFFRAMP_GPU;
  TRITONSERVER_MemoryType memory = is_on_gpu ? TRITONSERVER_MEMORY_GPU : TRITONSERVER_MEMORY_CPU;
  std::int64_t gpu = is_on_gpu ? place.gpu.value_or(0) : 0;
  void* buffer = nullptr;
  check(TRITONBACKEND_OutputBuffer(sent, &buffer, output.bytes, &memory, &gpu));
  call(offramp_context_copy, &place.context, buffer, device_of(memory), output.data, output.device,
       output.bytes);
}

TRITONBACKEND_Response* Exchange::response() {
  if (!response_) {
    TRITONBACKEND_Response* made = nullptr;
    check(TRITONBACKEND_ResponseNew(&made, request()));
    response_.reset(made);
  }
  return response_.get();
}

void Exchange::send(TRITONSERVER_Error* error) noexcept {
  warn_of(reported([&] {
    response();
    check(TRITONBACKEND_ResponseSend(response_.release(), TRITONSERVER_RESPONSE_COMPLETE_FINAL,
                                     error));
  }));
  request_.reset();
}

}  // namespace offramp::triton
