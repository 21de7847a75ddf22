#pragma once

#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "import/torch/scalar.h"

namespace offramp::torch {

/// A device, a layout or a memory format. None of them changes a result, so none need be read.
struct Placement {
  std::string python;  ///< Such as "torch.channels_last".
};

/// What a node passes to its operator.
struct Argument {
  using None = std::monostate;
  using List = std::vector<Argument>;

  std::variant<None, const Value*, Scalar, std::string, DType, Placement, List> value;
};

struct NamedArgument {
  std::string name;  ///< As in the operator's schema.
  Argument argument;
  bool is_keyword = false;
};

/// What the archive records of a result. A number counts as a tensor of rank 0.
struct Recorded {
  DType dtype = DType::Float32;
  std::vector<std::optional<Size>> shape;  ///< Nothing for an extent that this node finds.
};

/// One call of an operator, as the function that imports it sees it.
///
/// Arguments go by their names in the operator's schema. An export leaves out those that have
/// their default, and one that is None counts as left out. A reader with no fallback fails then.
/// An argument that is given and not read makes the import fail: it is refused, never ignored.
class Call {
 public:
  Call(std::string name, std::string overload, std::vector<NamedArgument> arguments,
       std::vector<Recorded> results, Builder& builder);

  /// Such as "add" and "Tensor", or "torchvision::nms" and "default". For an in-place or `out=`
  /// variant, the name is the functional one's, but the overload stays its own.
  const std::string& name() const { return name_; }
  const std::string& overload() const { return overload_; }

  /// These three do not count as reading.
  bool has(const std::string& name) const;
  bool is_tensor(const std::string& name) const;
  bool is_list(const std::string& name) const;

  /// For an argument that has no effect on inference, or that the recorded result accounts for.
  void ignore(const std::string& name) { read(name); }

  /// A number that stands for a tensor becomes one of rank 0: bool, int64 or float32.
  const Value* tensor(const std::string& name);
  const Value* self() { return tensor("self"); }
  const Value* optional_tensor(const std::string& name);  ///< Null if it is left out.
  Values tensors(const std::string& name);
  Values optional_tensors(const std::string& name);  ///< For `Tensor?[]`: None is null.

  TensorOrScalar operand(const std::string& name);
  Scalar scalar(const std::string& name);
  Scalar scalar(const std::string& name, const Scalar& fallback);

  /// Integers that may depend on sizes or on data, and may be negative. One number is a list of 1.
  Size size(const std::string& name);
  Size size(const std::string& name, const Size& fallback);
  Shape sizes(const std::string& name);

  /// Literals. They fail on a number that is not known while compiling.
  std::int64_t integer(const std::string& name);
  std::int64_t integer(const std::string& name, std::int64_t fallback);
  Dims integers(const std::string& name);
  Dims integers(const std::string& name, const Dims& fallback);
  double real(const std::string& name);
  double real(const std::string& name, double fallback);
  std::vector<double> reals(const std::string& name);
  bool flag(const std::string& name, bool fallback = false);
  std::string text(const std::string& name);
  std::string text(const std::string& name, const std::string& fallback);
  DType dtype(const std::string& name);
  DType dtype(const std::string& name, DType fallback);

  /// `to_axis` of an integer.
  std::int64_t axis(const std::string& name, std::int64_t rank);
  std::int64_t axis(const std::string& name, std::int64_t rank, std::int64_t fallback);

  /// `to_axes` of an integer or a list of them. Empty if it is left out.
  Axes axes(const std::string& name, std::int64_t rank);

  /// What PyTorch found the results to be, with the tensors of a list counted one by one. They are
  /// checked against it afterwards. For an in-place variant, the type is that of `self`.
  std::size_t result_count() const { return results_.size(); }
  const Recorded& result(std::size_t index = 0) const;
  DType result_dtype(std::size_t index = 0) const { return result(index).dtype; }
  Shape result_shape(std::size_t index = 0) const;  ///< Fails if this node finds an extent.

  /// Every argument, which counts as reading them all.
  const std::vector<NamedArgument>& arguments();

  void expect_all_arguments_read() const;

 private:
  const Argument* find(const std::string& name) const;
  const Argument* read(const std::string& name);
  const Argument& get(const std::string& name);
  Argument::List list(const std::string& name);

  std::string name_;
  std::string overload_;
  std::vector<NamedArgument> arguments_;
  std::vector<Recorded> results_;
  Builder& builder_;
  std::set<std::string> read_;
};

/// A dim that may count from the end, counted from the start. As in PyTorch, a tensor of rank 0
/// takes 0 and -1, and both give 0.
std::int64_t to_axis(std::int64_t dim, std::int64_t rank);

/// The same for several, sorted. They must be distinct. For rank 0 there are none.
Axes to_axes(Axes dims, std::int64_t rank);

}  // namespace offramp::torch
