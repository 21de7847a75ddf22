// torch.fft, and the short-time transforms.

#include "import/torch/complex/complex.h"
#include "import/torch/operators/mathematics.h"
#include "import/torch/operators/operands.h"
#include "import/torch/operators/padding.h"
#include "import/torch/operators/pointwise.h"
#include "ops/control.h"
#include "ops/interpolation.h"
#include "ops/movement.h"
#include "ops/signal.h"

namespace offramp::torch {
namespace {

using ops::Halved;

/// What the sums are divided by, numbered as in ATen.
enum class Divisor { None, RootOfLength, Length };

struct Transform {
  bool inverse = false;
  Halved halved = Halved::Neither;  ///< On the last of the axes.
  Divisor divisor = Divisor::None;
  Axes axes = {};
  Shape lengths = {};
};

/// With a last axis for the one part or the two, and in 32 bits or more.
const Value* to_signal(Builder& b, const Value* x, DType dtype) {
  x = b.widen(b.cast(x, dtype));
  return is_complex(x) ? to_pairs(b, x) : b.unsqueeze(x, {x->rank()});
}

const Value* from_signal(Builder& b, const Value* x, DType dtype) {
  x = b.cast(x, dtype);
  return x->shape().back() == 2 ? from_pairs(b, x) : b.squeeze(x, {x->rank() - 1});
}

const Value* transformed(Builder& b, const Value* signal, const Transform& how) {
  const auto count = std::ssize(how.axes);
  for (std::int64_t step = 0; step < count; ++step) {
    // The real side of the last axis must be the operand or the result of the whole.
    const std::int64_t index = how.halved == Halved::Operand ? step : count - 1 - step;
    const std::int64_t samples = signal->rank() - 2;
    signal = ops::fourier_sums(b, b.swap_axes(signal, how.axes[index], samples), how.lengths[index],
                               how.inverse, index == count - 1 ? how.halved : Halved::Neither);
    signal = b.swap_axes(signal, how.axes[index], samples);
  }
  if (how.divisor == Divisor::None) return signal;
  const Term length(b, ops::real_size(b, product(how.lengths), signal->dtype()));
  return b.mul(signal, (1 / (how.divisor == Divisor::Length ? length : length.sqrt())).value());
}

/// In the order given.
Axes distinct_axes(Dims dims, const Value* x) {
  to_axes(dims, of_rank_at_least(x, 1, "the input")->rank());
  for (std::int64_t& dim : dims) dim = to_axis(dim, x->rank());
  return dims;
}

const Value* transform_self(Builder& b, Call& call, const Transform& how) {
  const DType dtype = call.result_dtype();
  return from_signal(b, transformed(b, to_signal(b, call.self(), dtype), how), dtype);
}

/// `axis_count` is how many of the last axes it takes by default, or 0 for all.
SingleImporter fft(bool inverse, Halved halved, std::int64_t axis_count) {
  return [=](Builder& b, Call& call) {
    const Value* x = call.self();
    const char* given = axis_count == 1 ? "n" : "s";
    Transform how = {inverse, halved};
    if (call.has(given)) how.lengths = call.sizes(given);
    const std::int64_t all = call.has(given) ? std::ssize(how.lengths) : x->rank();
    const Dims last = axes_between(axis_count > 0 ? -axis_count : -all, 0);
    how.axes = distinct_axes(call.integers("dim", last), x);
    require(!call.has(given) || how.lengths.size() == how.axes.size(),
            "the lengths {} do not fit the dims {}", how.lengths, how.axes);
    how.lengths.resize(how.axes.size(), -1);
    for (std::size_t index = 0; index < how.axes.size(); ++index) {
      if (how.lengths[index] != -1) continue;
      const Size& extent = x->shape()[how.axes[index]];
      const bool is_half = halved == Halved::Operand && index + 1 == how.axes.size();
      how.lengths[index] = is_half ? (extent - 1) * 2 : extent;
    }

    const std::string norm = call.text("norm", "backward");
    require(norm == "backward" || norm == "forward" || norm == "ortho", "there is no norm {}",
            in_quotes(norm));
    if (norm == "ortho") how.divisor = Divisor::RootOfLength;
    if (norm == (inverse ? "backward" : "forward")) how.divisor = Divisor::Length;
    return transform_self(b, call, how);
  };
}

/// What all of those decompose to.
const Value* core_fft(Builder& b, Call& call) {
  const std::int64_t divisor = call.integer("normalization");
  require(divisor >= 0 && divisor <= 2, "there is no normalization {}", divisor);
  Transform how = {.inverse = !call.flag("forward", call.name() == "_fft_r2c"),
                   .halved = call.flag("onesided") ? Halved::Result : Halved::Neither,
                   .divisor = static_cast<Divisor>(divisor),
                   .axes = distinct_axes(call.integers("dim"), call.self())};
  how.lengths = permuted(call.self()->shape(), how.axes);
  if (call.has("last_dim_size") && !how.axes.empty()) {
    how.halved = Halved::Operand;
    how.lengths.back() = call.size("last_dim_size");
  }
  return transform_self(b, call, how);
}

/// Moves the zero frequency to the middle, or back.
SingleImporter shift(bool back) {
  return [back](Builder& b, Call& call) {
    const Value* x = call.self();
    for (const std::int64_t axis :
         call.has("dim") ? call.axes("dim", x->rank()) : axes_between(0, x->rank())) {
      const Size extent = x->shape()[axis];
      const Size cut = floor_div(back ? extent : extent + 1, 2);
      x = b.concat({b.slice(x, axis, cut, extent - cut), b.slice(x, axis, 0, cut)}, axis);
    }
    return x;
  };
}

SingleImporter frequencies(bool one_sided) {
  return [one_sided](Builder& b, Call& call) {
    call.ignore("dtype");
    const Size count = call.size("n");
    const Term length(b, b.size(count));
    Term bin(b, b.iota(one_sided ? floor_div(count, 2) + 1 : count));
    if (!one_sided) bin = where(bin * 2 < length, bin, bin - length);
    const DType dtype = ops::blending_type(call.result_dtype());
    const Term duration = length.to(dtype) * Term(b, call.scalar("d", 1).tensor(b, dtype));
    return (bin.to(dtype) / duration).to(call.result_dtype()).value();
  };
}

/// What `stft` and `istft` both take.
struct Framing {
  Size length;
  Size step;
  const Value* window;  ///< As long as a frame.

