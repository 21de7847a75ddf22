#pragma once

#include "import/onnx/importers.h"

// The operators that TensorRT and MMDeploy implement as plugins. Where their descriptions are
// silent, their CUDA kernels are the rule.

namespace offramp::onnx {

/// The table has them under these domains. A model may use any, since TensorRT looks at none.
inline constexpr std::string_view kTensorRT = "trt.plugins.";
inline constexpr std::string_view kMMDeploy = "mmdeploy.";

void add_plugins(Importers& table);

/// A plugin's attributes. TensorRT passes each as an array, so a model may hold it as a number, a
/// list or a tensor.
class Fields {
 public:
  explicit Fields(Site& node) : node_(node) {}

  /// Without a `fallback`, these fail if there is no such field.
  std::int64_t integer(const std::string& name, std::optional<std::int64_t> fallback = {});
  double real(const std::string& name, std::optional<double> fallback = {});
  bool flag(const std::string& name, bool fallback = false) {
    return integer(name, fallback ? 1 : 0) != 0;
  }

  Dims integers(const std::string& name, const Dims& fallback);
  std::vector<double> reals(const std::string& name);

  /// As a vector of that type.
  const Value* weights(Builder& b, const std::string& name, DType dtype);

 private:
  Tensor array(const std::string& name);

  Site& node_;
};

/// Adds plugins to the table, and refuses the versions of them that mean something else.
class Plugins {
 public:
  using Versions = std::vector<std::string>;

  explicit Plugins(Importers& table) : table_(table) {}

  void add(std::string_view domain, const std::string& name, Importers::Importer importer,
           Versions versions = {"1"});

  /// For one with one result.
  void add(std::string_view domain, const std::string& name,
           const Value* (*importer)(Builder&, Site&), Versions versions = {"1"});

 private:
  Importers& table_;
};

void add_attention_plugins(Plugins& plugins);
void add_bert_plugins(Plugins& plugins);
void add_region_plugins(Plugins& plugins);
void add_suppression_plugins(Plugins& plugins);

/// Fails unless the operand has that rank. `what` names it in the error.
const Value* input_of_rank(const Site& node, std::size_t index, std::int64_t rank,
                           std::string_view what);

}  // namespace offramp::onnx
