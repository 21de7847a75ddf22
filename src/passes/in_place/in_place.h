#pragma once

#include "ir/graph.h"

namespace offramp::passes {

/// What runs most of a graph.
enum class StateHome {
  Host,     ///< Whose kernels find bad indices themselves, and copy what they slice.
  Kernels,  ///< On a GPU.
  Engines,  ///< On a GPU, where each write that is then read costs one more engine.
};

/// Turns the writes to a small part of a state into `Overwrite`s, where its old value is then dead.
/// So it does with an input, if an output is that input with some rows replaced, but not for
/// engines. Their results become outputs too, after the graph's own and before any verdict. It
/// comes after the checks, and no pass that merges or moves nodes may follow it.
Graph write_state_in_place(const Graph& graph, StateHome home);

/// False if that would surely change nothing.
bool may_write_in_place(const Graph& graph);

/// How many outputs the graph had before it gained those and a verdict.
std::size_t count_own_outputs(const Graph& graph);

/// With a scatter for each `Overwrite`, so that it changes none of its inputs.
Graph without_overwrites(const Graph& graph);

}  // namespace offramp::passes
