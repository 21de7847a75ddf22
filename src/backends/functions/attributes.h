#pragma once

#include <string>

#include "offramp/operators.h"
#include "ops/control.h"

// How an opaque node holds the arguments that are not tensors. Integers may vary with the call, so
// they lie in `operand_sizes`, and the text only counts them: `"dims" integers 2 "alpha" real 0.5`.

namespace offramp::functions {

/// `value` is neither an integer nor a list of them.
void add_attribute(ops::Opaque& op, const std::string& name, const Attribute& value);

void add_integer(ops::Opaque& op, const std::string& name, const Size& value);
void add_integers(ops::Opaque& op, const std::string& name, const Shape& values);

/// Their values in one run.
Attributes attributes_of(const ops::Opaque& op, const Bindings& sizes);

/// Their values while compiling. An integer that varies, or a list with one, is given as its text.
Attributes attributes_of(const ops::Opaque& op);

}  // namespace offramp::functions
