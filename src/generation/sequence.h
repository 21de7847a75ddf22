#pragma once

#include <memory>
#include <vector>

#include "generation/channel.h"
#include "generation/page_pool.h"
#include "generation/request.h"
#include "generation/sampling.h"

namespace offramp::generation {

/// A request on its way, and the rules for its next token. Steps are queued ahead of the host, so
/// its last token may have been drawn and not yet be known.
class Sequence {
 public:
  /// The model must outlive it.
  Sequence(const Model& model, Request request, std::shared_ptr<Channel> channel);

  const Request& request() const { return request_; }
  Channel& channel() const { return *channel_; }
  bool has_ended() const { return channel_->has_ended(); }

  /// The tokens that the host knows, and those of them that queued steps have read.
  std::span<const std::int32_t> tokens() const { return tokens_; }
  std::span<const std::int32_t> written() const;

  /// Whether it has read its prompt.
  bool is_decoding() const { return read_ >= std::ssize(request_.prompt); }

  /// How many tokens a step could read now.
  std::int64_t count_unread() const;

  /// The first `skipped` of its tokens are in its pages already.
  void start(std::int32_t seat, Ids pages, Ids cross_pages, std::int64_t skipped);
  std::int32_t seat() const { return seat_; }

  /// Has the step read `count` more. Returns whether the token that it then draws counts.
  bool feed(Feed& feed, std::int64_t count);

  /// After that, the marks for its seat, or none if those that are there serve.
  std::vector<Mark> new_marks() const;

  /// Takes a token that was drawn, passes it on, and ends the request if it is the last.
  void accept(Token token);

 private:
  bool is_detecting() const { return tokens_.size() < request_.prompt.size(); }
  bool uses_marks() const;
  bool has_new_marks_at(std::int64_t length) const;
  void extend_prompt();

  const Model& model_;
  Request request_;
  std::shared_ptr<Channel> channel_;

  Ids tokens_;
  std::int64_t first_draw_ = 0;  // Its length when the first of its new tokens is drawn.
  std::int64_t read_ = 0;
  std::int64_t unknown_ = 0;  // Tokens that queued steps draw.
  std::int32_t row_ = 0;      // In the last step that it was in.

  std::int32_t seat_ = 0;
  Ids pages_;
  Ids cross_pages_;
};

}  // namespace offramp::generation
