#include "backends/cuda/run/repertoire.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <numeric>

#include "backends/cuda/run/evaluate.h"
#include "support/log.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

constexpr std::size_t kChoosingThreads = 4;  // Each needs a handle of cuDNN's.
constexpr std::size_t kMaxRecent = 256;

// A kernel's workspace may grow with the problem, which may be larger than its landmark.
constexpr std::size_t kMostHeadroom = std::size_t{32} << 20;

// No kernel touches this memory, but a capture checks the bounds of what a library clears.
constexpr std::size_t kMostToCaptureWith = std::size_t{64} << 20;

Problem problem_of(const LibraryCall& call, const Bindings& sizes) {
  const auto evaluated = [&]<template <class> class ProblemOf>(const ProblemOf<Size>& general) {
    ProblemOf<std::int64_t> problem;
    evaluate_into(general, problem, sizes);
    return Problem(std::move(problem));
  };
  return std::visit(evaluated, call.problem);
}

/// A kernel that just fills the GPU at a landmark may take twice as long a little above it, so one
/// that was chosen for a larger problem is safer.
double doublings(std::int64_t extent, std::int64_t at_landmark) {
  const double steps = std::log2(static_cast<double>(extent) / static_cast<double>(at_landmark));
  return steps > 0 ? 2 * steps : -steps;
}

/// How badly the kernel for one of a call's landmarks is likely to suit it at other sizes.
double distance(const Problem& problem, const Problem& landmark) {
  if (const auto* a = std::get_if<MatrixProblem>(&problem)) {
    const auto& b = std::get<MatrixProblem>(landmark);
    const auto alignment = [](const MatrixProblem& product) {
      const std::int64_t widest_load = 128 / bit_width(product.dtype);
      return std::gcd(std::gcd(product.columns, product.depth), widest_load);
    };
    return doublings(a->batch, b.batch) / 2 + doublings(a->rows, b.rows) +
           doublings(a->columns, b.columns) + doublings(a->depth, b.depth) +
           2 * doublings(alignment(*a), alignment(b));
  }
  if (std::holds_alternative<AttentionProblem>(problem)) return 0;  // Only its strides vary.
  const Dims& a = std::get<ConvolutionProblem>(problem).result;
  const Dims& b = std::get<ConvolutionProblem>(landmark).result;
  return doublings(element_count(a), element_count(b)) + doublings(a[0], b[0]) / 8;
}

void do_side_by_side(const std::vector<std::function<void()>>& jobs, Gpu& gpu) {
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    const auto current = gpu.make_current();
    for (std::size_t job = next++; job < jobs.size(); job = next++) jobs[job]();
  };
  std::vector<std::future<void>> threads(std::min(jobs.size(), kChoosingThreads));
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, work);
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace

Repertoire::Repertoire(const Schedule& schedule, Gpu& gpu) {
  list_choices(schedule);
  std::vector<std::function<void()>> jobs;
  for (auto& [call, stock] : stocks_) {
    const int rank = call->rank;
    for (Choice& choice : stock.prepared)
      jobs.emplace_back(
          [&choice, rank] { choice.algorithm = libraries().find(choice.problem, rank); });
    for (Choice& choice : stock.landmarks)
      jobs.emplace_back([&choice, rank] {
        choice.algorithm = libraries().find_precompiled(choice.problem, rank);
      });
  }
  do_side_by_side(jobs, gpu);
  for (auto& [call, stock] : stocks_) {
    for (auto* choices : {&stock.prepared, &stock.landmarks})
      std::erase_if(*choices, [](const Choice& choice) { return choice.algorithm == nullptr; });
  }
}

void Repertoire::list_choices(const Schedule& schedule) {
  for (const Task& task : schedule.tasks) {
    for (const Variant& variant : task.variants) {
      const LibraryCall* call = variant.library_call();
      for (const Bindings& sizes : variant.prepared)
        stocks_[call].prepared.push_back({{problem_of(*call, sizes)}, &sizes});
      for (const Bindings& sizes : variant.landmarks)
        stocks_[call].landmarks.push_back({{problem_of(*call, sizes)}, &sizes});
    }
  }
  for (const Schedule* body : schedule.bodies()) list_choices(*body);
}

