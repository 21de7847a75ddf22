#include "device/cuda_runtime_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

namespace offramp {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned kSettlingBlocks = 64;
constexpr std::uint64_t kMaxBlocks = 4096;

struct SettleArguments {
  const std::int32_t* verdict;
  std::int32_t* status;
  std::int32_t* stop;
  std::int32_t* stop_for_host;
  std::uint64_t count = 0;
  std::array<Settlement::Repair, 42> repairs = {};
};
static_assert(sizeof(SettleArguments) == 2056 && sizeof(Settlement::Repair) == 48 &&
              Settlement::kDoubt == 1);

struct OverwriteArguments {
  Overwriting work;
  std::uint32_t width = 1;  // The bytes that a thread moves at once: 1, 2, 4, 8 or 16.

  // Since a row may be named twice, all are saved before any is written. One block can do both.
  std::uint16_t saves = 1;
  std::uint16_t writes = 1;
};
static_assert(sizeof(OverwriteArguments) == 72);

// In PTX, which the driver compiles, since a machine that runs only TensorRT has no NVRTC.
constexpr std::string_view kPreamble = R"(
.version 6.3
.target sm_75
.address_size 64
)";

constexpr std::string_view kSettle = R"(
.visible .entry offramp_settle(.param .align 8 .b8 arguments[2056]) {
  .reg .pred has_stop, is_stopped, is_first, copies, has_rows, p;
  .reg .b32 code, earlier, held, block, thread, width, blocks, byte, lane;
  .reg .b64 verdict, status, stop, mirror, count, repair, to, from, bytes, step, at, place;
  .reg .b64 rows, row_bytes, row, within;

  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  mov.u32 width, %ntid.x;
  mov.u32 blocks, %nctaid.x;
  mad.lo.u32 thread, block, width, thread;
  ld.param.u64 verdict, [arguments];
  setp.eq.u64 p, verdict, 0;
  @p bra repairs;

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
  ld.param.u64 count, [arguments + 32];
  mov.u64 repair, arguments;
next_repair:
  barrier.sync 0;
  setp.eq.u64 p, count, 0;
  @p ret;
  ld.param.u64 to, [repair + 40];
  ld.param.u64 from, [repair + 48];
  ld.param.u64 bytes, [repair + 56];
  ld.param.u64 rows, [repair + 64];
  ld.param.u64 row_bytes, [repair + 72];
  ld.param.u32 byte, [repair + 80];
  ld.param.u32 lane, [repair + 84];
  setp.ne.u64 copies, from, 0;
  setp.ne.u64 has_rows, rows, 0;
  add.u64 repair, repair, 48;
  sub.u64 count, count, 1;
  cvt.u64.u32 at, thread;
  mul.wide.u32 step, blocks, width;
  @!has_rows bra next_byte;

  // A lane is one block, whose barrier keeps the order.
  rem.u32 lane, lane, blocks;
  setp.ne.u32 p, lane, block;
  @p bra next_repair;
  cvt.u64.u32 step, width;
  rem.u64 at, at, step;
next_byte:
  setp.ge.u64 p, at, bytes;
  @p bra next_repair;
  add.u64 place, from, at;
  @copies ld.u8 byte, [place];
  mov.u64 within, at;
  mov.u64 row, 0;
  @!has_rows bra store;
  div.u64 row, at, row_bytes;
  rem.u64 within, at, row_bytes;
  mad.lo.u64 place, row, 8, rows;
  ld.s64 row, [place];
store:
  mad.lo.u64 place, row, row_bytes, within;
  add.u64 place, to, place;
  setp.ge.s64 p, row, 0;
  @p st.u8 [place], byte;
  add.u64 at, at, step;
  bra next_byte;
}
)";

