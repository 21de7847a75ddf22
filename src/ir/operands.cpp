#include "ir/operands.h"

namespace offramp {

const Type& Operands::operator[](std::size_t index) const {
  require(index < size(), "operand {} is missing", index);
  return values_.empty() ? types_[index] : values_[index]->type;
}

void Operands::expect_count(std::size_t least, std::size_t most) const {
  require(size() >= least, "it needs {}, but has {}", counted(least, "operand"), size());
  require(size() <= most, "it takes at most {}, but has {}", counted(most, "operand"), size());
}

void Operands::expect_rank(std::size_t index, std::int64_t rank) const {
  const Type& type = (*this)[index];
  require(type.rank() == rank, "operand {} must have rank {}, but is {}", index, rank, type);
}

void Operands::expect_type(std::size_t index, const Type& type) {
  const Type& given = (*this)[index];
  require(given.dtype == type.dtype && given.rank() == type.rank(),
          "operand {} must be {}, but is {}", index, type, given);
  for (std::int64_t axis = 0; axis < type.rank(); ++axis) {
    equal(given.shape[axis], type.shape[axis], "the extents of an operand and of its parameter");
  }
}

void Operands::expect_float(std::size_t index) const {
  const Type& type = (*this)[index];
  require(is_float(type.dtype), "operand {} must hold floats, but is {}", index, type);
}

void Operands::expect_indices(std::size_t index) const {
  const Type& type = (*this)[index];
  require(type.dtype == DType::Int32 || type.dtype == DType::Int64,
          "operand {} must hold int32 or int64, but is {}", index, type);
}

void Operands::expect_axis(std::int64_t axis) const {
  const Type& type = (*this)[0];
  require(axis >= 0 && axis < type.rank(), "{} has no axis {}", type, axis);
}

void Operands::expect_axes(const Axes& axes) const {
  for (std::size_t index = 0; index < axes.size(); ++index) {
    expect_axis(axes[index]);
    require(index == 0 || axes[index - 1] < axes[index], "the axes {} must be distinct and ascend",
            axes);
  }
}

DType Operands::common_dtype(std::size_t first) const {
  const DType dtype = (*this)[first].dtype;
  for (std::size_t index = first; index < size(); ++index) {
    require((*this)[index].dtype == dtype, "its operands must have one type, but are {} and {}",
            dtype, (*this)[index].dtype);
  }
  return dtype;
}

Shape Operands::broadcast(const Shape& left, const Shape& right) {
  require(left.size() == right.size(), "the shapes {} and {} differ in rank", left, right);
  Shape shape = left;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (left[axis] == 1) {
      shape[axis] = right[axis];
    } else if (right[axis] != 1 && right[axis] != left[axis]) {
      shape[axis] = equal(left[axis], right[axis],
                          fmt::format("the extents on axis {} of {} and {}", axis, left, right));
    }
  }
  return shape;
}

Shape Operands::broadcast() {
  Shape shape = (*this)[0].shape;
  for (std::size_t index = 1; index < size(); ++index) {
    if ((*this)[index].shape != shape) shape = broadcast(shape, (*this)[index].shape);
  }
  return shape;
}

void Operands::expect_stretches_to(std::size_t index, const Shape& shape) {
  const Shape common = broadcast(shape, (*this)[index].shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) equal(common[axis], 1, "the extents of a parameter and its data");
  }
}

}  // namespace offramp
