#include "backends/cuda/run/schedule_file.h"

#include "backends/cuda/routines/routines.h"
#include "ir/text/scanner.h"
#include "ir/text/text.h"
#include "ops/operators.h"
#include "support/json.h"
#include "support/nesting.h"
#include "tensor/dtype.h"

namespace offramp::cuda {
namespace {

// It rises with each change to what a schedule holds, or to how that is run.
constexpr int kVersion = 1;

template <class T>
concept Plain = std::is_arithmetic_v<T> || NamedEnum<T> || std::same_as<T, std::string> ||
                std::same_as<T, Bindings>;

template <class T>
concept List = std::ranges::range<T> && !Plain<T>;

class Writer {
 public:
  std::vector<Bytes> run(const SavedSchedule& saved) && {
    for (const auto& kernel : saved.schedule->kernels()) of(kernel);
    of(saved.schedule);
    blobs_[0] = Bytes(dump({{"version", kVersion},
                            {"capability", saved.target.capability},
                            {"cuda", saved.cuda},
                            {"target", saved.target},
                            {"fingerprint", saved.fingerprint},
                            {"kernels", kernels_},
                            {"schedules", schedules_}}));
    return std::move(blobs_);
  }

 private:
  Json of(const Plain auto& value) { return value; }
  Json of(const Size& size) {
    return size.is_constant() ? Json(size.constant()) : Json(to_text(size));
  }
  Json of(const Type& type) { return to_text(type); }
  Json of(DType dtype) { return of(Type{dtype, {}}); }
  Json of(const Place& place) { return Json::array({place.memory, place.index}); }
  Json of(const Symbols& symbols) { return print_graph(Graph(symbols), operators()); }

  template <class T>
  Json of(const std::optional<T>& value) {
    return value ? of(*value) : Json();
  }

  template <class... T>
  Json of(const std::variant<T...>& value) {
    return Json::array(
        {value.index(), std::visit([&](const auto& held) { return of(held); }, value)});
  }

  Json of(const List auto& items) {
    Json json = Json::array();
    for (const auto& item : items) json.push_back(of(item));
    return json;
  }

  Json of(const HasFields auto& object) {
    Json json;
    for_each_field(object,
                   [&](const std::string& name, const auto& field) { json[name] = of(field); });
    return json;
  }

  Json of(const Bytes& blob) {
    blobs_.push_back(blob);
    return blobs_.size() - 1;
  }

  Json of(const Upload& upload) {
    if (upload.weight) return {{"constant", upload.constant}, {"weight", *upload.weight}};
    const auto tensor = std::make_shared<Tensor>(upload.tensor);
    return {{"constant", upload.constant},
            {"type", of(type_of(*tensor))},
            {"blob", of(Bytes({tensor->data<char>(), tensor->byte_count()}, tensor))}};
  }

  Json of(const std::shared_ptr<Kernel>& kernel) {
    const auto [entry, is_new] = numbers_.try_emplace(kernel.get(), kernels_.size());
    if (is_new) {
      kernels_.push_back({{"key", kernel->key()},
                          {"name", kernel->name()},
                          {"source", kernel->source()},
                          {"shared_bytes", kernel->shared_bytes()},
                          {"blob", of(kernel->binary())}});
    }
    return entry->second;
  }

  Json of(const std::shared_ptr<const Routine>& routine) {
    const Node& node = routine->node();
    return {{"op", to_text(node.op)},
            {"inputs", of(types_of(node.inputs))},
            {"outputs", of(types_of(node.outputs))},
            {"waits", routine->waits()}};
  }

  /// A body comes after the schedule that runs it.
  Json of(const std::shared_ptr<Schedule>& schedule) {
    const std::size_t number = schedules_.size();
    schedules_.push_back(nullptr);
    Json written = of(*schedule);
    schedules_[number] = std::move(written);
    return number;
  }

  std::vector<Bytes> blobs_ = {Bytes()};
  Json kernels_ = Json::array();
  Json schedules_ = Json::array();
  std::map<const Kernel*, std::size_t> numbers_;
};

/// Fails unless running it stays within its own tables.
void verify(const Schedule& schedule) {
  const auto expect = [](bool holds) { require(holds, "a number is out of range"); };
  for (const Task& task : schedule.tasks) {
    expect(task.reads <= task.operands.size() && (!task.waits || schedule.symbols));
    task.used_operands();
    for (const Variant& variant : task.variants) {
      expect((variant.prepared.empty() && variant.landmarks.empty()) || variant.library_call());
      for (const Command& command : variant.commands) {
        const auto* launch = std::get_if<Launch>(&command);
        expect(launch == nullptr || (launch->cluster > 0 && launch->period > 0));
      }
    }
  }
  const std::array counts = {schedule.inputs, schedule.outputs.size(), schedule.constants,
                             schedule.slots};
  std::size_t places = schedule.uploads.size();
  for (const auto* steps : {&schedule.setup, &schedule.steps}) {
    for (const Step& step : *steps) {
      expect(step.operands.size() == schedule.tasks.at(step.task).operands.size());
      places += step.operands.size();
      for (const auto& [memory, index] : step.operands) {
        expect(index < counts[static_cast<std::size_t>(memory)] &&
               (steps == &schedule.steps || memory == Memory::Constant));
      }
    }
  }
  expect(schedule.constants <= places && schedule.slots <= places);
}

class Reader {
 public:
  Reader(const Json& header, std::span<const Bytes> blobs, const Weights& weights)
      : header_(header), blobs_(blobs), weights_(weights), target_(header.at("target")) {
    for (const Json& kernel : header.at("kernels")) {
      const KernelImage image = {kernel.at("name"), kernel.at("source"), blob(kernel),
                                 kernel.at("shared_bytes")};
      kernels_.push_back(Kernel::restored(kernel.at("key"), image, target_.capability));
    }
  }

