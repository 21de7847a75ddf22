#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "triton/calls.h"

namespace offramp::triton {

/// Where requests run.
struct Place {
  const OfframpProgram& program;
  OfframpContext& context;
  std::optional<int> gpu;  ///< Whose memory it reads as it is.
};

/// One of Triton's requests, which it owns, and the response to it.
class Exchange {
 public:
  explicit Exchange(TRITONBACKEND_Request* request) noexcept : request_(request) {}

  /// Null once it has been answered.
  TRITONBACKEND_Request* request() const { return request_.get(); }

  /// The id of its sequence, as text. Empty if it has none.
  std::string sequence() const;
  bool has_flag(TRITONSERVER_RequestFlag flag) const;

  OfframpRequest read_inputs(const Place& place);

  /// The first extent of what was read.
  std::size_t rows() const;

  /// Copies those that were asked for.
  void write_outputs(std::span<const OfframpTensor> outputs, const Place& place);

  /// Sends the outputs, or else `error`, and gives the request back.
  void send(TRITONSERVER_Error* error) noexcept;

 private:
  static void release(TRITONBACKEND_Request* request);

  OfframpTensor read(TRITONBACKEND_Input* input, const Place& place);
  void write(const OfframpTensor& output, const Place& place);
  TRITONBACKEND_Response* response();

  Owned<TRITONBACKEND_Request, release> request_;
  Owned<TRITONBACKEND_Response, TRITONBACKEND_ResponseDelete> response_;
  std::vector<OfframpTensor> inputs_;
  std::vector<std::unique_ptr<std::byte[]>> gathered_;
};

}  // namespace offramp::triton
