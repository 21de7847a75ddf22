#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backends/cuda/arch.h"
#include "backends/cuda/libraries/libraries.h"
#include "backends/cuda/run/kernel.h"
#include "ir/graph.h"

// A compiled region. It is data alone: running it takes no graph, generator or compiler.

namespace offramp::cuda {

struct Schedule;

/// The number of one of a task's operands.
using Operand = std::size_t;

/// A `TileLayout` of an operand.
struct Tiles {
  Operand operand = 0;
  Shape extents;
  Shape strides;
  std::vector<std::uint32_t> box;
  std::vector<int> first_windows = {};
  std::vector<int> last_windows = {};
  std::vector<std::uint32_t> window_steps = {};
  OFFRAMP_FIELDS(operand, extents, strides, box, first_windows, last_windows, window_steps);
};

/// A kernel, whose parameters are the maps of `tiles`, any workspace and counters, the addresses of
/// `tensors`, and `sizes`.
struct Launch {
  std::shared_ptr<Kernel> kernel;
  std::vector<Tiles> tiles = {};
  std::vector<Operand> tensors = {};
  Shape sizes = {};

  Size clusters = 1;
  unsigned threads = 1;
  unsigned cluster = 1;  ///< Its blocks.

  /// If not 0, a cluster goes on to the work of others, so that only as many start as fit the GPU
  /// with so many blocks on each multiprocessor. Their number is best a multiple of `period`.
  unsigned residents = 0;
  unsigned period = 1;

  /// If set, its blocks meet: it takes so many bytes of workspace, and `kCounters` words. Those are
  /// zero after `await_inputs`, and it must leave them so.
  std::optional<Size> workspace = std::nullopt;
  static constexpr std::int64_t kCounters = 1 << 14;
  OFFRAMP_FIELDS(kernel, tiles, tensors, sizes, clusters, threads, cluster, residents, period,
                 workspace);
};

/// A place in an operand, in bytes from its start.
struct Pointer {
  Operand operand = 0;
  Size offset = 0;
  OFFRAMP_FIELDS(operand, offset);
};

struct LibraryCall {
  std::variant<MatrixProblemOf<Size>, ConvolutionProblemOf<Size>, AttentionProblemOf<Size>> problem;
  int rank = 0;  ///< Of the algorithm, among the library's guesses.
  std::vector<Pointer> operands = {};
  Operand result = 0;
  std::optional<Operand> bias = std::nullopt;
  std::optional<Operand> residual = std::nullopt;
  OFFRAMP_FIELDS(problem, rank, operands, result, bias, residual);
};

class Routine;

/// An operator whose launches the host works out, such as a sort's passes or a loop's iterations.
struct RoutineCall {
  std::shared_ptr<const Routine> routine;
  std::vector<Operand> operands;  ///< Those of its node, and then its results.
  std::vector<std::shared_ptr<Schedule>> bodies = {};
  OFFRAMP_FIELDS(routine, operands, bodies);
};

using Command = std::variant<Launch, LibraryCall, RoutineCall>;
using Commands = std::vector<Command>;

/// A guess at a time: the sum of its terms, each so many microseconds for each of `count`.
struct Cost {
  struct Term {
    double microseconds = 0;
    Shape count = {};  ///< Factors.
    OFFRAMP_FIELDS(microseconds, count);
  };

  std::vector<Term> terms = {};
  OFFRAMP_FIELDS(terms);

  double at(const Bindings& sizes) const;
};

/// One way to do a task: a tile size, a layout of threads, or a library's algorithm.
struct Variant {
  std::string name;  ///< Unique in its task.
  Cost cost = {};
  Shape conditions = {};  ///< It applies where none of these is negative.
  Commands commands = {};

  /// Its measured time over its `cost`, at each of its task's `timed_work`.
  std::vector<double> corrections = {};

  /// The sizes for which a library works out its algorithm before any call.
  std::vector<Bindings> prepared = {};
  bool serves_only_prepared = false;

  /// Sizes all over the ranges. Any that are not `prepared` get the kernel that the library chose,
  /// before any call, for the nearest of these.
  std::vector<Bindings> landmarks = {};
  OFFRAMP_FIELDS(name, cost, conditions, commands, corrections, prepared, serves_only_prepared,
                 landmarks);

  bool meets_conditions(const Bindings& sizes) const;
  bool applies(const Bindings& sizes) const;
  const LibraryCall* library_call() const;
  Kernels kernels() const;
};

/// Work that is generated and tuned once, however many steps do it.
struct Task {
  std::string signature;  ///< Equal for tasks that can stand for each other.
  std::string label;      ///< Its operators, such as "product, add, gelu".
  Types operands;
  std::size_t reads = 0;    ///< It reads so many of the operands,
  std::size_t results = 0;  ///< and writes so many after them. It may use any others as it likes.
  bool waits = false;       ///< For the GPU, to learn a size or a condition.
  std::vector<Variant> variants = {};

  Cost work = {};                       ///< It grows with the sizes, in no unit.
  std::vector<double> timed_work = {};  ///< In rising order.
  OFFRAMP_FIELDS(signature, label, operands, reads, results, waits, variants, work, timed_work);

  /// The variants that apply, with their microseconds as the nearest timings foretell them. The
  /// quickest is first.
  std::vector<std::pair<double, const Variant*>> ranking(const Bindings& sizes) const;

  bool writes_nothing(const Bindings& sizes) const;

  /// For each operand, whether any variant touches it.
  std::vector<bool> used_operands() const;
};

OFFRAMP_ENUM(Memory, Input, Output, Constant, Scratch);

/// Where a tensor lies. Tensors that are not needed at once share a place in scratch memory.
struct Place {
  Memory memory = Memory::Scratch;
  std::size_t index = 0;
};

struct Step {
  std::size_t task = 0;
  std::vector<Place> operands;
  std::vector<std::string> nodes;  ///< The names of the model's nodes that it computes.
  std::string source;              ///< The last of them, for messages.
  OFFRAMP_FIELDS(task, operands, nodes, source);
};

/// A constant that is uploaded.
struct Upload {
  std::size_t constant = 0;  ///< The index of its place.
  Tensor tensor;
  std::optional<std::size_t> weight = std::nullopt;  ///< Which of the region's it is, if any.
};

struct Schedule {
  std::vector<Task> tasks = {};
  std::vector<Upload> uploads = {};
  std::vector<Step> setup = {};  ///< These make the other constants, once.
  std::vector<Step> steps = {};
  std::size_t inputs = 0;
  Types outputs = {};
  std::size_t constants = 0;
  std::size_t slots = 0;  ///< Of scratch memory.

  /// What must hold of sizes that a step finds in the data, or that a body is given.
  std::optional<Symbols> symbols = std::nullopt;
  OFFRAMP_FIELDS(tasks, uploads, setup, steps, inputs, outputs, constants, slots, symbols);

  bool waits() const;

  /// The schedules of its loops and branches.
  std::vector<Schedule*> bodies() const;

  /// Those of its bodies too.
  Kernels kernels() const;
};

}  // namespace offramp::cuda
