// The coordinates of true elements. A warp takes each piece. Given: kRank and kPiece.

KERNEL(count_flags)(const uint8* flags, int64* counts, int64 size) {
  await_inputs();
  const int64 piece = thread_number() / kWarp;
  if (piece * kPiece >= size) return;
  int count = 0;
  for (int64 at = piece * kPiece + threadIdx.x % kWarp; at < min((piece + 1) * kPiece, size);
       at += kWarp) {
    count += flags[at] != 0;
  }
  for (int distance = 1; distance < kWarp; distance *= 2) {
    count += __shfl_xor_sync(kAllLanes, count, distance);
  }
  if (threadIdx.x % kWarp == 0) counts[piece] = count;
}

/// `ends` are the running sums of the counts.
KERNEL(write_coordinates)(const uint8* flags, const int64* ends, int64* out, int64 size,
                          PerAxis shape) {
  await_inputs();
  const int64 piece = thread_number() / kWarp;
  const int lane = threadIdx.x % kWarp;
  if (piece * kPiece >= size) return;
  int64 next = piece > 0 ? ends[piece - 1] : 0;
  const int64 end = ends[piece];
  for (int64 at = piece * kPiece + lane; next < end; at += kWarp) {
    const bool is_set = at < size && flags[at] != 0;
    const uint32 set_lanes = __ballot_sync(kAllLanes, is_set);
    int64* row = out + (next + __popc(set_lanes & ((1U << lane) - 1))) * kRank;
    next += __popc(set_lanes);
    if (!is_set) continue;
    int64 rest = at;
#pragma unroll
    for (int axis = kRank - 1; axis >= 0; --axis) {
      row[axis] = axis > 0 ? rest % shape.at[axis] : rest;
      rest /= shape.at[axis];
    }
  }
}
