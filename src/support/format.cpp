#include "support/format.h"

#include <bit>

#include "support/printable.h"

namespace offramp {
namespace {

/// One character of UTF-8, or one byte that is none.
struct Character {
  std::string_view bytes;
  char32_t code = 0;
  bool is_valid = true;

  /// Controls, and the marks that break a line or turn its direction.
  bool is_obeyed() const {
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
  }
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {text.substr(0, 1), lead};
  const Character invalid = {text.substr(0, 1), lead, false};
  const std::size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return invalid;
  char32_t code = lead & (0x7fU >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if (byte >> 6 != 2) return invalid;
    code = code << 6 | (byte & 0x3fU);
  }
  const char32_t least = length == 2 ? 0x80 : 1U << (5 * length - 4);
  if (code < least || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return invalid;
  return {text.substr(0, length), code};
}

template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    const Character character = first_character(text);
    visit(character);
    text.remove_prefix(character.bytes.size());
  }
}

void append_as_bytes(std::string& text, const Character& character) {
  for (const unsigned char byte : character.bytes) text += fmt::format("\\x{:02x}", byte);
}

std::string escaped(std::string_view text, bool keeps_lines) {
  std::string result;
  for_each_character(text, [&](const Character& character) {
    if (!character.is_valid) {
      append_as_bytes(result, character);
    } else if (character.is_obeyed() && !(keeps_lines && character.code == '\n')) {
      result += fmt::format("\\u{:04x}", static_cast<unsigned>(character.code));
    } else {
      result += character.bytes;
    }
  });
  return result;
}

}  // namespace

std::string printable(std::string_view text) { return escaped(text, true); }
std::string printable_name(std::string_view name) { return escaped(name, false); }

std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for_each_character(text, [&](const Character& character) {
    if (!character.is_valid || character.is_obeyed()) return append_as_bytes(result, character);
    if (character.code == '"' || character.code == '\\') result += '\\';
    result += character.bytes;
  });
  return result + '"';
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string byte_size(std::size_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (amount >= 1e12) return fmt::format("{:.1f} TB", amount / 1e12);
  if (amount >= 1e9) return fmt::format("{:.1f} GB", amount / 1e9);
  if (amount >= 1e6) return fmt::format("{:.1f} MB", amount / 1e6);
  if (amount >= 1e3) return fmt::format("{:.1f} kB", amount / 1e3);
  return counted(bytes, "byte");
}

}  // namespace offramp
