// Non-maximum suppression with a fixed number of results. A box that is out of the running has the
// score minus infinity, so no shape but that of the primitive's own result depends on the data.

#include <cmath>
#include <limits>

#include "import/onnx/operators/plugins/plugins.h"
#include "ops/indexing.h"
#include "ops/selection.h"
#include "ops/sorting.h"

namespace offramp::onnx {
namespace {

constexpr double kOut = -std::numeric_limits<double>::infinity();

/// A box's first two numbers and its last two.
std::pair<const Value*, const Value*> halves(Builder& b, const Value* boxes) {
  const std::int64_t axis = boxes->rank() - 1;
  return {b.slice(boxes, axis, 0, 2), b.slice(boxes, axis, 2, 2)};
}

const Value* joined(Builder& b, const Value* first, const Value* second) {
  return b.concat({first, second}, first->rank() - 1);
}

/// The rows of `table` [batch, rows, ...] at `places` [batch, ...].
const Value* rows_at(Builder& b, const Value* table, const Value* places) {
  return b.call(ops::GatherNd{.batch_axes = 1, .wraps = false},
                {table, b.unsqueeze(places, {places->rank()})});
}

/// What these plugins take.
struct Detections {
  /// The scores are [batch, anchors, classes]. The boxes are [batch, anchors, classes or 1, 4], and
  /// that axis of 1 may be missing.
  Detections(Builder& b, Site& node)
      : dtype(node.input(0)->dtype()),
        scores(b.cast(input_of_rank(node, 1, 3, "the scores"), DType::Float32)),
        batch(scores->shape()[0]),
        anchors(scores->shape()[1]),
        classes(scores->shape()[2]) {
    const Value* given = node.input(0)->rank() == 3 ? b.unsqueeze(node.input(0), {2})
                                                    : input_of_rank(node, 0, 4, "the boxes");
    const Shape& shape = given->shape();
    shares_boxes = shape[2] == 1;
    b.symbols().unify(shape[0], batch, "the batches of boxes and of scores");
    b.symbols().unify(shape[1], anchors, "the counts of boxes and of scores");
    if (!shares_boxes) b.symbols().unify(shape[2], classes, "the classes of boxes and of scores");
    b.symbols().unify(shape[3], 4, "the number of a box's coordinates and four");
    boxes = b.reshape(b.cast(given, DType::Float32), {batch, shape[1] * shape[2], 4});
  }

  /// The scores, with those of the background and those that do not pass out of the running.
  const Value* running(Builder& b, const Value* passes, std::int64_t background) const {
    const Value* passed = b.select(passes, scores, kOut);
    if (background < 0) return passed;
    return b.select(b.equal(b.iota(classes), static_cast<double>(background)), kOut, passed);
  }

  /// Both are [batch, ...].
  const Value* boxes_of(Builder& b, const Value* anchor, const Value* label) const {
    return rows_at(b, boxes, shares_boxes ? anchor : b.add(b.mul(anchor, b.size(classes)), label));
  }

  DType dtype;
  const Value* scores;
  Size batch;
  Size anchors;
  Size classes;
  bool shares_boxes = false;
  const Value* boxes = nullptr;
};

/// The scores [items, classes, n] of the boxes [items, n, 4], with the suppressed ones out of the
/// running. So are those after the first `limit` of their class.
const Value* suppress(Builder& b, const Value* boxes, const Value* scores, std::int64_t limit,
                      double overlap) {
  const NewSize count = ops::new_count(b, "boxes", product(scores->shape()));
  const Value* kept = b.call(ops::NonMaxSuppression{count},
                             {boxes, scores, b.size(limit), b.scalar(overlap, DType::Float32),
                              b.scalar(kOut, DType::Float32)});
  return b.call(ops::ScatterNd{.wraps = false},
                {b.full(scores->shape(), kOut, DType::Float32), kept,
                 b.call(ops::GatherNd{.wraps = false}, {scores, kept})});
}

/// The `count` best of each row of scores, of which some may not exist.
class Best {
 public:
  Best(Builder& b, const Value* scores, std::int64_t count) : b_(b) {
    require(count > 0, "the number of boxes to keep cannot be {}", count);
    const Shape& shape = scores->shape();
    const bool is_short = !b.symbols().known_at_most(count, shape[1]);
    if (is_short) scores = b.concat({scores, b.full({shape[0], count}, kOut, DType::Float32)}, 1);
    const Values best = b.apply(ops::TopK{1, count}, {scores});
    exists_ = b.less(kOut, best[0]);
    scores_ = best[0];
    places_ = b.select(exists_, best[1], 0);
  }

