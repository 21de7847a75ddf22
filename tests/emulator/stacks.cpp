// A place is a stack on which lie the registers that a call must keep, and above them the address
// to return to.

#include "stacks.h"

#ifdef __aarch64__
constexpr int kSavedRegisters = 19;
constexpr int kPadding = 0;
asm(R"(
  .macro registers operation
  \operation x19, x20, [sp]
  \operation x21, x22, [sp, 16]
  \operation x23, x24, [sp, 32]
  \operation x25, x26, [sp, 48]
  \operation x27, x28, [sp, 64]
  \operation d8, d9, [sp, 80]
  \operation d10, d11, [sp, 96]
  \operation d12, d13, [sp, 112]
  \operation d14, d15, [sp, 128]
  \operation x29, x30, [sp, 144]
  .endm
  .pushsection .text
  .balign 4
  .globl offramp_switch_stack
  .hidden offramp_switch_stack
offramp_switch_stack:
  sub sp, sp, 160
  registers stp
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  registers ldp
  add sp, sp, 160
  ret
  .popsection
)");
#else
constexpr int kSavedRegisters = 6;
constexpr int kPadding = 1;  // A function starts with a return address on its stack.
asm(R"(
  .pushsection .text
  .globl offramp_switch_stack
  .hidden offramp_switch_stack
offramp_switch_stack:
  .irp name, rbx, rbp, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbp, rbx
  pop %\name
  .endr
  ret
  .popsection
)");
#endif

namespace offramp::emulator {

void* place_to_start(void** top, void (*function)()) {
  void** return_address = top - kPadding - 1;
  *return_address = reinterpret_cast<void*>(function);
  return static_cast<void*>(return_address - kSavedRegisters);
}

}  // namespace offramp::emulator
