#include <array>

#include "backends/tensorrt/sdk/sdk.h"
#include "tensor/dtype.h"

namespace offramp::tensorrt::sdk {
namespace {

constexpr auto kTypes = std::to_array<std::pair<DType, nv::DataType>>({
    {DType::Bool, nv::DataType::kBOOL},
    {DType::Int4, nv::DataType::kINT4},
    {DType::Int8, nv::DataType::kINT8},
    {DType::Int32, nv::DataType::kINT32},
    {DType::Int64, nv::DataType::kINT64},
    {DType::UInt8, nv::DataType::kUINT8},
    {DType::Float4E2M1, nv::DataType::kFP4},
    {DType::Float8E4M3, nv::DataType::kFP8},
    {DType::Float16, nv::DataType::kHALF},
    {DType::BFloat16, nv::DataType::kBF16},
    {DType::Float32, nv::DataType::kFLOAT},
});

/// Most of the schema's enums list TensorRT's values in TensorRT's order.
template <class Native, class Ours>
constexpr Native same_order(Ours value) {
  return static_cast<Native>(value);
}
static_assert(same_order<nv::ElementWiseOperation>(layers::ElementWiseOperation::Less) ==
              nv::ElementWiseOperation::kLESS);
static_assert(same_order<nv::InterpolationMode>(layers::InterpolationMode::Cubic) ==
              nv::InterpolationMode::kCUBIC);
static_assert(
    same_order<nv::ResizeCoordinateTransformation>(layers::CoordinateTransformation::HalfPixel) ==
    nv::ResizeCoordinateTransformation::kHALF_PIXEL);
static_assert(same_order<nv::ResizeRoundMode>(layers::ResizeRoundMode::Ceil) ==
              nv::ResizeRoundMode::kCEIL);
static_assert(same_order<nv::ScatterMode>(layers::ScatterMode::Nd) == nv::ScatterMode::kND);
static_assert(same_order<nv::GatherMode>(layers::GatherMode::Nd) == nv::GatherMode::kND);
static_assert(same_order<nv::PoolingType>(layers::PoolingType::Average) ==
              nv::PoolingType::kAVERAGE);
static_assert(same_order<nv::ReduceOperation>(layers::ReduceOperation::Avg) ==
              nv::ReduceOperation::kAVG);
static_assert(same_order<nv::SampleMode>(layers::SampleMode::Reflect) == nv::SampleMode::kREFLECT);
static_assert(same_order<nv::TripLimit>(layers::TripLimitKind::While) == nv::TripLimit::kWHILE);
static_assert(same_order<nv::UnaryOperation>(layers::UnaryOperation::Isnan) ==
              nv::UnaryOperation::kISNAN);

nv::ActivationType to_native(layers::ActivationType type) {
  switch (type) {
    case layers::ActivationType::Relu: return nv::ActivationType::kRELU;
    case layers::ActivationType::Sigmoid: return nv::ActivationType::kSIGMOID;
    case layers::ActivationType::Tanh: return nv::ActivationType::kTANH;
    case layers::ActivationType::GeluErf: return nv::ActivationType::kGELU_ERF;
    case layers::ActivationType::GeluTanh: break;
  }
  return nv::ActivationType::kGELU_TANH;
}

using sdk::to_native;

/// Adds one layer. There is an overload for each kind in the schema.
class Adder {
 public:
  Adder(nv::INetworkDefinition& net, const Network& network, const Layer& layer,
        std::vector<nv::ITensor*> inputs)
      : net_(net), network_(network), layer_(layer), inputs_(std::move(inputs)) {}

  nv::ILayer* operator()(const layers::Activation& s) {
    return ok(net_.addActivation(in(0), to_native(s.type)));
  }

  nv::ILayer* operator()(const layers::Cast& s) { return ok(net_.addCast(in(0), to_native(s.to))); }

  nv::ILayer* operator()(const layers::Concatenation& s) {
    auto* layer = ok(net_.addConcatenation(inputs_.data(), narrow(std::ssize(inputs_))));
    layer->setAxis(narrow(s.axis));
    return layer;
  }

  nv::ILayer* operator()(const layers::Constant& s) {
    return ok(net_.addConstant(to_native(s.shape), weights(s.weights)));
  }