  const Value* places() const { return places_; }
  const Value* scores() const { return scores_; }

  /// [batch, 1] of int32.
  const Value* count() const {
    return b_.reduce(ops::ReduceKind::Sum, b_.cast(exists_, DType::Int32), {1});
  }

  /// `x` [batch, count, ...] as that type, with `filler` where there is no box.
  const Value* padded(const Value* x, DType dtype, double filler = 0) const {
    const Value* exists = b_.unsqueeze(exists_, axes_between(2, x->rank()));
    return b_.cast(b_.select(exists, x, filler), dtype);
  }

 private:
  Builder& b_;
  const Value* exists_;
  const Value* scores_;
  const Value* places_;
};

/// The corners of boxes that are corners or else a centre and a size. `priors` may be null. If it
/// is not, the boxes are corrections to those.
const Value* decoded(Builder& b, const Value* boxes, const Value* priors, bool are_centred) {
  if (!are_centred) {
    const auto ordered = [&](const Value* corners) {
      const auto [one, other] = halves(b, corners);
      return joined(b, b.min(one, other), b.max(one, other));
    };
    return priors == nullptr ? boxes : b.add(ordered(boxes), ordered(priors));
  }
  auto [centre, size] = halves(b, boxes);
  if (priors != nullptr) {
    const auto [prior_centre, prior_size] = halves(b, priors);
    centre = b.add(b.mul(centre, prior_size), prior_centre);
    size = b.mul(b.unary(ops::UnaryKind::Exp, size), prior_size);
  }
  return joined(b, b.sub(centre, b.mul(size, 0.5)), b.add(centre, b.mul(size, 0.5)));
}

Values efficient_nms(Builder& b, Site& node) {
  // The plugin looks no further among the scores of an image.
  constexpr std::int64_t kCandidates = 5000;
  Fields fields(node);
  const Detections given(b, node);
  const std::int64_t limit = fields.integer("max_output_boxes", 100);
  const std::int64_t coding = fields.integer("box_coding", 0);
  require(coding == 0 || coding == 1, "box_coding cannot be {}", coding);
  const bool are_logits = fields.flag("score_activation");
  const auto activated = [&](const Value* x) {
    return are_logits ? b.unary(ops::UnaryKind::Sigmoid, x) : x;
  };

  const Value* passes = b.less_equal(fields.real("score_threshold", 0.5), activated(given.scores));
  const Size all = given.anchors * given.classes;
  const Value* running = given.running(b, passes, fields.integer("background_class", -1));
  const Values top =
      b.apply(ops::TopK{1, min(all, kCandidates)}, {b.reshape(running, {given.batch, all})});
  const Value* anchor = b.div(top[1], b.size(given.classes));
  const Value* label = b.sub(top[1], b.mul(anchor, b.size(given.classes)));
  const Value* priors = nullptr;
  if (node.optional_input(2) != nullptr) {
    const Value* table = b.cast(input_of_rank(node, 2, 3, "the anchors"), DType::Float32);
    priors = rows_at(b, b.broadcast(table, {given.batch, given.anchors, 4}), anchor);
  }
  const Value* boxes = decoded(b, given.boxes_of(b, anchor, label), priors, coding == 1);

  const Value* scores = b.unsqueeze(top[0], {1});
  if (!fields.flag("class_agnostic")) {
    scores = b.select(ops::one_hot(b, label, given.classes, 1), scores, kOut);
  }
  // It suppresses a box whose overlap merely reaches the threshold.
  const float overlap =
      std::nextafter(static_cast<float>(fields.real("iou_threshold", 0.5)), -1.0F);
  const Value* kept =
      b.reduce(ops::ReduceKind::Max, suppress(b, boxes, scores, limit, overlap), {1});
  const Best best(b, b.squeeze(kept, {1}), limit);
  return {best.count(), best.padded(rows_at(b, boxes, best.places()), given.dtype),
          best.padded(activated(best.scores()), given.dtype),
          best.padded(rows_at(b, label, best.places()), DType::Int32)};
}

/// The plugins that take the best few of each class through the suppression.
struct BatchedNms {
  std::int64_t background;
  std::int64_t candidates;  ///< Of each class. If it is not positive, all are.
  std::int64_t limit;
  double threshold;
  double overlap;
  bool clips;

