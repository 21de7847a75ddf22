// Scatters. An update whose index is out of range is dropped. Given: Element, the type Index, the
// type Cell that updates meet in, an unsigned Word as wide as that, kKind, kAxes and kAxis.

using Bits = Element::Bits;

enum Kind { kReplace, kAdd, kMul, kMin, kMax };

template <class T>
INLINE void combine(T* target, T update) {
  constexpr bool kIsFloat = T(0.5) != 0;
  Word* word = reinterpret_cast<Word*>(target);
  if constexpr (kKind == kAdd && kIsFloat) {
    atomicAdd(target, update);
  } else if constexpr (kKind == kAdd) {
    atomicAdd(word, Word(update));
  } else {
    for (Word seen = *word;;) {
      const T old = bit_cast<T>(seen);
      const T product = kIsFloat ? old * update : T(seen * Word(update));
      const Word next = bit_cast<Word>(kKind == kMul   ? product
                                       : kKind == kMin ? smaller(old, update)
                                                       : larger(old, update));
      if (next == seen) return;
      const Word found = atomicCAS(word, seen, next);
      if (found == seen) return;
      seen = found;
    }
  }
}

template <class T>
INLINE void apply(T* target, Bits update) {
  if constexpr (kKind == kReplace) {
    *target = update;
  } else {
    combine(target, T(Element::decode(update)));
  }
}

/// Counts a negative index from the end, and says whether it is in range.
INLINE bool resolve(int64& index, int64 extent) {
  if (index < 0) index += extent;
  return index >= 0 && index < extent;
}

/// `shape` is that of the indices, and `strides` and `extent` are the data's.
KERNEL(scatter_elements)(Cell* out, const Index* indices, const Bits* updates, int64 count,
                         PerAxis shape, PerAxis strides, int64 extent) {
  await_inputs();
  FOR_EACH(at, count) {
    int64 index = indices[at];
    if (!resolve(index, extent)) continue;
    int64 offset = 0;
    int64 rest = at;
#pragma unroll
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      offset += (axis == kAxis ? index : rest % shape.at[axis]) * strides.at[axis];
      rest /= shape.at[axis];
    }
    apply(out + offset, updates[at]);
  }
}

/// Each kAxes indices name a slice of `length` elements.
KERNEL(scatter_slices)(Cell* out, const Index* indices, const Bits* updates, int64 count,
                       PerAxis shape, int64 length) {
  await_inputs();
  FOR_EACH(at, count) {
    int64 slice = 0;
    bool is_inside = true;
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      int64 index = indices[at / length * kAxes + axis];
      is_inside = is_inside && resolve(index, shape.at[axis]);
      if (is_inside) slice = slice * shape.at[axis] + index;
    }
    if (is_inside) apply(out + slice * length + at % length, updates[at]);
  }
}

KERNEL(widen_elements)(const Bits* x, Cell* cells, int64 count) {
  await_inputs();
  FOR_EACH(at, count) cells[at] = Element::decode(x[at]);
}

KERNEL(narrow_elements)(const Cell* cells, Bits* out, int64 count) {
  await_inputs();
  FOR_EACH(at, count) out[at] = Element::encode(Element::Number(cells[at]));
}