constexpr std::string_view kOverwrite = R"(
.visible .entry offramp_overwrite(.param .align 8 .b8 arguments[72]) {
  .reg .pred saves, writes, is_inside, p, by_1, by_2, by_4, by_8, by_16;
  .reg .b16 flag;
  .reg .b32 block, thread, threads, blocks, width, word;
  .reg .b64 table, table_rows, row_bytes, bytes, rows, packed, places, unit, first, step, at;
  .reg .b64 index, within, row, place, kept, from, to, low, high;

  ld.param.u64 table, [arguments];
  ld.param.u64 table_rows, [arguments + 8];
  ld.param.u64 row_bytes, [arguments + 16];
  ld.param.u64 bytes, [arguments + 24];
  mul.lo.u64 bytes, bytes, row_bytes;
  ld.param.u64 rows, [arguments + 32];
  ld.param.u64 places, [arguments + 56];
  ld.param.u32 width, [arguments + 64];
  ld.param.u16 flag, [arguments + 68];
  setp.ne.u16 saves, flag, 0;
  ld.param.u16 flag, [arguments + 70];
  setp.ne.u16 writes, flag, 0;
  setp.eq.u32 by_1, width, 1;
  setp.eq.u32 by_2, width, 2;
  setp.eq.u32 by_4, width, 4;
  setp.eq.u32 by_8, width, 8;
  setp.eq.u32 by_16, width, 16;

  mov.u32 block, %ctaid.x;
  mov.u32 thread, %tid.x;
  mov.u32 threads, %ntid.x;
  mov.u32 blocks, %nctaid.x;
  mad.lo.u32 thread, block, threads, thread;
  mul.wide.u32 first, thread, width;
  mul.lo.u32 threads, threads, blocks;
  mul.wide.u32 step, threads, width;

next_pass:
  @saves ld.param.u64 packed, [arguments + 48];
  @!saves ld.param.u64 packed, [arguments + 40];
  mov.u64 at, first;
next_piece:
  setp.ge.u64 p, at, bytes;
  @p bra end_of_pass;
  div.u64 index, at, row_bytes;
  rem.u64 within, at, row_bytes;
  mad.lo.u64 place, index, 8, rows;
  ld.u64 row, [place];
  setp.lt.u64 is_inside, row, table_rows;
  selp.b64 kept, row, -1, is_inside;
  setp.eq.and.u64 p, within, 0, saves;
  mad.lo.u64 place, index, 8, places;
  @p st.u64 [place], kept;

  mad.lo.u64 place, row, row_bytes, within;
  add.u64 place, table, place;
  add.u64 unit, packed, at;
  selp.b64 from, place, unit, saves;
  selp.b64 to, unit, place, saves;
  add.u64 at, at, step;
  @!is_inside bra next_piece;
  @by_16 ld.v2.u64 {low, high}, [from];
  @by_16 st.v2.u64 [to], {low, high};
  @by_8 ld.u64 low, [from];
  @by_8 st.u64 [to], low;
  @by_4 ld.u32 word, [from];
  @by_4 st.u32 [to], word;
  @by_2 ld.u16 word, [from];
  @by_2 st.u16 [to], word;
  @by_1 ld.u8 word, [from];
  @by_1 st.u8 [to], word;
  bra next_piece;
end_of_pass:
  and.pred p, saves, writes;
  @!p ret;
  barrier.sync 0;
  not.pred saves, saves;
  bra next_pass;
}
)";

}  // namespace

RuntimeKernels::RuntimeKernels()
    : settle_{"offramp_settle", kSettle}, overwrite_{"offramp_overwrite", kOverwrite} {}

void RuntimeKernels::launch(Kernel& kernel, unsigned blocks, void* arguments, Stream stream) {
  // The module lasts as long as the GPU's context, which is never released.
  std::call_once(kernel.loading, [&] {
    void* module = nullptr;
    const std::string source = fmt::format("{}{}", kPreamble, kernel.source);
    Entry<void**, const void*>("cuModuleLoadData")(&module, source.c_str());
    Entry<void**, void*, const char*>("cuModuleGetFunction")(&kernel.function, module, kernel.name);
  });
  launch_(kernel.function, blocks, 1, 1, kThreads, 1, 1, 0, stream, &arguments, nullptr);
}

void RuntimeKernels::launch(const Settlement& settlement, Stream stream) {
  SettleArguments arguments = {settlement.verdict, settlement.status, settlement.stop,
                               settlement.stop_for_host};
  std::span<const Settlement::Repair> left = settlement.repairs;
  do {
    arguments.count = std::min(left.size(), arguments.repairs.size());
    std::ranges::copy(left.first(arguments.count), arguments.repairs.begin());
    left = left.subspan(arguments.count);
    launch(settle_, kSettlingBlocks, &arguments, stream);
  } while (!left.empty());
}

void RuntimeKernels::launch(const Overwriting& overwriting, Stream stream) {
  constexpr std::uint64_t kWidest = 16;
  constexpr std::uint64_t kMostForOneBlock = std::uint64_t{4} * kThreads;
  OverwriteArguments arguments = {overwriting};
  // Every address is aligned to the widest.
  arguments.width = 1U << std::countr_zero(overwriting.row_bytes | kWidest);
  const std::uint64_t pieces = overwriting.count * overwriting.row_bytes / arguments.width;
  if (pieces <= kMostForOneBlock) return launch(overwrite_, 1, &arguments, stream);
  const auto blocks = static_cast<unsigned>(std::min(pieces / kThreads, kMaxBlocks));
  for (const bool saves : {true, false}) {
    arguments.saves = saves ? 1 : 0;
    arguments.writes = saves ? 0 : 1;
    launch(overwrite_, blocks, &arguments, stream);
  }
}

}  // namespace offramp