  /// The corners by which boxes are compared.
  std::function<const Value*(const Value* low, const Value* high)> compared;

  struct Result {
    Best best;
    const Value* boxes;
    const Value* labels;
    const Value* anchors;
  };

  Result apply(Builder& b, const Detections& given) const {
    const Size each = candidates > 0 ? min(given.anchors, candidates) : given.anchors;
    const Value* running = given.running(b, b.less(threshold, given.scores), background);
    const Values top = b.apply(ops::TopK{2, each}, {b.swap_axes(running, 1, 2)});
    const auto [low, high] =
        halves(b, given.boxes_of(b, top[1], b.along_axis(b.iota(given.classes), 1, 3)));
    const Size items = given.batch * given.classes;
    const Value* kept = suppress(b, b.reshape(compared(low, high), {items, each, 4}),
                                 b.reshape(top[0], {items, 1, each}), limit, overlap);

    const Shape by_image = {given.batch, given.classes * each};
    const Best best(b, b.reshape(kept, by_image), limit);
    const Value* labels = b.div(best.places(), b.size(each));
    const Value* anchors = rows_at(b, b.reshape(top[1], by_image), best.places());
    const Value* boxes = given.boxes_of(b, anchors, labels);
    if (clips) boxes = b.max(b.min(boxes, 1), 0);
    return {best, best.padded(boxes, given.dtype), labels, anchors};
  }
};

/// The first result is [batch, 1].
Values batched_nms(Builder& b, Site& node) {
  Fields fields(node);
  for (const char* name : {"shareLocation", "numClasses", "scoreBits"}) node.ignore(name);
  // In pixels, Caffe counts both edges as part of a box.
  const bool is_caffe = fields.flag("caffeSemantics", true);
  const double edge = !fields.flag("isNormalized", true) && is_caffe ? 1 : 0;
  const auto compared = [&](const Value* one, const Value* other) {
    return joined(b, b.min(one, other), b.add(b.max(one, other), edge));
  };
  const BatchedNms op = {fields.integer("backgroundLabelId", -1),
                         fields.integer("topK"),
                         fields.integer("keepTopK"),
                         fields.real("scoreThreshold"),
                         fields.real("iouThreshold"),
                         fields.flag("clipBoxes", true),
                         compared};
  const Detections given(b, node);
  const auto [best, boxes, labels, anchors] = op.apply(b, given);
  return {best.count(), boxes, best.padded(best.scores(), given.dtype),
          best.padded(labels, given.dtype, -1)};
}

Values batched_nms_of_fixed_shapes(Builder& b, Site& node) {
  Values results = batched_nms(b, node);
  results[0] = b.squeeze(results[0], {1});
  return results;
}

Values mmdeploy_batched_nms(Builder& b, Site& node) {
  Fields fields(node);
  for (const char* name : {"num_classes", "is_normalized", "return_index"}) node.ignore(name);
  // A box whose corners are the wrong way round overlaps nothing.
  const auto compared = [&](const Value* low, const Value* high) {
    return joined(b, low, b.max(low, high));
  };
  const BatchedNms op = {fields.integer("background_label_id", -1),
                         fields.integer("topk"),
                         fields.integer("keep_topk"),
                         fields.real("score_threshold"),
                         fields.real("iou_threshold"),
                         fields.flag("clip_boxes", true),
                         compared};
  const Detections given(b, node);
  const auto [best, boxes, labels, anchors] = op.apply(b, given);
  const Value* scores = b.unsqueeze(best.padded(best.scores(), given.dtype), {2});
  const Value* indices =
      given.shares_boxes ? anchors : b.add(b.mul(labels, b.size(given.anchors)), anchors);
  return {joined(b, boxes, scores), best.padded(labels, DType::Int32, -1),
          best.padded(indices, DType::Int32, -1)};
}

}  // namespace

void add_suppression_plugins(Plugins& plugins) {
  plugins.add(kTensorRT, "BatchedNMSDynamic_TRT", batched_nms);
  plugins.add(kTensorRT, "BatchedNMS_TRT", batched_nms_of_fixed_shapes);
  plugins.add(kTensorRT, "EfficientNMS_TRT", efficient_nms);
  plugins.add(kMMDeploy, "TRTBatchedNMS", mmdeploy_batched_nms);
}

}  // namespace offramp::onnx