  Framing(Builder& b, Call& call, DType dtype)
      : length(call.size("n_fft")), step(call.size("hop_length", floor_div(length, 4))) {
    b.symbols().require({1, Requirement::Relation::AtMost, step, "the step between frames"});
    const Size width = call.size("win_length", length);
    const Value* given = call.has("window") ? call.tensor("window") : b.full({width}, 1, dtype);
    const Size before = floor_div(length - width, 2);
    window =
        ops::pad(b, b.reshape(b.cast(given, dtype), {width}), {before}, {length - width - before});
  }
};

const Value* stft(Builder& b, Call& call) {
  const Value* x = b.widen(b.with_rank(call.self(), 2));
  const Framing framing(b, call, x->dtype());
  const Size& length = framing.length;
  if (call.flag("center", call.overload() == "center")) {
    const Shape margin = {0, floor_div(length, 2)};
    x = ops::pad(b, x, margin, margin, pad_mode(call.text("pad_mode", "reflect")));
  } else {
    call.ignore("pad_mode");
  }
  if (call.flag("align_to_window")) {
    const Shape margin = {0, floor_div(length - call.size("win_length", length), 2)};
    x = ops::pad(b, x, margin, margin);
  }
  x = b.squeeze(ops::frames(b, b.unsqueeze(x, {2}), length, framing.step), {3});
  x = b.mul(x, framing.window);

  const bool gives_complex = call.flag("return_complex", is_complex(x));
  const Transform how = {
      .halved = call.flag("onesided", !is_complex(x)) ? Halved::Result : Halved::Neither,
      .divisor = call.flag("normalized") ? Divisor::RootOfLength : Divisor::None,
      .axes = {2},
      .lengths = {length}};
  x = b.swap_axes(transformed(b, to_signal(b, x, x->dtype()), how), 1, 2);
  x = b.cast(call.self()->rank() == 1 ? b.squeeze(x, {0}) : x, call.result_dtype());
  return gives_complex ? from_pairs(b, x) : x;
}

const Value* istft(Builder& b, Call& call) {
  constexpr double kLeastOverlap = 1e-11;
  const Value* x = b.swap_axes(b.widen(b.with_rank(call.self(), 3)), 1, 2);
  const Framing framing(b, call, x->dtype());
  const Size& length = framing.length;
  const bool one_sided = call.flag("onesided", x->shape()[2] != length);
  const Transform how = {
      .inverse = true,
      .halved = one_sided || !call.flag("return_complex") ? Halved::Operand : Halved::Neither,
      .divisor = call.flag("normalized") ? Divisor::RootOfLength : Divisor::Length,
      .axes = {2},
      .lengths = {length}};
  call.ignore("return_complex");
  x = from_signal(b, transformed(b, to_signal(b, x, x->dtype()), how), x->dtype());

  const Value* squares = b.mul(framing.window, framing.window);
  const Value* envelope =
      ops::overlap_add(b, b.broadcast(squares, {1, x->shape()[1], length}), framing.step);
  x = ops::overlap_add(b, b.mul(x, framing.window), framing.step);

  const Size start = call.flag("center", true) ? floor_div(length, 2) : 0;
  const Size wanted = call.size("length", x->shape()[1] - start * 2);
  const Size kept = b.symbols().simplify(min(wanted, x->shape()[1] - start));
  envelope = b.slice(envelope, 1, start, kept);
  const Term overlaps = ~(Term(b, envelope).abs() < kLeastOverlap);
  x = b.call(ops::Expect{"its windows do not overlap everywhere, so it has no inverse"},
             {b.div(b.slice(x, 1, start, kept), envelope), overlaps.value()});
  x = b.cast(ops::pad(b, x, {0, 0}, {0, wanted - kept}), call.result_dtype());
  return call.self()->rank() == 2 ? b.squeeze(x, {0}) : x;
}

/// What `istft` decomposes to: the sums of the windows that `unfold` would take.
const Value* unfold_backward(Builder& b, Call& call) {
  const Shape shape = call.sizes("input_sizes");
  const Value* x = call.tensor("grad_in");
  const Size length = call.size("size");
  const Size step = call.size("step");
  const std::int64_t axis = call.axis("dim", std::ssize(shape));
  const std::int64_t last = of_rank_at_least(x, 2, "the windows")->rank() - 2;
  x = b.swap_axes(x, axis, last);
  const Shape batch = extents_between(x, 0, last);
  x = ops::overlap_add(b, b.reshape(x, {product(batch), x->shape()[last], length}), step);
  x = ops::pad(b, x, {0, 0}, {0, shape[axis] - x->shape()[1]});
  return b.swap_axes(b.reshape(x, joined(batch, {shape[axis]})), axis, last);
}

}  // namespace

void add_fourier(Importers& table) {
  for (const auto& [suffix, axis_count] : {std::pair("", 1), {"2", 2}, {"n", 0}}) {
    const auto add = [&, suffix = suffix, count = axis_count](const char* prefix, bool inverse,
                                                              Halved halved) {
      table.add(fmt::format("fft_{}fft{}", prefix, suffix), fft(inverse, halved, count));
    };
    add("", false, Halved::Neither);
    add("i", true, Halved::Neither);
    add("r", false, Halved::Result);
    add("ir", true, Halved::Operand);
    add("h", false, Halved::Operand);
    add("ih", true, Halved::Result);
  }
  add_aliases(table, {"_fft_c2c", "_fft_c2r", "_fft_r2c"}, core_fft);
  table.add("fft_fftshift", shift(false));
  table.add("fft_ifftshift", shift(true));
  table.add("fft_fftfreq", frequencies(false));
  table.add("fft_rfftfreq", frequencies(true));
  table.add("stft", stft);
  table.add("istft", istft);
  table.add("unfold_backward", unfold_backward);
}

}  // namespace offramp::torch
