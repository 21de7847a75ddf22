#pragma once

#include "backends/onednn/plan.h"

namespace offramp::onednn {

/// Copies between two views of one shape. Positions count the elements in the order of `to`.
class Copier {
 public:
  Copier(const View& from, const View& to);

  /// `to` points to where the target's element number `origin` lies.
  void run(const float* from, float* to, std::int64_t begin, std::int64_t end,
           std::int64_t origin = 0) const;

  /// Whether it reads neighbours, or one element, while it writes neighbours.
  bool streams() const { return loops_[0].from == 0 || loops_[0].from == 1; }

 private:
  struct Loop {
    std::int64_t extent = 1;
    std::int64_t from = 1;
    std::int64_t to = 1;
  };

  std::vector<Loop> loops_;  // The innermost first, and two at least.
};

/// Both hold floats, or both hold bytes and are dense.
void copy(Plan& plan, const View& from, const View& to);

/// `view` if it is dense in that order, and else a copy that is.
View arranged(Plan& plan, const View& view, const Axes& order);
inline View arranged(Plan& plan, const View& view) {
  return arranged(plan, view, row_major(view.rank()));
}

View reshaped(Plan& plan, const View& view, const Dims& shape);

/// Converts `count` neighbours. A float that becomes a byte must be one already.
void convert(std::byte* from, DType from_type, std::byte* to, DType to_type, std::int64_t count);

/// Both are dense in one order.
void convert(Plan& plan, const View& from, const View& to);

/// A dense view in another type, and in the same order.
View converted(Plan& plan, const View& view, DType dtype);

View zeros(Plan& plan, const Dims& shape);

}  // namespace offramp::onednn