  nv::ILayer* operator()(const layers::Convolution& s) {
    const auto configured = [&](auto* layer) {
      ok(layer)->setStrideNd(to_native(s.strides));
      layer->setDilationNd(to_native(s.dilations));
      layer->setPrePadding(to_native(s.pre_padding));
      layer->setPostPadding(to_native(s.post_padding));
      layer->setNbGroups(s.groups);
      return with_inputs_from(1, layer);
    };
    const nv::Dims window = to_native(s.window);
    const nv::Weights kernel = weights(s.kernel);
    const nv::Weights bias = weights(s.bias);
    if (s.transposed)
      return configured(net_.addDeconvolutionNd(in(0), s.filters, window, kernel, bias));
    return configured(net_.addConvolutionNd(in(0), s.filters, window, kernel, bias));
  }

  nv::ILayer* operator()(const layers::CumulativeSum& s) {
    return ok(
        net_.addCumulative(in(0), in(1), nv::CumulativeOperation::kSUM, s.exclusive, s.reverse));
  }

  nv::ILayer* operator()(const layers::Dequantize& s) {
    auto* layer = ok(net_.addDequantize(in(0), in(1), to_native(s.to)));
    layer->setAxis(narrow(s.axis));
    return layer;
  }

  nv::ILayer* operator()(const layers::ElementWise& s) {
    return ok(net_.addElementWise(in(0), in(1), same_order<nv::ElementWiseOperation>(s.operation)));
  }

  nv::ILayer* operator()(const layers::Gather& s) {
    auto* layer = ok(net_.addGatherV2(in(0), in(1), same_order<nv::GatherMode>(s.mode)));
    if (s.mode == layers::GatherMode::Nd) {
      layer->setNbElementWiseDims(narrow(s.axis));
    } else {
      layer->setGatherAxis(narrow(s.axis));
    }
    return layer;
  }

  nv::ILayer* operator()(const layers::GridSample& s) {
    auto* layer = ok(net_.addGridSample(in(0), in(1)));
    layer->setInterpolationMode(same_order<nv::InterpolationMode>(s.interpolation));
    layer->setAlignCorners(s.align_corners);
    checked(layer->setSampleMode(same_order<nv::SampleMode>(s.mode)), "sample a grid in this mode");
    return layer;
  }

  nv::ILayer* operator()(const layers::Identity& /*s*/) { return ok(net_.addIdentity(in(0))); }

  nv::ILayer* operator()(const layers::Linspace& s) {
    const nv::Dims replaced = to_native(Dims{1});
    return with_inputs_from(
        0, net_.addFill(replaced, nv::FillOperation::kLINSPACE, to_native(s.dtype)));
  }

  nv::ILayer* operator()(const layers::MatrixMultiply& /*s*/) {
    constexpr auto kPlain = nv::MatrixOperation::kNONE;
    return ok(net_.addMatrixMultiply(in(0), kPlain, in(1), kPlain));
  }

  nv::ILayer* operator()(const layers::Normalization& s) {
#if defined(TRT_MAJOR_RTX) || NV_TENSORRT_VERSION >= NV_TENSORRT_VERSION_INT(10, 15, 0)
    auto* layer = ok(net_.addNormalizationV2(in(0), in(1), in(2), s.axes));
#else
    auto* layer = ok(net_.addNormalization(in(0), in(1), in(2), s.axes));
#endif
    layer->setEpsilon(static_cast<float>(s.epsilon));
    return layer;
  }

  nv::ILayer* operator()(const layers::Pooling& s) {
    auto* layer =
        ok(net_.addPoolingNd(in(0), same_order<nv::PoolingType>(s.type), to_native(s.window)));
    layer->setStrideNd(to_native(s.strides));
    layer->setPrePadding(to_native(s.pre_padding));
    layer->setPostPadding(to_native(s.post_padding));
    layer->setAverageCountExcludesPadding(!s.count_padding);
    return layer;
  }

  nv::ILayer* operator()(const layers::Quantize& s) {
    auto* layer = ok(net_.addQuantize(in(0), in(1), to_native(s.to)));
    layer->setAxis(narrow(s.axis));
    return layer;
  }

  nv::ILayer* operator()(const layers::Reduce& s) {
    return ok(net_.addReduce(in(0), same_order<nv::ReduceOperation>(s.operation), s.axes, true));
  }

