#include "provider/tensors.h"

#include "import/onnx/model.h"

namespace offramp::provider {

DType to_dtype(ONNXTensorElementDataType type) {
  // From these on, ONNX Runtime numbers the types otherwise than ONNX does.
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return DType::UInt2;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return DType::Int2;
  require(type < ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2,
          "ONNX Runtime's element type {} is not supported", static_cast<int>(type));
  return onnx::to_dtype(type);
}

Tensor view_of(const OrtValue* value) {
  require(value != nullptr, "ONNX Runtime gave no tensor");
  const Ort::ConstValue given(value);
  const Ort::TensorTypeAndShapeInfo type = given.GetTensorTypeAndShapeInfo();
  const bool is_on_gpu = given.GetTensorMemoryInfo().GetDeviceType() == OrtMemoryInfoDeviceType_GPU;
  Tensor tensor(to_dtype(type.GetElementType()), type.GetShape(),
                const_cast<void*>(given.GetTensorRawData()),
                is_on_gpu ? Device::Gpu : Device::Host);
  if (tensor.data() == nullptr && tensor.element_count() > 0) {
    fail("there is no memory for a tensor of {}", byte_size(tensor.byte_count()));
  }
  return tensor;
}

}  // namespace offramp::provider
