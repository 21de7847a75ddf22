#pragma once

// The library links to no ONNX Runtime. The one that loads it passes a table of functions.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <cstdint>

#include "support/error.h"

namespace offramp::provider {

inline constexpr const char* kName = "OfframpExecutionProvider";

/// ONNX Runtime 1.24's. No earlier one tells a scalar from a tensor of unknown rank.
inline constexpr std::uint32_t kApiVersion = 24;

inline constexpr std::uint32_t kNvidia = 0x10de;

/// Runs `work` for ONNX Runtime, which takes a status and no exception.
template <class Work>
OrtStatus* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const OptionError& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  } catch (...) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, "Offramp was interrupted");
  }
}

/// The entry for a table of ONNX Runtime's that calls `kMethod` of the object behind that table.
template <auto kMethod>
struct Guarded;

template <class Object, class... Arguments, void (Object::*kMethod)(Arguments...)>
struct Guarded<kMethod> {
  template <class Table>
  static OrtStatus* call(Table* table, Arguments... arguments) noexcept {
    return guarded([&] { (static_cast<Object*>(table)->*kMethod)(arguments...); });
  }
};

/// The entry that destroys it.
template <class Object, class Table>
void release(Table* table) noexcept {
  delete static_cast<Object*>(table);
}

}  // namespace offramp::provider
