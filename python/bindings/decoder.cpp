#include "bindings/bindings.h"
#include "bindings/python_lock.h"
#include "compiler/options/options.h"
#include "generation/decoder/import.h"
#include "support/json.h"

namespace offramp::python {

void bind_decoders(nb::module_& module) {
  const nb::class_<generation::Decoder> decoder(module, "Decoder");
  module.def("import_decoder", [](nb::handle model, const std::string& options,
                                  const std::string& settings) {
    const ModelSource source = to_model_source(model);
    const Interruptible unlocked;
    return generation::import_decoder(source, parse_options(options), Json::parse(settings));
  });
}

}  // namespace offramp::python
