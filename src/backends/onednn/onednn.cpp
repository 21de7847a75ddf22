#include "backends/onednn/onednn.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <mutex>
#include <numeric>

#include "backends/kernel_sequence.h"
#include "ops/linear.h"
#include "ops/window.h"
#include "tensor/elements.h"

// Primitives are described anew on each call, since shapes vary; oneDNN caches their code.

namespace offramp::onednn {
namespace {

using Description = dnnl::memory::desc;
using Arguments = std::unordered_map<int, dnnl::memory>;

constexpr auto kFloat32 = dnnl::memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;

const dnnl::engine& cpu() {
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

Description describe(const Dims& shape, Layout layout = Layout::RowMajor) {
  Axes order = axes_between(0, std::ssize(shape));
  if (layout == Layout::ChannelsLast)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  Dims strides(shape.size());
  std::int64_t stride = 1;
  std::ranges::reverse(order);
  for (const std::int64_t axis : order) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return {shape, kFloat32, strides};
}

dnnl::memory wrap(const Tensor& tensor, Layout layout = Layout::RowMajor) {
  return {describe(tensor.shape(), layout), cpu(), tensor.data()};
}

void execute(const dnnl::primitive& primitive, const Arguments& arguments) {
  dnnl::stream stream(cpu());
  primitive.execute(stream, arguments);
  stream.wait();
}

void reorder(const dnnl::memory& from, const dnnl::memory& to) {
  execute(dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

dnnl::memory arranged(const dnnl::memory& memory, const Description& wanted) {
  if (memory.get_desc() == wanted) return memory;
  const dnnl::memory copy(wanted, cpu());
  reorder(memory, copy);
  return copy;
}

/// Runs a primitive that reads and writes channels-last, whatever the node's layouts are.
void execute_channels_last(const dnnl::primitive& primitive, const Node& node, Frame& frame,
                           Arguments arguments = {}) {
  const Tensor& x = frame.inputs[0];
  const Tensor y = frame.output(0);
  const dnnl::memory target = wrap(y, node.output()->layout);
  const Description wanted = describe(y.shape(), Layout::ChannelsLast);
  const dnnl::memory written = target.get_desc() == wanted ? target : dnnl::memory(wanted, cpu());
  arguments[DNNL_ARG_SRC] =
      arranged(wrap(x, node.input(0)->layout), describe(x.shape(), Layout::ChannelsLast));
  arguments[DNNL_ARG_DST] = written;
  execute(primitive, arguments);
  if (written.get() != target.get()) reorder(written, target);
}

/// Constant weights, kept in each arrangement that oneDNN has asked for.
class PackedWeights {
 public:
  dnnl::memory get(const dnnl::memory& plain, const Description& wanted) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(packed_, wanted, &dnnl::memory::get_desc);
    return found != packed_.end() ? *found : packed_.emplace_back(arranged(plain, wanted));
  }

 private:
  std::mutex mutex_;
  std::vector<dnnl::memory> packed_;
};

/// oneDNN counts the gaps between a window's elements.
Dims gaps(Dims dilations) {
  for (std::int64_t& dilation : dilations) --dilation;
  return dilations;
}

/// The weights with the axes that oneDNN expects: the groups if any, the filters, the channels.
dnnl::memory grouped_weights(const Tensor& weights, std::int64_t groups, bool transposed) {
  Dims shape = weights.shape();
  if (groups > 1) {
    shape[0] /= groups;
    shape.insert(shape.begin(), groups);
  }
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  const std::size_t filters = groups > 1 ? 1 : 0;
  if (transposed) std::swap(order[filters], order[filters + 1]);
  return {describe(shape).permute_axes(order), cpu(), weights.data()};
}

template <class Op>
void convolve(const Op& op, const Node& node, Frame& frame, PackedWeights& packed) {
  constexpr bool kTransposed = std::same_as<Op, ops::Deconvolution>;
  using Primitive =
      std::conditional_t<kTransposed, dnnl::deconvolution_forward, dnnl::convolution_forward>;
  const dnnl::memory plain = grouped_weights(frame.inputs[1], op.groups, kTransposed);
  Arguments arguments;
  Description bias;
  if (frame.inputs.size() == 3) {
    bias = (arguments[DNNL_ARG_BIAS] = wrap(frame.inputs[2])).get_desc();
  }
  const typename Primitive::primitive_desc convolution(
      cpu(), kInference,
      kTransposed ? dnnl::algorithm::deconvolution_direct : dnnl::algorithm::convolution_direct,
      describe(frame.inputs[0].shape(), Layout::ChannelsLast),
      Description(plain.get_desc().get_dims(), kFloat32, dnnl::memory::format_tag::any), bias,
      describe(frame.output(0).shape(), Layout::ChannelsLast), op.strides, gaps(op.dilations),
      evaluate(op.pads_before, frame.sizes), evaluate(op.pads_after, frame.sizes));
  arguments[DNNL_ARG_WEIGHTS] = node.input(1)->constant
                                    ? packed.get(plain, convolution.weights_desc())
                                    : arranged(plain, convolution.weights_desc());
  execute_channels_last(Primitive(convolution), node, frame, arguments);
}

void run(const ops::Pool& op, const Node& node, Frame& frame) {
  const Dims& from = frame.inputs[0].shape();
  const Dims to = frame.output(0).shape();
  Shape after;
  for (std::size_t axis = 0; axis < op.kernel.size(); ++axis) {
    after.push_back(op.padding_with_overhang(axis, from[axis + 2], to[axis + 2]));
  }
  auto algorithm = op.count_padding ? dnnl::algorithm::pooling_avg_include_padding
                                    : dnnl::algorithm::pooling_avg_exclude_padding;
  if (op.kind == ops::PoolKind::Max) algorithm = dnnl::algorithm::pooling_max;
  const dnnl::pooling_forward::primitive_desc pooling(
      cpu(), kInference, algorithm, describe(from, Layout::ChannelsLast),
      describe(to, Layout::ChannelsLast), op.strides, op.kernel, gaps(op.dilations),
      evaluate(op.pads_before, frame.sizes), evaluate(after, frame.sizes));
  execute_channels_last(dnnl::pooling_forward(pooling), node, frame);
}

void run_matmul(Frame& frame) {
  Tensor left = frame.inputs[0];
  Tensor right = frame.inputs[1];
  Tensor out = frame.output(0);
  const std::int64_t depth = left.shape().back();
  const std::int64_t columns = out.shape().back();
  if (depth == 0) {
    std::fill_n(out.data<float>(), out.element_count(), 0);
    return;
  }
  // One matrix for the whole batch, as in a linear layer, makes one large product.
  if (right.element_count() == depth * columns) {
    left = left.reshaped({left.element_count() / depth, depth});
    right = right.reshaped({depth, columns});
    out = out.reshaped({out.element_count() / columns, columns});
  }
  const dnnl::matmul::primitive_desc matmul(cpu(), describe(left.shape()), describe(right.shape()),
                                            describe(out.shape()));
  execute(dnnl::matmul(matmul),
          {{DNNL_ARG_SRC, wrap(left)}, {DNNL_ARG_WEIGHTS, wrap(right)}, {DNNL_ARG_DST, wrap(out)}});
}

Kernel make_float32_kernel(const Node& node) {
  return [&node, packed = std::make_shared<PackedWeights>()](Frame& frame) {
    if (frame.output(0).element_count() == 0) return;
    try {
      if (const auto* op = node.op.as<ops::Convolution>()) {
        return convolve(*op, node, frame, *packed);
      }
      if (const auto* op = node.op.as<ops::Deconvolution>()) {
        return convolve(*op, node, frame, *packed);
      }
      if (const auto* op = node.op.as<ops::Pool>()) return run(*op, node, frame);
      run_matmul(frame);
    } catch (const dnnl::error& error) {
      fail("oneDNN failed: {}", error.what());
    }
  };
}

/// Like the reference, it computes 16-bit floats in float32, and rounds the result.
Kernel make_kernel(const Node& node) {
  Kernel kernel = make_float32_kernel(node);
  if (node.output()->dtype() == DType::Float32) return kernel;
  return [kernel = std::move(kernel)](Frame& frame) {
    std::vector<Tensor> inputs;
    for (const Tensor& input : frame.inputs) inputs.push_back(converted(input, DType::Float32));
    const Tensor result(DType::Float32, frame.output(0).shape());
    Frame wide = {inputs, [&](std::size_t) { return result; }, frame.sizes, frame.scratch};
    kernel(wide);
    convert_elements(result, frame.output(0));
  };
}

Support check(const ops::Pool& op) {
  if (op.ceil_mode && op.count_padding) return declined("it would count the overhang as padding");
  for (std::size_t axis = 0; axis < op.kernel.size(); ++axis) {
    if (op.dilations[axis] > 1) return declined("a dilated window might miss the input");
    for (const Size& pad : {op.pads_before[axis], op.pads_after[axis]}) {
      if (!pad.is_constant() || pad.constant() >= op.kernel[axis]) {
        return declined("a window might lie wholly in the padding");
      }
    }
  }
  return accepted();
}

Support check(const ops::Deconvolution& op) {
  for (const Shape* pads : {&op.pads_before, &op.pads_after}) {
    const auto only_cuts = [](const Size& pad) { return pad.is_constant() && pad.constant() >= 0; };
    if (!std::ranges::all_of(*pads, only_cuts)) return declined("the padding might be negative");
  }
  return accepted();
}

class OneDnnBackend final : public Backend {
 public:
  std::string_view name() const override { return kName; }

  Support supports(const Node& node) const override {
    const bool slides = node.op.as<ops::Convolution>() || node.op.as<ops::Deconvolution>() ||
                        node.op.as<ops::Pool>();
    if (!slides && !node.op.as<ops::MatMul>()) {
      return declined("it takes only convolutions, matrix products and pooling");
    }
    const Type& type = node.input(0)->type;
    if (!is_float(type.dtype) || (bit_width(type.dtype) != 16 && type.dtype != DType::Float32)) {
      return declined("it takes floats of 16 or 32 bits, not {}", type.dtype);
    }
    const std::int64_t most = slides ? 5 : DNNL_MAX_NDIMS;
    if (type.rank() > most) return declined("the rank is {}, and it takes {}", type.rank(), most);
    if (std::ranges::count(type.shape, Size(0)) > 0) return declined("the input is empty");
    if (const auto* op = node.op.as<ops::Deconvolution>()) return check(*op);
    const auto* pool = node.op.as<ops::Pool>();
    return pool != nullptr ? check(*pool) : accepted();
  }

  LayoutRule layout_rule(const Node& node) const override {
    return node.op.as<ops::MatMul>() ? LayoutRule::RowMajor : LayoutRule::PrefersChannelsLast;
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region) const override {
    return std::make_unique<KernelSequence>(std::move(region), make_kernel);
  }
};

}  // namespace
}  // namespace offramp::onednn

offramp::Backend* offramp_create_onednn_backend() { return new offramp::onednn::OneDnnBackend; }
