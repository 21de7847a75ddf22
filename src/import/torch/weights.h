#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>

#include "import/torch/program.h"
#include "import/torch/torch.h"

namespace offramp::torch {

/// Where a weight's elements lie. Tied weights have equal places.
struct Place {
  std::string file;
  DType dtype = DType::Float32;
  Dims shape;
  Dims strides;
  std::int64_t offset = 0;

  auto operator<=>(const Place&) const = default;
};

/// The raw storages of an archive. Each is read once, and only if it is needed.
class Weights {
 public:
  Weights(const ZipReader& archive, const LentStorages& lent, const Program& program);

  /// The bytes of all the storages, or more.
  std::size_t total_bytes() const;

  /// Reads the storages of these weights together, which is quicker than one by one.
  void read_ahead(std::span<const std::string> names);

  /// Fails if the weight is pickled, or does not lie within its file.
  Place find(const std::string& name);

  /// The whole file as a vector.
  Tensor storage(const Place& place);

  /// The weight in row-major order. It shares the storage's memory if it lies in that order.
  Tensor dense(const Place& place);

  /// An archive has one file for a storage only among its buffers, or among its constants.
  /// Fails if a file in use looks like another copy of one that is `written`.
  void expect_no_hidden_sharing(const std::set<std::string>& written) const;

 private:
  void read(const std::set<std::string>& files);
  void expect_saved_as_recorded(const Place& place, std::int64_t held) const;

  const ZipReader& archive_;
  const LentStorages& lent_;
  const Program& program_;
  std::map<std::string, Bytes> own_files_;
  std::map<std::string, Bytes>& files_;             // Those of the ledger, if there is one.
  std::map<std::string, std::string> first_names_;  // By file.
  std::map<Place, Tensor> gathered_;
  std::map<std::string, std::int64_t> copied_;  // Elements, from each file.
  std::int64_t repeats_ = 0;
};

}  // namespace offramp::torch
