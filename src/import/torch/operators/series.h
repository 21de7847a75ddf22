#pragma once

#include <functional>

#include "import/torch/operators/term.h"

namespace offramp::torch {

/// `function` of `x` between `low` and `high`, where it must be smooth and of about one magnitude.
/// It is a Chebyshev series, which is fitted here with as many terms as the type of `x` can tell.
Term fitted(const Term& x, double low, double high, const std::function<double(double)>& function);

/// With the coefficients from the constant one up.
Term polynomial(const Term& x, std::span<const double> coefficients);

}  // namespace offramp::torch
