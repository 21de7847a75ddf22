#include "device/cuda_settlement.h"

#include <algorithm>
#include <array>
#include <span>

namespace offramp {
namespace {

constexpr unsigned kBlocks = 64;
constexpr unsigned kThreads = 256;

struct Arguments {
  const std::int32_t* verdict;
  std::int32_t* status;
  std::int32_t* stop;
  std::int32_t* stop_for_host;
  std::uint64_t count = 0;
  std::array<Settlement::Repair, 62> repairs = {};
};
static_assert(sizeof(Arguments) == 2024 && sizeof(Settlement::Repair) == 32 &&
              Settlement::kDoubt == 1);

// In PTX, which the driver compiles, since a machine that runs only TensorRT has no NVRTC.
constexpr const char* kSource = R"(
.version 6.3
.target sm_75
.address_size 64

.visible .entry offramp_settle(.param .align 8 .b8 arguments[2024]) {
  .reg .pred has_stop, is_stopped, is_first, copies, p;
  .reg .b32 code, earlier, held, block, thread, width, blocks, byte;
  .reg .b64 verdict, status, stop, mirror, count, repair, to, from, bytes, first, step, at, place;

  ld.param.u64 verdict, [arguments];
  ld.param.u64 stop, [arguments + 16];
  ld.s32 code, [verdict];
  setp.eq.s32 p, code, 1;
  @p mov.s32 code, 0;
  mov.s32 earlier, 0;
  setp.ne.u64 has_stop, stop, 0;
  @has_stop ld.volatile.s32 earlier, [stop];
  or.b32 held, code, earlier;
  setp.eq.s32 p, held, 0;
  @p ret;

  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  mov.u32 width, %ntid.x;
  mov.u32 blocks, %nctaid.x;
  mad.lo.u32 thread, block, width, thread;
  setp.ne.u32 p, thread, 0;
  @p bra repairs;

  setp.ne.s32 is_stopped, earlier, 0;
  and.pred is_first, has_stop, !is_stopped;
  ld.param.u64 mirror, [arguments + 24];
  @is_first st.volatile.s32 [stop], code;
  @is_first st.volatile.s32 [mirror], code;
  @is_stopped neg.s32 code, earlier;
  membar.sys;
  ld.param.u64 status, [arguments + 8];
  ld.volatile.s32 held, [status];
  setp.eq.s32 p, held, 0;
  @p st.volatile.s32 [status], code;

repairs:
  cvt.u64.u32 first, thread;
  mul.wide.u32 step, blocks, width;
  ld.param.u64 count, [arguments + 32];
  mov.u64 repair, arguments;
next_repair:
  setp.eq.u64 p, count, 0;
  @p ret;
  ld.param.u64 to, [repair + 40];
  ld.param.u64 from, [repair + 48];
  ld.param.u64 bytes, [repair + 56];
  ld.param.u32 byte, [repair + 64];
  setp.ne.u64 copies, from, 0;
  add.u64 repair, repair, 32;
  sub.u64 count, count, 1;
  mov.u64 at, first;
next_byte:
  setp.ge.u64 p, at, bytes;
  @p bra next_repair;
  add.u64 place, from, at;
  @copies ld.u8 byte, [place];
  add.u64 place, to, at;
  st.u8 [place], byte;
  add.u64 at, at, step;
  bra next_byte;
}
)";

}  // namespace

// The module lasts as long as the GPU's context, which is never released.
SettlementKernel::SettlementKernel() {
  void* module = nullptr;
  Entry<void**, const void*>("cuModuleLoadData")(&module, kSource);
  Entry<void**, void*, const char*>("cuModuleGetFunction")(&function_, module, "offramp_settle");
}

void SettlementKernel::launch(const Settlement& settlement, Stream stream) const {
  Arguments arguments = {settlement.verdict, settlement.status, settlement.stop,
                         settlement.stop_for_host};
  std::array<void*, 1> parameters = {&arguments};
  std::span<const Settlement::Repair> left = settlement.repairs;
  do {
    arguments.count = std::min(left.size(), arguments.repairs.size());
    std::ranges::copy(left.first(arguments.count), arguments.repairs.begin());
    left = left.subspan(arguments.count);
    launch_(function_, kBlocks, 1, 1, kThreads, 1, 1, 0, stream, parameters.data(), nullptr);
  } while (!left.empty());
}

}  // namespace offramp
