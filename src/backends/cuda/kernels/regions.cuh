// RoiAlign and RoiPool, with a thread for each result. A box in no image, or of no finite size,
// gives NaN. Given: Element, the type Index, kAligns, kMaximum, kHalfPixel and kSamples.

using Bits = Element::Bits;
using Real = Element::Number;

/// What one bin reads along one side of a box.
struct Side {
  Real start;
  Real width;
  Real samples;
  Real bin;
  int64 extent;

  INLINE Side(Real from, Real to, int64 bins, int64 bin, int64 extent) : bin(bin), extent(extent) {
    if (kAligns) {
      start = kHalfPixel ? from - Real(0.5) : from;
      width = (kHalfPixel ? (to - Real(0.5)) - start : larger(to - start, Real(1))) / Real(bins);
      samples = kSamples > 0 ? Real(kSamples) : ceil(width);
    } else {
      start = round(from);
      width = larger(round(to) - start + 1, Real(1)) / Real(bins);
      samples = 0;
    }
  }

  /// Calls `visit(index, weight)` for each element.
  template <class Visit>
  INLINE void for_each_tap(Visit visit) const {
    if (!kAligns) {
      const int64 end = clipped(ceil((bin + 1) * width));
      for (int64 index = clipped(floor(bin * width)); index < end; ++index) visit(index, Real(1));
      return;
    }
    const Real share = kMaximum ? 1 : 1 / samples;
    const Real last = extent - 1;
    // Samples that go by the width lie over half an element apart, so only so many hit the image.
    const Real most = kSamples > 0 ? samples : Real(2 * extent + 8);
    const Real before = (-1 - start - times(bin, width)) * samples / width - 2;
    const Real first = samples > most ? fmax(floor(before), Real(0)) : 0;
    bool has_missed = samples > most;
    if (has_missed) visit(0, Real(0));
    for (int64 step = 0; Real(step) < fmin(samples - first, most); ++step) {
      const Real sample = first + Real(step);
      Real at = start + times(bin, width) + (sample + Real(0.5)) * width / samples;
      if (at >= -1 && at <= last + 1) {
        at = fmin(fmax(at, Real(0)), last);
        const int64 low = min(int64(at), extent - 1);
        const Real part = at - Real(low);
        visit(low, (1 - part) * share);
        visit(min(low + 1, extent - 1), part * share);
      } else if (!has_missed) {
        has_missed = true;
        visit(0, Real(0));
      }
    }
  }

  INLINE int64 clipped(Real offset) const {
    const Real at = start + offset;
    return at >= Real(extent) ? extent : at > 0 ? int64(at) : 0;
  }
};

/// `shape` is that of the images, and `pooled` that of the result.
KERNEL(pool_regions)(const Bits* x, const Bits* boxes, const Index* images, Bits* out,
                     PerAxis shape, PerAxis pooled, double scale) {
  await_inputs();
  const int64 bins = pooled.at[2] * pooled.at[3];
  FOR_EACH(at, pooled.at[0] * pooled.at[1] * bins) {
    const int64 box = at / bins / pooled.at[1];
    const int64 channel = at / bins % pooled.at[1];
    const auto edge = [&](int index) {
      return times(Element::decode(boxes[box * 4 + index]), Real(scale));
    };
    const Side rows(edge(1), edge(3), pooled.at[2], at % bins / pooled.at[3], shape.at[2]);
    const Side columns(edge(0), edge(2), pooled.at[3], at % pooled.at[3], shape.at[3]);
    const int64 image = images[box];
    if (image < 0 || image >= shape.at[0] ||
        !(larger(rows.samples, columns.samples) < infinity())) {
      out[at] = Element::encode(not_a_number());
      continue;
    }
    const Bits* plane = x + (image * shape.at[1] + channel) * shape.at[2] * shape.at[3];
    Real result = 0;
    bool is_first = true;
    rows.for_each_tap([&](int64 row, Real row_weight) {
      columns.for_each_tap([&](int64 column, Real column_weight) {
        const Real term =
            row_weight * column_weight * Element::decode(plane[row * shape.at[3] + column]);
        result = !kMaximum ? result + term : is_first ? term : larger(result, term);
        is_first = false;
      });
    });
    out[at] = Element::encode(result);
  }
}
