// Groups equal rows, once they are sorted. It follows "sort.cuh".

/// Marks the first of each group, by its place in the order and by its row.
KERNEL(mark_groups)(Source source, const Item* sorted, int64* by_place, int64* by_row) {
  await_inputs();
  FOR_EACH(place, source.length) {
    const bool is_first = place == 0 || source.compare(sorted[place - 1], sorted[place]) != 0;
    by_place[place] = by_row[sorted[place].index] = is_first;
  }
}

/// From here on the marks are summed, so they number the groups from 1.
KERNEL(find_group_starts)(const int64* by_place, int64* starts, int64 length) {
  await_inputs();
  FOR_EACH(place, length) {
    if (place == 0 || by_place[place - 1] != by_place[place]) starts[by_place[place] - 1] = place;
    if (place == length - 1) starts[by_place[place]] = length;
  }
}

/// Without `by_row`, the groups stay in sorted order.
KERNEL(write_groups)(const Item* sorted, const int64* by_place, const int64* by_row,
                     const int64* starts, int64* firsts, int64* groups, int64* sizes,
                     int64 length) {
  await_inputs();
  FOR_EACH(place, length) {
    const int64 rank = by_place[place] - 1;
    const int64 first = sorted[starts[rank]].index;
    const int64 group = by_row != nullptr ? by_row[first] - 1 : rank;
    groups[sorted[place].index] = group;
    if (place != starts[rank]) continue;
    firsts[group] = first;
    sizes[group] = starts[rank + 1] - place;
  }
}
