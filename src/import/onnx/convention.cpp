#include "import/onnx/convention.h"

#include "support/json.h"
#include "support/nesting.h"

namespace offramp::onnx {

std::string Convention::text() const {
  // The first key tells it from a PyTorch model's.
  Json json = {{"stretchable", stretchable}};
  for_each_field(*this, [&](const std::string& name, const auto& field) {
    if (!field.empty()) json[name] = field;
  });
  return json.size() == 1 && stretchable.empty() ? "" : dump(json);
}

Convention Convention::parse(const std::string& text) {
  Convention convention;
  if (!text.starts_with(R"({"stretchable")")) return convention;
  try {
    const Json json = Json::parse(shallow_json(text));
    for_each_field(convention, [&](const std::string& name, auto& field) {
      if (json.contains(name)) json.at(name).get_to(field);
    });
  } catch (const Json::exception& error) {
    fail("the model's calling convention is damaged: {}", error.what());
  }
  return convention;
}

}  // namespace offramp::onnx
