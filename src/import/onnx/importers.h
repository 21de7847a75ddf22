#pragma once

#include <functional>
#include <map>
#include <string>

#include "import/onnx/site.h"

namespace offramp::onnx {

/// The function that imports each ONNX operator. One outside ONNX's own domain goes by its full
/// name, such as "com.microsoft.FastGelu".
class Importers {
 public:
  using Importer = std::function<Values(Builder&, Site&)>;

  void add(const std::string& op, Importer importer) { importers_[op] = std::move(importer); }

  /// For an operator with one result.
  void add(const std::string& op, std::function<const Value*(Builder&, Site&)> importer) {
    add(op,
        [single = std::move(importer)](Builder& b, Site& node) { return Values{single(b, node)}; });
  }

  const std::map<std::string, Importer>& all() const { return importers_; }

 private:
  std::map<std::string, Importer> importers_;
};

const Importers& importers();

void add_activation(Importers& table);
void add_attention(Importers& table);
void add_control(Importers& table);
void add_elementwise(Importers& table);
void add_experimental(Importers& table);
void add_generators(Importers& table);
void add_indexing(Importers& table);
void add_linear(Importers& table);
void add_loss(Importers& table);
void add_microsoft(Importers& table);
void add_movement(Importers& table);
void add_normalization(Importers& table);
void add_padding(Importers& table);
void add_quantization(Importers& table);
void add_random(Importers& table);
void add_recurrent(Importers& table);
void add_reduction(Importers& table);
void add_sampling(Importers& table);
void add_selection(Importers& table);
void add_sequences(Importers& table);
void add_signal(Importers& table);
void add_sorting(Importers& table);
void add_window(Importers& table);

}  // namespace offramp::onnx
