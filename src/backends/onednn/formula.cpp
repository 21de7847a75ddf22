#include "backends/onednn/formula.h"

#include <algorithm>
#include <array>

#include "backends/onednn/copy.h"
#include "support/parallel.h"

namespace offramp::onednn {
namespace {

// The blocks of a usual formula fit the first cache together.
constexpr std::int64_t kBlock = 512;

// Besides its operands' terms, a formula has its own operation and a rounding.
constexpr std::size_t kMaxBlocks = Formula::kMaxOperands * Formula::kMaxTerms + 2;

/// A formula as a list, in which a term names its operands by their places.
class Program {
 public:
  Program(Plan& plan, const Formula& formula, const Dims& shape, DType dtype) {
    add(formula);
    const auto whole = std::ranges::find_if(terms_, [&](const Term& term) {
      return !term.operation && !term.leaf.stretched(shape).repeats();
    });
    order_ =
        whole != terms_.end() ? whole->leaf.stretched(shape).order() : row_major(std::ssize(shape));
    result_ = plan.allocate(shape, order_, dtype);
    for (Term& term : terms_) {
      if (term.operation) continue;
      const bool keeps_order = term.leaf.stretched(shape).is_dense(order_);
      term.leaf =
          (keeps_order ? term.leaf : converted(plan, term.leaf, DType::Float32)).stretched(shape);
      if (keeps_order) continue;
      term.copier.emplace(term.leaf, result_);
      term.is_uniform = std::ranges::count(term.leaf.strides, 0) == term.leaf.rank();
    }
  }

  const View& result() const { return result_; }

  std::vector<View> leaves() const {
    std::vector<View> views;
    for (const Term& term : terms_) {
      if (!term.operation) views.push_back(term.leaf);
    }
    return views;
  }

  /// Whether all that it reads of this leaf's buffer is the element that it is about to write.
  bool keeps_pace_with(const View& leaf) const {
    return leaf.is_dense(order_) && std::ranges::count(leaves(), leaf.buffer, &View::buffer) == 1;
  }

  void run(const Memory& memory) const {
    const std::int64_t count = result_.count();
    const auto cost = kBlock * std::ssize(terms_);
    parallel_for((count + kBlock - 1) / kBlock, cost, [&](std::int64_t begin, std::int64_t end) {
      run_part(memory, begin * kBlock, std::min(end * kBlock, count));
    });
  }

 private:
  struct Term {
    Operation operation = nullptr;
    std::array<std::size_t, Formula::kMaxOperands> operands = {};
    View leaf = {};
    std::optional<Copier> copier = std::nullopt;  ///< For a leaf that does not lie as the result.
    bool is_uniform = false;
  };

  std::size_t add(const Formula& formula) {
    Term term = {formula.operation};
    for (std::size_t index = 0; index < formula.operands.size(); ++index) {
      term.operands.at(index) = add(formula.operands[index]);
    }
    if (!formula.operation) {
      term.leaf = formula.leaf;
      const auto same = std::ranges::find_if(
          terms_, [&](const Term& other) { return !other.operation && other.leaf == term.leaf; });
      if (same != terms_.end()) return same - terms_.begin();
    }
    invariant(terms_.size() < kMaxBlocks, "a formula's terms are bounded");
    terms_.push_back(std::move(term));
    return terms_.size() - 1;
  }

  void run_part(const Memory& memory, std::int64_t begin, std::int64_t end) const {
    alignas(64) std::array<std::array<float, kBlock>, kMaxBlocks> blocks;
    std::array<const float*, kMaxBlocks> values = {};
    const std::size_t last = terms_.size() - 1;
    const bool gives_floats = result_.dtype == DType::Float32;
    for (std::int64_t start = begin; start < end; start += kBlock) {
      const std::int64_t count = std::min(kBlock, end - start);
      const auto part = [&](const View& view) {
        return memory.bytes(view) + start * bit_width(view.dtype) / 8;
      };
      const auto room = [&](std::size_t place) {
        return reinterpret_cast<std::byte*>(blocks[place].data());
      };
      for (std::size_t place = 0; place <= last; ++place) {
        const Term& term = terms_[place];
        float* block =
            place == last && gives_floats ? memory[result_] + start : blocks[place].data();
        values[place] = block;
        if (term.operation) {
          const auto [first, second, third] = term.operands;
          const std::array operands = {values[first], values[second], values[third]};
          term.operation(operands.data(), block, count);
        } else if (term.leaf.dtype != DType::Float32) {
          convert(part(term.leaf), term.leaf.dtype, room(place), DType::Float32, count);
        } else if (!term.copier) {
          values[place] = memory[term.leaf] + start;
        } else if (!term.is_uniform || start == begin) {
          term.copier->run(memory[term.leaf], block, start, start + count, start);
        }
      }
      if (!gives_floats) convert(room(last), DType::Float32, part(result_), result_.dtype, count);
    }
  }

  std::vector<Term> terms_;
  Axes order_;
  View result_;
};

}  // namespace

std::size_t Formula::terms() const {
  std::size_t count = 1;
  for (const Formula& operand : operands) count += operand.terms();
  return count;
}

std::vector<const Node*> Formula::nodes() const {
  std::vector<const Node*> all;
  for (const Formula& operand : operands) std::ranges::copy(operand.nodes(), back_inserter(all));
  if (node != nullptr) all.push_back(node);
  return all;
}

View compute(Plan& plan, const Formula& formula, const Dims& shape, DType dtype) {
  const auto program = std::make_shared<const Program>(plan, formula, shape, dtype);
  std::vector<View> touched = program->leaves();
  for (const View& leaf : touched) {
    if (program->keeps_pace_with(leaf)) plan.allow_overwriting(leaf, program->result());
  }
  touched.push_back(program->result());
  plan.add(touched, [program](const Memory& memory) { program->run(memory); });
  return program->result();
}

}  // namespace offramp::onednn
