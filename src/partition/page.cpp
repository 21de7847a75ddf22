#include "partition/page.h"

#include <map>

#include "partition/report.h"
#include "support/printable.h"

namespace offramp {
namespace {

/// The files of the folder page/, by name.
const std::map<std::string_view, std::string_view>& page_files() {
  static const std::map<std::string_view, std::string_view> files = {
#include "page_files.inc"
  };
  return files;
}

/// Only "<" can end a script element or change how it is read, and in JSON only strings hold one.
std::string as_script_text(const Json& json) {
  std::string text;
  for (const char letter : printable(dump(json))) {
    text += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  return text;
}

}  // namespace

std::string report_page(const Report& report, const std::string& title, Json layers) {
  Json data = report_to_json(report);
  data["title"] = title;
  data["layers"] = std::move(layers);

  // Each {{name}} stands for a file, or for the data. What is put in is not searched again.
  std::string page;
  std::string_view rest = page_files().at("page.html");
  for (std::size_t open = 0; (open = rest.find("{{")) != std::string_view::npos;) {
    const std::size_t close = rest.find("}}", open);
    const std::string_view name = rest.substr(open + 2, close - open - 2);
    page += rest.substr(0, open);
    page += name == "data" ? as_script_text(data) : std::string(page_files().at(name));
    rest.remove_prefix(close + 2);
  }
  return page.append(rest);
}

std::string Report::to_html(const std::string& title) const {
  return report_page(*this, title, Json::array());
}

}  // namespace offramp
