#include "ops/factorization.h"

#include <algorithm>
#include <cmath>

#include "backends/factorization.h"
#include "backends/reference/kernels.h"
#include "support/parallel.h"

namespace offramp::reference {
namespace {

using factorization::Alone;
using Matrix = factorization::Matrix<double>;

void factorize(ops::FactorizationKind kind, const Matrix& matrix) {
  using enum ops::FactorizationKind;
  switch (kind) {
    case Lu: return factorization::lu<Alone>(matrix);
    case LuInOrder: return factorization::lu_in_order<Alone>(matrix);
    case Solve: return factorization::solve<Alone>(matrix);
    case Substitute: return factorization::substitute<Alone>(matrix);
    case Reflect: return factorization::reflect<Alone>(matrix);
    case Rotate: return factorization::rotate<Alone>(matrix);
  }
}

template <class T>
void factorize_each(const ops::Factorize& op, Call& call) {
  const std::int64_t rows = call.shape().end()[-2];
  const std::int64_t width = call.shape().back();
  const std::int64_t columns = op.columns.evaluate(call.sizes());
  const std::int64_t area = rows * width;
  const T* x = call.read<T>(0);
  T* out = call.write<T>();
  if (area == 0) return;
  require(std::max(rows, width) < kMaxExtent, "a matrix of {} by {} is too large", rows, width);
  const std::int64_t count = call.input(0).element_count() / area;
  parallel_for(count, area * std::min(rows, columns), [&](std::int64_t begin, std::int64_t end) {
    std::vector<double> draft(area);
    for (std::int64_t index = begin; index < end; ++index) {
      std::copy_n(x + index * area, area, draft.begin());
      factorize(op.kind, {draft.data(), static_cast<int>(rows), static_cast<int>(columns),
                          static_cast<int>(width)});
      std::ranges::copy(draft, out + index * area);
    }
  });
}

void run(const ops::Factorize& op, Call& call) {
  with_float_type(call.dtype(), [&]<Number T>() { factorize_each<T>(op, call); });
}

}  // namespace

void add_factorization(Kernels& kernels) { kernels.add<ops::Factorize>(run); }

}  // namespace offramp::reference
