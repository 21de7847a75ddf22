#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ops/builder.h"

// PyTorch's tensors share memory and change in place, and Offramp's values do neither. So a storage
// is a value that each write replaces, and a tensor is the steps that lead from that value to it.

namespace offramp::torch {

struct TensorDef;

/// A node that moves the elements of its first operand.
struct Step {
  Op op;
  Values other_operands;
};

using Steps = std::vector<Step>;

/// Notes the nodes that are added through it, so that the importer of a view is an ordinary one.
class Trail {
 public:
  explicit Trail(Builder& around);
  Trail(const Trail&) = delete;
  Trail& operator=(const Trail&) = delete;

  Builder& builder() { return builder_; }

  /// Nothing if `to` does more than move the elements of `from`.
  std::optional<Steps> between(const Value* from, const Value* to) const;

 private:
  Builder builder_;
  std::unordered_map<const Value*, Node> made_by_;
};

/// `base`, with `update` in the elements that `steps` lead to.
const Value* write_back(Builder& b, const Value* base, std::span<const Step> steps,
                        const Value* update);

/// One of PyTorch's tensors. Copies of it share the storage.
class Alias {
 public:
  /// A tensor with a storage of its own. Without a `layout`, that is row-major.
  explicit Alias(const Value* value, const TensorDef* layout = nullptr);

  /// The tensor that `steps` make of this one. `value` is what it holds now, if that is known.
  Alias view(const Steps& steps, const Value* value = nullptr) const;

  /// The tensor that the storage was made for, and how PyTorch laid that out.
  Alias root() const;
  const TensorDef* root_layout() const { return storage_->layout; }

  /// The same view of a copy of the storage.
  Alias unshared() const;

  const Value* read(Builder& b);
  void write(Builder& b, const Value* value);

  bool was_written() const { return storage_->writes > 0; }

 private:
  struct Storage {
    const Value* value = nullptr;
    const TensorDef* layout = nullptr;
    std::size_t writes = 0;
  };

  /// Views share the steps before them, so that a long chain takes linear memory.
  struct Link {
    Step step;
    std::shared_ptr<Link> previous;

    Link(Step last, std::shared_ptr<Link> before)
        : step(std::move(last)), previous(std::move(before)) {}
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link();
  };

  Steps steps() const;

  std::shared_ptr<Storage> storage_;
  std::shared_ptr<Link> last_step_;
  const Value* value_ = nullptr;
  std::size_t writes_seen_ = 0;  ///< `value_` is stale once the storage has had more.
};

/// The elements of a vector that lie `strides` apart from `offset` on.
const Value* strided_view(Builder& b, const Value* memory, const Shape& shape, const Shape& strides,
                          const Size& offset);

}  // namespace offramp::torch
