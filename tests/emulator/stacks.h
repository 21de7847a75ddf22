#pragma once

/// Saves the caller's place in `*from`, and goes on from where `to` was saved.
extern "C" void offramp_switch_stack(void** from, void* to);

namespace offramp::emulator {

/// A place from which `function` starts, on the stack that ends at `top`. It must never return.
void* place_to_start(void** top, void (*function)());

}  // namespace offramp::emulator
