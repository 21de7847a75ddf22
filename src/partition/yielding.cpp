#include "partition/yielding.h"

#include "partition/lower.h"

namespace offramp {
namespace {

class Yielding final : public Backend {
 public:
  Yielding(std::shared_ptr<const Backend> backend, std::shared_ptr<const Backend> rival,
           Symbols symbols, std::string reason)
      : backend_(std::move(backend)),
        rival_(std::move(rival)),
        symbols_(std::move(symbols)),
        reason_(std::move(reason)) {}

  Support supports(const Node& node) const override {
    if (Support own = backend_->supports(node); !own) return own;
    const bool is_taken = rival_->supports(node) ||
                          (node.op.is_composite() && supports_parts(*rival_, node, symbols_));
    return is_taken ? Support{reason_} : accepted();
  }

  std::string_view name() const override { return backend_->name(); }
  Device device() const override { return backend_->device(); }
  bool waits(const Node& node) const override { return backend_->waits(node); }
  bool builds_engines() const override { return backend_->builds_engines(); }
  Support keeps_quantized(const Node& node) const override {
    return backend_->keeps_quantized(node);
  }
  LayoutRule layout_rule(const Node& node) const override { return backend_->layout_rule(node); }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Graph> region,
                                      const CompileContext& context) const override {
    return backend_->compile(std::move(region), context);
  }

  std::unique_ptr<Executable> load(std::shared_ptr<const Graph> region,
                                   std::span<const Bytes> saved,
                                   const CompileContext& context) const override {
    return backend_->load(std::move(region), saved, context);
  }

 private:
  std::shared_ptr<const Backend> backend_;
  std::shared_ptr<const Backend> rival_;
  Symbols symbols_;
  std::string reason_;
};

}  // namespace

std::shared_ptr<const Backend> yielding(std::shared_ptr<const Backend> backend,
                                        std::shared_ptr<const Backend> rival, Symbols symbols,
                                        std::string reason) {
  return std::make_shared<Yielding>(std::move(backend), std::move(rival), std::move(symbols),
                                    std::move(reason));
}

}  // namespace offramp
