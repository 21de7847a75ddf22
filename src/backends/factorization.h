// The kinds of `ops::Factorize`, in place on one matrix. Both the host's compiler and NVRTC compile
// this file, so it includes nothing, and its reader supplies `sqrt` and `fabs`.
//
// A team is the threads that share a matrix, all of which run the same function. It spreads the
// numbers of a range among them in `each`, or in a nest of `each_row` and `each_column`.

#pragma once

namespace offramp::factorization {

template <class T>
struct Matrix {
  T* elements;
  int rows;
  int columns;  ///< Of A, which more may follow.
  int width;

  T* operator[](int row) const { return elements + static_cast<long long>(row) * width; }
  int steps() const { return rows < columns ? rows : columns; }
  T& note(int row) const { return (*this)[row][width - 1]; }
};

/// A team of one thread.
struct Alone {
  template <class Work>
  static void each(int begin, int end, Work work) {
    for (int index = begin; index < end; ++index) work(index);
  }
  template <class Work>
  static void each_row(int begin, int end, Work work) {
    each(begin, end, work);
  }
  template <class Work>
  static void each_column(int begin, int end, Work work) {
    each(begin, end, work);
  }

  static void wait() {}

  /// Waits too.
  static bool any(bool condition) { return condition; }
};

/// Brings the largest of column k, from row k down, into row k. Returns where it was.
template <class Team, class T>
int choose_pivot(Matrix<T> a, int k) {
  int best = k;
  for (int i = k + 1; i < a.rows; ++i) {
    if (fabs(a[i][k]) > fabs(a[best][k])) best = i;
  }
  Team::wait();
  Team::each(0, best != k ? a.width : 0, [&](int j) {
    const T upper = a[k][j];
    a[k][j] = a[best][j];
    a[best][j] = upper;
  });
  Team::wait();
  return best;
}

/// Takes multiples of row k off the others from `first` on, in the columns from `begin` to `end`.
/// The multipliers replace column k.
template <class Team, class T>
void eliminate(Matrix<T> a, int k, int first, int begin, int end) {
  const T* top = a[k];
  Team::each(first, a.rows, [&](int i) {
    if (i != k) a[i][k] /= top[k];
  });
  Team::wait();
  Team::each_row(first, a.rows, [&](int i) {
    T* row = a[i];
    const T factor = row[k];
    if (i != k) Team::each_column(begin, end, [&](int j) { row[j] -= factor * top[j]; });
  });
  Team::wait();
}

template <class Team, class T>
void lu(Matrix<T> a) {
  for (int k = 0; k < a.steps(); ++k) {
    const int best = choose_pivot<Team>(a, k);
    Team::each(0, 1, [&](int) { a.note(k) = static_cast<T>(best); });
    if (a[k][k] != 0) eliminate<Team>(a, k, k + 1, k + 1, a.columns);
  }
}

template <class Team, class T>
void lu_in_order(Matrix<T> a) {
  for (int k = 0; k < a.steps(); ++k) eliminate<Team>(a, k, k + 1, k + 1, a.width);
}

template <class Team, class T>
void solve(Matrix<T> a) {
  for (int k = 0; k < a.rows; ++k) {
    choose_pivot<Team>(a, k);
    if (a[k][k] != 0) eliminate<Team>(a, k, 0, k + 1, a.width);
  }
}

template <class Team, class T>
void substitute(Matrix<T> a) {
  for (int k = 0; k < a.rows; ++k) eliminate<Team>(a, k, k + 1, a.columns, a.width);
}

template <class Team, class T>
void reflect(Matrix<T> a) {
  for (int k = 0; k < a.steps(); ++k) {
    const T head = a[k][k];
    T tail = 0;
    for (int i = k + 1; i < a.rows; ++i) tail += a[i][k] * a[i][k];
    const T length = sqrt(head * head + tail);
    const T image = tail == 0 ? head : head < 0 ? length : -length;
    const T tau = tail == 0 ? 0 : (image - head) / image;
    Team::wait();
    Team::each(0, 1, [&](int) {
      a[k][k] = image;
      a.note(k) = tau;
    });
    if (tail == 0) continue;
    Team::each(k + 1, a.rows, [&](int i) { a[i][k] /= head - image; });
    Team::wait();
    Team::each(k + 1, a.columns, [&](int j) {
      T dot = a[k][j];
      for (int i = k + 1; i < a.rows; ++i) dot += a[i][k] * a[i][j];
      dot *= tau;
      a[k][j] -= dot;
      for (int i = k + 1; i < a.rows; ++i) a[i][j] -= dot * a[i][k];
    });
    Team::wait();
  }
}

/// The tangent of the turn that makes two rows orthogonal, or 0 if they are so to within rounding.
template <class T>
T tangent_between(const T* one, const T* other, int count) {
  constexpr T kRounding = sizeof(T) == sizeof(float) ? 0x1p-24 : 0x1p-53;
  T first = 0;
  T second = 0;
  T dot = 0;
  for (int j = 0; j < count; ++j) {
    first += one[j] * one[j];
    second += other[j] * other[j];
    dot += one[j] * other[j];
  }
  const T nothing = kRounding * kRounding * kRounding * kRounding;
  const T noise = kRounding * sqrt(static_cast<T>(count) * first) * sqrt(second);
  if (!(first > nothing && second > nothing && fabs(dot) > noise)) return 0;
  const T ratio = (second - first) / (2 * dot);
  const T root = sqrt(1 + ratio * ratio);
  return 1 / (ratio < 0 ? ratio - root : ratio + root);
}

/// In each round, the rows pair off as in a tournament, so that the pairs can turn at once.
template <class Team, class T>
void rotate(Matrix<T> a) {
  constexpr int kMaxSweeps = 40;
  const int period = a.rows | 1;
  bool has_turned = true;
  for (int sweep = 0; sweep < kMaxSweeps && Team::any(has_turned); ++sweep) {
    has_turned = false;
    for (int round = 0; round < period; ++round) {
      const auto on_pair = [&](auto work) {
        return [=](int pair) {
          const int i = round + pair < period ? round + pair : round + pair - period;
          const int j = round >= pair ? round - pair : round - pair + period;
          if (i < a.rows && j < a.rows) work(i, j);
        };
      };
      Team::each(1, period / 2 + 1, on_pair([&](int i, int j) {
                   a.note(i) = tangent_between(a[i], a[j], a.columns);
                   has_turned = has_turned || a.note(i) != 0;
                 }));
      Team::wait();
      Team::each_row(1, period / 2 + 1, on_pair([&](int i, int j) {
                       const T tangent = a.note(i);
                       if (tangent == 0) return;
                       const T cosine = 1 / sqrt(1 + tangent * tangent);
                       Team::each_column(0, a.width - 1, [&](int column) {
                         const T x = a[i][column];
                         const T y = a[j][column];
                         a[i][column] = cosine * (x - tangent * y);
                         a[j][column] = cosine * (y + tangent * x);
                       });
                     }));
      Team::wait();
    }
  }
}

}  // namespace offramp::factorization