  SavedSchedule run() && {
    SavedSchedule saved = {nullptr, target_, header_.at("cuda"), header_.at("fingerprint")};
    read(0, saved.schedule);
    return saved;
  }

 private:
  const Bytes& blob(const Json& holder) const {
    const std::size_t number = holder.at("blob");
    require(number < blobs_.size(), "a part is missing");
    return blobs_[number];
  }

  static Scanner scan(const Json& json) { return Scanner(json.get_ref<const std::string&>()); }

  /// Most sizes and types come many times.
  template <class T>
  void read_text(const Json& json, T& value, std::unordered_map<std::string, T>& known,
                 T (Scanner::*parse)()) {
    const auto [entry, is_new] = known.try_emplace(json.get_ref<const std::string&>());
    if (is_new) entry->second = (scan(json).*parse)();
    value = entry->second;
  }

  void read(const Json& json, Plain auto& value) { json.get_to(value); }
  void read(const Json& json, Type& type) { read_text(json, type, types_, &Scanner::type); }
  void read(const Json& json, DType& dtype) { dtype = get<Type>(json).dtype; }
  void read(const Json& json, std::shared_ptr<Kernel>& kernel) { kernel = kernels_.at(json); }
  static void read(const Json& json, Place& place) { place = {json.at(0), json.at(1)}; }

  void read(const Json& json, Size& size) {
    if (json.is_string()) return read_text(json, size, sizes_, &Scanner::size);
    size = json.get<std::int64_t>();
  }

  static void read(const Json& json, Symbols& symbols) {
    symbols = parse_graph(json.get_ref<const std::string&>(), operators()).symbols();
  }

  template <class T>
  void read(const Json& json, std::optional<T>& value) {
    if (!json.is_null()) read(json, value.emplace());
  }

  template <class... T>
  void read(const Json& json, std::variant<T...>& value) {
    const std::array<std::variant<T...>, sizeof...(T)> kinds = {T()...};
    value = kinds.at(json.at(0));
    std::visit([&](auto& held) { read(json.at(1), held); }, value);
  }

  void read(const Json& json, List auto& items) {
    if constexpr (requires { items.resize(0); }) items.resize(json.size());
    for (std::size_t index = 0; index < items.size(); ++index) read(json.at(index), items[index]);
  }

  void read(const Json& json, HasFields auto& object) {
    for_each_field(object, [&](const std::string& name, auto& field) {
      constexpr bool kIsOptional = requires { field = std::nullopt; };
      if (!kIsOptional || json.contains(name)) read(json.at(name), field);
    });
  }

  void read(const Json& json, Upload& upload) {
    upload.constant = json.at("constant");
    if (json.contains("weight")) {
      upload.weight = json["weight"].get<std::size_t>();
      if (const Tensor* weight = weights_.at(*upload.weight)) upload.tensor = *weight;
      return;
    }
    const auto type = get<Type>(json.at("type"));
    const Bytes& bytes = blob(json);
    upload.tensor = {type.dtype, evaluate(type.shape), const_cast<char*>(bytes.data()),
                     Device::Host, bytes.owner()};
    require(upload.tensor.byte_count() == bytes.size(), "a constant is cut short");
  }

  void read(const Json& json, std::shared_ptr<const Routine>& routine) {
    Scanner text = scan(json.at("op"));
    const OpDefinition& definition = operators().definitions.at(text.word());
    routine = std::make_shared<Routine>(
        Op(definition, definition.parse(text)), get<Types>(json.at("inputs")),
        get<Types>(json.at("outputs")), json.at("waits").get<bool>(), target_);
  }

  void read(const Json& json, std::shared_ptr<Schedule>& schedule) {
    require(json.get<std::size_t>() == schedules_ && ++depth_ <= kMaxDepth,
            "its bodies are out of order");
    schedule = std::make_shared<Schedule>(get<Schedule>(header_.at("schedules").at(schedules_++)));
    --depth_;
    verify(*schedule);
  }

  template <class T>
  T get(const Json& json) {
    T value;
    read(json, value);
    return value;
  }

  static constexpr int kMaxDepth = 256;

  const Json& header_;
  std::span<const Bytes> blobs_;
  const Weights& weights_;
  Target target_;
  Kernels kernels_;
  std::size_t schedules_ = 0;  // That have been begun.
  int depth_ = 0;
  std::unordered_map<std::string, Size> sizes_;
  std::unordered_map<std::string, Type> types_;
};

}  // namespace

std::vector<Bytes> write_schedule(const SavedSchedule& saved) { return Writer().run(saved); }

SavedSchedule read_schedule(std::span<const Bytes> blobs, const Weights& weights, int capability,
                            int driver) {
  try {
    const Json header = Json::parse(shallow_json(blobs.empty() ? "" : blobs[0].view()));
    const int made_for = header.at("capability");
    require(made_for == capability, "they were compiled for sm{}, and this is sm{}", made_for,
            capability);
    const int cuda = header.value("cuda", 0);
    require(driver == 0 || cuda <= driver, "they were compiled for CUDA {}, and this is CUDA {}",
            cuda, driver);
    require(header.value("version", 0) == kVersion,
            "those that were kept come from another Offramp");
    return Reader(header, blobs, weights).run();
  } catch (const Json::exception& error) {
    fail("their list cannot be read: {}", error.what());
  } catch (const std::out_of_range& error) {
    fail("their list cannot be read: {}", error.what());
  }
}

}  // namespace offramp::cuda
