#pragma once

#include "import/onnx/importers.h"

// The operators of ai.onnx.ml, on numbers. Where their description is silent, ONNX Runtime's
// kernels are the rule.

namespace offramp::onnx::ml {

void add_features(Importers& table);
void add_linear_models(Importers& table);
void add_trees(Importers& table);

using Reals = std::vector<double>;

/// An attribute that is a list of floats, or the tensor NAME_as_tensor. Empty if there is neither.
Reals reals_of(Site& node, const std::string& name);

/// A vector, or a matrix of so many rows from the attribute `name`.
const Value* constant_of(Builder& b, const Reals& numbers, DType dtype = DType::Float32);
const Value* constant_of(Builder& b, const Dims& numbers, DType dtype = DType::Int64);
const Value* matrix_of(Builder& b, const Reals& numbers, std::int64_t rows, std::string_view name);

/// Input 0 as [samples, features].
const Value* samples_of(Builder& b, const Site& node, DType dtype = DType::Float32);

/// A classifier's labels, from the attribute `name`.
Dims labels_of(Site& node, const std::string& name);

/// [samples]: the label of the first largest of each row of scores.
const Value* best_label(Builder& b, const Dims& labels, const Value* scores);

/// [samples]: the second label where the one score is above the threshold, and else the first.
const Value* label_above(Builder& b, const Dims& labels, const Value* score, double threshold);

/// What `post_transform` makes of [samples, scores]. Only PROBIT changes a single score.
const Value* transformed(Builder& b, const Value* scores, const std::string& transform);

/// The scores of two classes, from that of the second. It is a probability, or else a margin.
const Value* of_both_classes(Builder& b, const Value* score, bool is_probability,
                             const std::string& transform);

}  // namespace offramp::onnx::ml
