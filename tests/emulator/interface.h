#pragma once

// What the emulator and a kernel compiled for it know of each other. It includes nothing.

namespace offramp::emulator {

struct Triple {
  unsigned x, y, z;
};

/// What threads meet for. A barrier is for the whole block, and the others are within a warp.
enum class Meeting { Barrier, Shuffle, Ballot, Match };

/// What the running thread sees of the GPU.
struct Machine {
  Triple thread;
  Triple block;
  Triple threads;
  Triple blocks;
  bool awaited_inputs;

  /// Waits for the `lanes` of the warp. Gives the value of lane `source` (Shuffle), the lanes whose
  /// value is not 0 (Ballot), or those with an equal value (Match). A barrier sums the values.
  unsigned long long (*meet)(Meeting meeting, unsigned lanes, unsigned long long value,
                             unsigned source);
};

struct Module {
  Machine** machine;
  void (*run_thread)(void* const* arguments);
  unsigned parameters;
  const bool* is_pointer;
  char* shared_begin;
  char* shared_end;
};

}  // namespace offramp::emulator
