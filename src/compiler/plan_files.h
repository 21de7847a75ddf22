#pragma once

#include <filesystem>

#include "backends/tensorrt/tensorrt.h"
#include "compiler/pipeline.h"

// TensorRT's own files, as trtexec reads and writes them.

namespace offramp {

/// Whether it ends in .plan, .engine or .trt.
bool has_plan_extension(const std::filesystem::path& path);

/// Going by its first bytes, or else by its name. Fails if it has such a name and is plainly
/// something else.
bool is_plan(const std::filesystem::path& path, std::string_view contents);

/// Whether we built it on TensorRT for RTX, which then wants NVIDIA_TF32_OVERRIDE=0 to run it.
bool needs_strict_fp32(const Bytes& plan);

/// Fails, naming the first node that is not.
void expect_all_on_tensorrt(const Report& report);

/// The plan of a program that is one engine and nothing else. For any other, fails with the reason.
Bytes plan_of(const Compilation& compiled, const Options& options);

/// The same. Checks would add an output to it, so if there are any, `graph` is built once more
/// without them.
Bytes plan_without_checks(const Compilation& compiled, const Graph& graph, const Options& options,
                          const Lineup& lineup);

/// The blobs of the plan that a file wraps, or null if it holds a graph that can be compiled.
const std::vector<Bytes>* find_wrapped_plan(const Artifacts& saved);

/// A program that runs the plan. Fails if the TensorRT and the GPU that are here cannot.
Compilation wrap_plan(const Bytes& plan, const Bytes& kernel_cache, const Options& options);
Compilation wrap_plan(const Bytes& plan, const Bytes& kernel_cache,
                      const tensorrt::Settings& settings, Gpu& gpu);

}  // namespace offramp
