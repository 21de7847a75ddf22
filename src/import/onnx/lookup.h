#pragma once

#include "import/onnx/importers.h"

namespace offramp::onnx {

/// Whether the node's operator is a user's, one of the table's, or a plugin that the table has.
bool has_importer(const NodeDef& node);

/// Imports it as the first of those. `site` is the node's, within `scope`.
Values import_operator(Builder& b, Site& site, const NodeDef& node, const Scope& scope);

}  // namespace offramp::onnx