  nv::ILayer* operator()(const layers::Reshape& s) {
    auto* layer = ok(net_.addShuffle(in(0)));
    layer->setZeroIsPlaceholder(false);
    if (inputs_.size() == 1) layer->setReshapeDimensions(to_native(s.shape));
    return with_inputs_from(1, layer);
  }

  nv::ILayer* operator()(const layers::Resize& s) {
    auto* layer = ok(net_.addResize(in(0)));
    layer->setResizeMode(same_order<nv::InterpolationMode>(s.interpolation));
    layer->setCoordinateTransformation(
        same_order<nv::ResizeCoordinateTransformation>(s.transformation));
    layer->setNearestRounding(same_order<nv::ResizeRoundMode>(s.rounding));
    layer->setCubicCoeff(static_cast<float>(s.cubic_coefficient));
    layer->setExcludeOutside(s.exclude_outside);
    layer->setSelectorForSinglePixel(s.upper_for_single_pixel ? nv::ResizeSelector::kUPPER
                                                              : nv::ResizeSelector::kFORMULA);
    return with_inputs_from(1, layer);
  }

  nv::ILayer* operator()(const layers::Scatter& s) {
    auto* layer = ok(net_.addScatter(in(0), in(1), in(2), same_order<nv::ScatterMode>(s.mode)));
    layer->setAxis(narrow(s.axis));
    return layer;
  }

  nv::ILayer* operator()(const layers::Select& /*s*/) {
    return ok(net_.addSelect(in(0), in(1), in(2)));
  }

  nv::ILayer* operator()(const layers::ShapeOf& /*s*/) { return ok(net_.addShape(in(0))); }

  nv::ILayer* operator()(const layers::Slice& s) {
    auto* layer =
        ok(net_.addSlice(in(0), to_native(s.start), to_native(s.size), to_native(s.stride)));
    layer->setMode(same_order<nv::SampleMode>(s.mode));
    return with_inputs_from(1, layer);
  }

  nv::ILayer* operator()(const layers::SoftMax& s) {
    auto* layer = ok(net_.addSoftMax(in(0)));
    layer->setAxes(s.axes);
    return layer;
  }

  nv::ILayer* operator()(const layers::TopK& s) {
    const auto operation = s.largest ? nv::TopKOperation::kMAX : nv::TopKOperation::kMIN;
#if defined(TRT_MAJOR_RTX) || NV_TENSORRT_VERSION >= NV_TENSORRT_VERSION_INT(10, 15, 0)
    return with_inputs_from(
        1, net_.addTopK(in(0), operation, narrow(s.k), s.axes, nv::DataType::kINT32));
#else
    return with_inputs_from(1, net_.addTopK(in(0), operation, narrow(s.k), s.axes));
#endif
  }

  nv::ILayer* operator()(const layers::Transpose& s) {
    auto* layer = ok(net_.addShuffle(in(0)));
    nv::Permutation permutation = {};
    std::ranges::transform(s.order, permutation.order, narrow);
    layer->setFirstTranspose(permutation);
    layer->setZeroIsPlaceholder(false);
    return layer;
  }

  nv::ILayer* operator()(const layers::Unary& s) {
    return ok(net_.addUnary(in(0), same_order<nv::UnaryOperation>(s.operation)));
  }

  nv::ILayer* operator()(const layers::Condition& /*s*/) {
    infer_shapes();
    return ok(ok(net_.addIfConditional())->setCondition(in(0)));
  }

  nv::ILayer* operator()(const layers::ConditionalInput& s) {
    infer_shapes();
    return ok(conditional(s.condition).addInput(in(0)));
  }

  nv::ILayer* operator()(const layers::ConditionalOutput& s) {
    infer_shapes();
    return ok(conditional(s.condition).addOutput(in(0), in(1)));
  }

  nv::ILayer* operator()(const layers::Recurrence& s) {
    nv::ILoop* loop =
        s.loop == layers::kNoLayer ? ok(net_.addLoop()) : recurrence(s.loop).getLoop();
    return ok(loop->addRecurrence(in(0)));
  }

  nv::ILayer* operator()(const layers::TripLimit& s) {
    return ok(
        recurrence(s.loop).getLoop()->addTripLimit(in(0), same_order<nv::TripLimit>(s.limit)));
  }

  nv::ILayer* operator()(const layers::LastValue& s) {
    infer_shapes();
    nv::IRecurrenceLayer& state = recurrence(s.recurrence);
    state.setInput(1, in(0));
    return ok(state.getLoop()->addLoopOutput(*state.getOutput(0), nv::LoopOutput::kLAST_VALUE));
  }

