#include "import/onnx/importers.h"

#include "import/onnx/operators/ml/ml.h"
#include "import/onnx/operators/plugins/plugins.h"

namespace offramp::onnx {
namespace {

Importers all_families() {
  Importers table;
  add_activation(table);
  add_attention(table);
  add_control(table);
  add_elementwise(table);
  add_experimental(table);
  add_generators(table);
  add_indexing(table);
  add_linear(table);
  add_loss(table);
  add_microsoft(table);
  add_movement(table);
  add_normalization(table);
  add_padding(table);
  add_plugins(table);
  add_quantization(table);
  add_random(table);
  add_recurrent(table);
  add_reduction(table);
  add_sampling(table);
  add_selection(table);
  add_sequences(table);
  add_signal(table);
  add_sorting(table);
  add_window(table);
  ml::add_features(table);
  ml::add_linear_models(table);
  ml::add_trees(table);
  return table;
}

}  // namespace

const Importers& importers() {
  static const Importers& table = *new Importers(all_families());
  return table;
}

}  // namespace offramp::onnx
