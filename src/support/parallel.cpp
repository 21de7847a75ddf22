#include "support/parallel.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <vector>

namespace offramp {

void parallel_for(std::int64_t count, std::int64_t cost,
                  const std::function<void(std::int64_t, std::int64_t)>& body) {
  constexpr std::int64_t kWorthAThread = 1 << 15;
  const std::int64_t items_per_thread = 1 + kWorthAThread / std::max<std::int64_t>(cost, 1);
  const auto parts = std::min<std::int64_t>(omp_get_max_threads(), count / items_per_thread);
  if (parts <= 1 || omp_in_parallel() != 0) {
    if (count > 0) body(0, count);
    return;
  }
  std::vector<std::exception_ptr> errors(parts);
#pragma omp parallel for
  for (std::int64_t part = 0; part < parts; ++part) {
    try {
      body(count * part / parts, count * (part + 1) / parts);
    } catch (...) {
      errors[part] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

ThreadLimit::ThreadLimit(std::int64_t threads) : previous_(omp_get_max_threads()) {
  if (threads > 0) omp_set_num_threads(static_cast<int>(threads));
}

ThreadLimit::~ThreadLimit() { omp_set_num_threads(previous_); }

}  // namespace offramp