  nv::ILayer* operator()(const layers::StackedRows& s) {
    nv::ILoop* loop = recurrence(s.loop).getLoop();
    return with_inputs_from(1, loop->addLoopOutput(in(0), nv::LoopOutput::kCONCATENATE, 0));
  }

 private:
  /// TensorRT fails on a conditional in a loop unless it meets it before the loop closes.
  void infer_shapes() const {
    for (const nv::ITensor* input : inputs_) {
      checked(input->getDimensions().nbDims >= 0,
              "infer a shape for the layer " + in_quotes(layer_.name));
    }
  }

  template <class T>
  T& earlier(layers::LayerId id, nv::LayerType type) const {
    nv::ILayer* layer = ok(net_.getLayer(narrow(id)));
    invariant(layer->getType() == type, "TensorRT lists layers in the order they were added");
    return *static_cast<T*>(layer);
  }

  nv::IRecurrenceLayer& recurrence(layers::LayerId id) const {
    return earlier<nv::IRecurrenceLayer>(id, nv::LayerType::kRECURRENCE);
  }

  nv::IIfConditional& conditional(layers::LayerId id) const {
    return *earlier<nv::IConditionLayer>(id, nv::LayerType::kCONDITION).getConditional();
  }

  static std::int32_t narrow(std::int64_t value) { return static_cast<std::int32_t>(value); }

  nv::ITensor& in(std::size_t index) const { return *inputs_.at(index); }

  template <class T>
  T* ok(T* layer) const {
    return checked(layer, "add the layer " + in_quotes(layer_.name));
  }

  nv::Weights weights(layers::WeightsId id) const {
    if (id == layers::kNoWeights) return {in(0).getType(), nullptr, 0};
    return to_native(network_.weights.at(id));
  }

  nv::ILayer* with_inputs_from(std::int32_t first, nv::ILayer* layer) const {
    ok(layer);
    for (std::int32_t index = first; index < std::ssize(inputs_); ++index) {
      if (inputs_[index] != nullptr) layer->setInput(index, in(index));
    }
    return layer;
  }

  nv::INetworkDefinition& net_;
  const Network& network_;
  const Layer& layer_;
  std::vector<nv::ITensor*> inputs_;
};

}  // namespace

nv::DataType to_native(DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, &std::pair<DType, nv::DataType>::first);
  require(found != kTypes.end(), "TensorRT has no {}", dtype);
  return found->second;
}

DType from_native(nv::DataType type) {
  const auto* found = std::ranges::find(kTypes, type, &std::pair<DType, nv::DataType>::second);
  require(found != kTypes.end(), "TensorRT's type {} is unknown", static_cast<int>(type));
  return found->first;
}

std::vector<nv::ITensor*> replay(const Network& network, nv::INetworkDefinition& definition) {
  std::vector<nv::ITensor*> tensors;
  for (const Binding& input : network.inputs) {
    nv::ITensor* tensor = checked(
        definition.addInput(input.name.c_str(), to_native(input.dtype), to_native(input.shape)),
        "add the input " + in_quotes(input.name));
    for (std::int32_t axis = 0; axis < std::ssize(input.shape); ++axis) {
      if (input.shape[axis] < 0) tensor->setDimensionName(axis, input.sizes[axis].c_str());
    }
    tensors.push_back(tensor);
  }
  for (const Layer& layer : network.layers) {
    std::vector<nv::ITensor*> inputs;
    inputs.reserve(layer.inputs.size());
    for (const TensorId id : layer.inputs) {
      inputs.push_back(id == kNoTensor ? nullptr : tensors.at(id));
    }
    nv::ILayer* added = std::visit(Adder(definition, network, layer, inputs), layer.settings);
    added->setName(layer.name.c_str());
    added->setMetadata(layer.metadata.c_str());
    for (std::int32_t index = 0; index < std::ssize(layer.outputs); ++index) {
      tensors.push_back(added->getOutput(index));
    }
  }
  std::vector<nv::ITensor*> outputs;
  for (const Binding& output : network.outputs) {
    nv::ITensor* tensor = outputs.emplace_back(tensors.at(output.tensor));
    tensor->setName(output.name.c_str());
    definition.markOutput(*tensor);
  }
  return outputs;
}

}  // namespace offramp::tensorrt::sdk
