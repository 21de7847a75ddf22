// Running sums or products along the middle axis of [outer, length, inner].
// Given: Element, the type Total that accumulates, and kMultiplies.
//
// Each line is cut into segments, and a team of up to a warp walks along each. Where there are
// several, a first kernel finds their totals.

using Bits = Element::Bits;

constexpr Total kIdentity = kMultiplies ? 1 : 0;

struct Lines {
  int64 count;
  int64 length;
  int64 inner;
  int64 segments;
  int64 span;  ///< The length of a segment: whole rounds of its team, or the whole line.
  int64 lanes;
  int64 reverse;
  int64 exclusive;
};

INLINE Total combined(Total x, Total y) { return kMultiplies ? x * y : x + y; }

struct Team {
  Lines lines;
  int lanes;
  int lane;
  int64 line;
  int64 segment;
  int64 origin;

  // Neighbouring teams take neighbouring lines, which lie side by side if `inner` is large.
  INLINE Team(const Lines& given) : lines(given), lanes(given.lanes), lane(threadIdx.x % lanes) {
    line = thread_number() / lanes % lines.count;
    segment = thread_number() / lanes / lines.count;
    origin = line / lines.inner * lines.inner * lines.length + line % lines.inner;
  }

  /// Where this lane's element lies, `step` elements into the segment. Negative if it has none.
  INLINE int64 offset(int64 step) const {
    const int64 position = segment * lines.span + step + lane;
    if (position >= lines.length) return -1;
    return origin + (lines.reverse ? lines.length - 1 - position : position) * lines.inner;
  }

  INLINE Total load(const Bits* x, int64 step) const {
    const int64 at = offset(step);
    return at < 0 ? kIdentity : Total(Element::decode(x[at]));
  }

  INLINE Total reduce(Total own) const {
    for (int distance = 1; distance < lanes; distance *= 2) {
      own = combined(own, __shfl_xor_sync(kAllLanes, own, distance));
    }
    return own;
  }

  /// Gives this lane's result, and moves `carry` past the team's elements.
  INLINE Total scan(Total own, Total& carry) const {
    for (int distance = 1; distance < lanes; distance *= 2) {
      const Total earlier = __shfl_up_sync(kAllLanes, own, distance, lanes);
      if (lane >= distance) own = combined(earlier, own);
    }
    own = combined(carry, own);
    Total before = carry;
    carry = own;
    if (lanes > 1) {
      const Total previous = __shfl_up_sync(kAllLanes, own, 1, lanes);
      if (lane > 0) before = previous;
      carry = __shfl_sync(kAllLanes, own, lanes - 1, lanes);
    }
    return lines.exclusive ? before : own;
  }

  /// Whether no team of this warp has a segment.
  INLINE bool is_warp_idle() const {
    return thread_number() / kWarp * kWarp >= lines.count * lines.segments * lanes;
  }
};

KERNEL(total_segments)(const Bits* x, Total* totals, Lines lines) {
  await_inputs();
  const Team team(lines);
  if (team.is_warp_idle()) return;
  Total total = kIdentity;
#pragma unroll kLoadsAtOnce
  for (int64 step = 0; step < lines.span; step += team.lanes) {
    total = combined(total, team.load(x, step));
  }
  total = team.reduce(total);
  if (team.lane == 0 && team.segment < lines.segments) {
    totals[team.line * lines.segments + team.segment] = total;
  }
}

/// `out` may be `x`.
KERNEL(scan_segments)(const Bits* x, const Total* totals, Bits* out, Lines lines) {
  await_inputs();
  const Team team(lines);
  if (team.is_warp_idle()) return;
  Total carry = kIdentity;
  const int64 earlier = team.segment < lines.segments ? team.segment : 0;
  for (int64 segment = team.lane; segment < earlier; segment += team.lanes) {
    carry = combined(carry, totals[team.line * lines.segments + segment]);
  }
  carry = team.reduce(carry);

  for (int64 step = 0; step < lines.span; step += kLoadsAtOnce * team.lanes) {
    Total loaded[kLoadsAtOnce];
#pragma unroll
    for (int turn = 0; turn < kLoadsAtOnce; ++turn) {
      loaded[turn] = team.load(x, step + turn * team.lanes);
    }
#pragma unroll
    for (int turn = 0; turn < kLoadsAtOnce; ++turn) {
      const Total result = team.scan(loaded[turn], carry);
      const int64 at = team.offset(step + turn * team.lanes);
      if (at >= 0) out[at] = Element::encode(Element::Number(result));
    }
  }
}
