#pragma once

#include "bindings/bindings.h"
#include "offramp/error.h"
#include "support/interrupt.h"

// For C++ that calls Python from any thread. It must hold no lock of Offramp's while it does.

namespace offramp::python {

/// Releases Python's lock for work that Ctrl-C may end, with a KeyboardInterrupt. As in Python
/// itself, that happens only on the main thread, and not if the signal has another handler.
class Interruptible {
 public:
  explicit Interruptible(bool watches = true);

 private:
  std::optional<InterruptWatch> watch_;
  std::optional<nb::gil_scoped_release> unlocked_;
};

/// Runs `function` with Python's lock, and turns what Python raises into an Error.
template <class Function>
auto in_python(const Function& function) {
  const nb::gil_scoped_acquire locked;
  try {
    return function();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) throw Interrupted();
    throw Error(nb::str(error.value()).c_str());
  }
}

/// A Python object that may be released without holding Python's lock.
class Held {
 public:
  explicit Held(nb::object object) : object_(std::move(object)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() {
    const nb::gil_scoped_acquire locked;
    object_.reset();
  }

  /// The caller holds Python's lock.
  const nb::object* operator->() const { return &object_; }
  const nb::object& operator*() const { return object_; }

 private:
  nb::object object_;
};

inline void* to_pointer(std::uintptr_t number) {
  return reinterpret_cast<void*>(number);  // NOLINT(performance-no-int-to-ptr)
}

inline std::uintptr_t address(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

}  // namespace offramp::python
