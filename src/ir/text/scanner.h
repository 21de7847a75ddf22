#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/type.h"

namespace offramp {

/// Reads the tokens of the text form. White space and `#` comments between them are skipped.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  /// Counts one level of nesting while it lives, and fails if that is too deep for the stack.
  class Nesting {
   public:
    explicit Nesting(Scanner& scanner);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --scanner_.depth_; }

   private:
    Scanner& scanner_;
  };

  /// The next character, or 0 at the end.
  char peek();

  /// Takes `token` if it comes next.
  bool accept(std::string_view token);
  void expect(std::string_view token);

  std::string word();
  std::string string();
  std::int64_t integer();
  std::uint64_t unsigned_integer();
  float single();
  double real();
  Size size();
  Type type();

  /// Calls `item` for each entry of a comma-separated list in brackets.
  template <class Item>
  void list(std::string_view open, std::string_view close, const Item& item) {
    expect(open);
    if (accept(close)) return;
    do {
      item();
    } while (accept(","));
    expect(close);
  }

  /// Counted from 1.
  std::size_t line() const;

  [[noreturn]] void unexpected(std::string_view wanted);

 private:
  template <class T>
  T number();
  Size product();
  Size primary();

  std::string_view text_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace offramp
