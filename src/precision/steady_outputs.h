#pragma once

#include "precision/evaluation.h"

namespace offramp::precision {

/// Made-up inputs are full of near ties, which the least rounding decides the other way. So this
/// gives an evaluator, for `graph` and what is lowered from it, that empties the outputs which hang
/// on such a decision. The first of them holds the last layer's result that does not.
Evaluator with_steady_outputs(const Graph& graph, Evaluator evaluator);

/// A paged cache is state that its caller keeps but never reads. Like any state, it is judged by
/// the outputs that are computed from it, and not by itself.
Evaluator without_paged_caches(const Graph& graph, Evaluator evaluator);

}  // namespace offramp::precision