void Repertoire::load_kernels(Gpu& gpu) const {
  std::set<const Algorithm*> algorithms;
  std::size_t bytes = 0;
  for (const auto& [call, stock] : stocks_) {
    for (const auto* choices : {&stock.prepared, &stock.landmarks}) {
      for (const Choice& choice : *choices) {
        algorithms.insert(choice.algorithm.get());
        bytes = std::max(bytes, choice.algorithm->workspace_bytes());
      }
    }
  }
  std::shared_ptr<void> memory;
  for (const Algorithm* algorithm : algorithms) {
    try {
      if (memory == nullptr) memory = gpu.allocate(std::min(bytes, kMostToCaptureWith));
      void* any = memory.get();
      algorithm->prepare_thread();
      gpu.capture(
          [&](Stream stream) { algorithm->run({{any, any, any}, any, any, any, any}, stream); });
    } catch (const Error& error) {
      log(LogLevel::Debug, "a library's kernel is left for a call to load: {}", error.what());
    }
  }
}

std::size_t Repertoire::workspace_bytes(const Bindings& largest) const {
  const auto is_within = [&](const Bindings::value_type& size) {
    const auto limit = largest.find(size.first);
    return limit == largest.end() || size.second <= limit->second;
  };
  const auto most_of = [&](const std::vector<Choice>& choices) {
    std::size_t most = 0;
    for (const Choice& choice : choices) {
      if (std::ranges::all_of(*choice.sizes, is_within))
        most = std::max(most, choice.algorithm->workspace_bytes());
    }
    return most;
  };
  std::size_t bytes = 0;
  for (const auto& [call, stock] : stocks_) {
    const std::size_t general = most_of(stock.landmarks);
    bytes = std::max({bytes, most_of(stock.prepared), general + std::min(general, kMostHeadroom)});
  }
  return bytes;
}

std::shared_ptr<const Algorithm> Repertoire::find(const LibraryCall& call,
                                                  const Bindings& sizes) const {
  const Problem problem = problem_of(call, sizes);
  const auto stock = stocks_.find(&call);
  std::shared_ptr<const Algorithm> algorithm = stock != stocks_.end()
                                                   ? stock->second.find(problem, call.rank)
                                                   : libraries().find(problem, call.rank);
  if (algorithm != nullptr) algorithm->prepare_thread();
  return algorithm;
}

std::shared_ptr<const Algorithm> Repertoire::Stock::find(const Problem& problem, int rank) const {
  for (const auto* choices : {&prepared, &landmarks}) {
    const auto chosen = std::ranges::find(*choices, problem, &Choice::problem);
    if (chosen != choices->end()) return chosen->algorithm;
  }
  const std::scoped_lock lock(mutex);
  const auto known = std::ranges::find(recent, problem, &Answer::problem);
  if (known != recent.end()) return known->algorithm;

  std::shared_ptr<const Algorithm> algorithm = borrow(problem);
  if (algorithm == nullptr) {
    // One slow call is better than the plain loop in all of them.
    log(LogLevel::Debug, "a library is asked within a call");
    algorithm = libraries().find_precompiled(problem, rank);
    if (algorithm == nullptr) algorithm = libraries().find(problem, rank);
  }
  if (recent.size() == kMaxRecent) recent.pop_back();
  return recent.emplace_front(problem, std::move(algorithm)).algorithm;
}

std::shared_ptr<const Algorithm> Repertoire::Stock::borrow(const Problem& problem) const {
  std::vector<std::pair<double, const Choice*>> nearest;
  nearest.reserve(landmarks.size());
  for (const Choice& choice : landmarks)
    nearest.emplace_back(distance(problem, choice.problem), &choice);
  std::ranges::sort(nearest);
  for (const auto& [away, choice] : nearest) {
    try {
      std::shared_ptr<const Algorithm> algorithm = choice->algorithm->resized(problem);
      log(LogLevel::Debug, "a library's call borrows the kernel for {}", *choice->sizes);
      return algorithm;
    } catch (const Error& error) {
      log(LogLevel::Debug, "the kernel for {} is passed over: {}", *choice->sizes, error.what());
    }
  }
  return nullptr;
}

}  // namespace offramp::cuda
