#include "ir/source.h"

#include "support/printable.h"

namespace offramp {

std::string to_text(const Source& source) {
  std::vector<std::string> details = {printable_name(source.op), printable_name(source.location)};
  std::erase(details, "");
  const std::string node = source.name.empty() ? "a node" : "node " + in_quotes(source.name);
  return details.empty() ? node : fmt::format("{} ({})", node, fmt::join(details, ", "));
}

SharedSource::SharedSource(Source source)
    : source_(std::make_shared<const Source>(std::move(source))) {}

const Source& SharedSource::operator*() const {
  static const Source& unknown = *new Source();
  return source_ != nullptr ? *source_ : unknown;
}

}  // namespace offramp
