#include "ops/operators.h"

#include "ir/define_op.h"
#include "ops/activation.h"
#include "ops/attention.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/experts.h"
#include "ops/factorization.h"
#include "ops/histogram.h"
#include "ops/indexing.h"
#include "ops/linear.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/paged_attention.h"
#include "ops/quantization.h"
#include "ops/random.h"
#include "ops/reduction.h"
#include "ops/sampling.h"
#include "ops/selection.h"
#include "ops/signal.h"
#include "ops/sizes.h"
#include "ops/sorting.h"
#include "ops/window.h"

namespace offramp {
namespace {

constexpr int kVersion = 1;

template <class... Ops>
void add(OpSet& set, OpList<Ops...> /*family*/) {
  (set.definitions.emplace(Ops::name, define_op<Ops>()), ...);
}

OpSet all_families() {
  OpSet set = {kVersion, {}};
  add(set, ops::ActivationOps());
  add(set, ops::AttentionOps());
  add(set, ops::ControlOps());
  add(set, ops::ElementwiseOps());
  add(set, ops::ExpertOps());
  add(set, ops::FactorizationOps());
  add(set, ops::HistogramOps());
  add(set, ops::IndexingOps());
  add(set, ops::LinearOps());
  add(set, ops::MovementOps());
  add(set, ops::NormalizationOps());
  add(set, ops::PagedAttentionOps());
  add(set, ops::QuantizationOps());
  add(set, ops::RandomOps());
  add(set, ops::ReductionOps());
  add(set, ops::SamplingOps());
  add(set, ops::SelectionOps());
  add(set, ops::SignalOps());
  add(set, ops::SizeOps());
  add(set, ops::SortingOps());
  add(set, ops::WindowOps());
  return set;
}

}  // namespace

const OpSet& operators() {
  static const OpSet& set = *new OpSet(all_families());
  return set;
}

}  // namespace offramp
