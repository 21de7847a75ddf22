// What surrounds a driver, on a pretended TensorRT and the emulated GPU. That reaches what needs a
// GPU, or a TensorRT that cannot be installed with pip.

#include <cstdlib>
#include <numeric>

#include "../helpers.h"
#include "backends/compile_context.h"
#include "backends/reference/reference.h"
#include "backends/tensorrt/builder_process.h"
#include "backends/tensorrt/converters.h"
#include "backends/tensorrt/options.h"
#include "backends/tensorrt/plan_origin.h"
#include "backends/tensorrt/platform.h"
#include "backends/tensorrt/renewal.h"
#include "compiler/cache/program_cache.h"
#include "compiler/fastest.h"
#include "compiler/options/options.h"
#include "compiler/options/profiles.h"
#include "pretend_driver.h"
#include "runtime/executor.h"
#include "support/library.h"

namespace offramp::tensorrt {
namespace {

constexpr const char* kMagnitudes = R"(
  size n
  %0 = input "x" : float32[n]
  %1 = unary{kind=abs}(%0) : float32[n]
  output "y" = %1)";

class Engines : public testing::Test {
 protected:
  Engines() : folder_(testing::TempDir() + "offramp-XXXXXX") {
    EXPECT_TRUE(mkdtemp(folder_.data()));
  }
  ~Engines() override {
    std::filesystem::remove_all(folder_);
    exhausted_at.clear();
  }

  Settings settings_for(std::string_view json, int capability = 89) {
    options_ = parse_options(json);
    validate(options_);
    Settings settings = settings_with(options_, driver_, capability);
    settings.store = Store(folder_, 1 << 20);
    return settings;
  }

  Compilation compile(std::string_view json, const Artifacts& saved = {}) {
    const Lineup lineup = {{backend(settings_for(json)), reference::backend()}};
    return compile_fastest(parse(kMagnitudes), options_, lineup, saved);
  }

  /// For each length in turn, the largest one of the engine that ran.
  std::vector<float> engines_used(const Compilation& compiled, const std::vector<int>& lengths) {
    Executor executor(compiled.plan, {.profiles = allowed_profiles(options_)});
    std::vector<float> largest;
    for (const int length : lengths) {
      const NamedTensors outputs = executor.run({{"x", floats(std::vector<float>(length))}});
      largest.push_back(*outputs.at(0).second.data<float>());
    }
    return largest;
  }

  std::string why_not(const Json& origin, const std::string& version, int capability,
                      std::string_view json) {
    driver_ = std::make_shared<PretendDriver>(version);
    return fits_here(origin, settings_for(json, capability)).reason;
  }

  std::string folder_;
  Options options_;
  std::shared_ptr<PretendDriver> driver_ = std::make_shared<PretendDriver>();
};

TEST_F(Engines, ACallUsesTheFirstProfileThatItFitsWhateverCameBefore) {
  const Compilation compiled = compile(R"({"profiles": [{"x": [2]}, {"x": [[1], [8], [9]]}]})");
  EXPECT_EQ(driver_->loads.size(), 2);
  const int executions = PretendEngine::executions;
  EXPECT_THAT(engines_used(compiled, {9, 2, 1, 3}), ElementsAre(9, 2, 9, 9));
  EXPECT_EQ(PretendEngine::executions, executions);
}

TEST_F(Engines, AGrownProfileIsSaved) {
  const char* options = R"({"shapes": {"x": [[1], [2], [4]]}, "grow_profiles": true})";
  const Compilation compiled = compile(options);
  EXPECT_THAT(engines_used(compiled, {3, 2000, 4, 2001}), ElementsAre(4, 2048, 4, 2048));
  EXPECT_THAT(engines_used(compile(options, compiled.artifacts()), {1500}), ElementsAre(2048));
  EXPECT_EQ(driver_->plan(driver_->loads.size() - 1), driver_->plan(1));
}

TEST_F(Engines, TimingsPassFromBuildToBuildWithTheSameSettings) {
  for (const char* options : {"{}", "{}", R"({"sparsity": true})", "{}"}) compile(options);
  std::vector<std::string> given;
  for (std::size_t load = 0; load < 4; ++load) given.push_back(driver_->plan(load).at("timings"));
  EXPECT_THAT(given, ElementsAre("", "t", "", "tt"));
}

TEST_F(Engines, KernelsComeFromTheCacheAndSpareTheTrial) {
  driver_ = std::make_shared<PretendDriver>("1.6.1", /*is_rtx=*/true);
  compile("{}");
  const int executions = PretendEngine::executions;
  compile("{}");
  EXPECT_EQ(driver_->loads.at(0).kernel_cache.view(), "");
  EXPECT_EQ(driver_->loads.at(1).kernel_cache.view(), "compiled kernels");
  EXPECT_EQ(PretendEngine::executions, executions + 1);
}

TEST_F(Engines, NoCallWithinARangeCompilesKernels) {
  driver_ = std::make_shared<PretendDriver>("1.6.1", /*is_rtx=*/true);
  const auto specialized_for = [&](const std::string& range, const std::vector<int>& lengths) {
    PretendEngine::specialized.clear();
    const Graph graph = parse("size n " + range + std::string(kMagnitudes).substr(9));
    const Compilation compiled =
        compile_graph(graph, {}, {{backend(settings_for("{}")), reference::backend()}});
    const std::set<std::int64_t> ahead = PretendEngine::specialized;
    engines_used(compiled, lengths);
    EXPECT_EQ(PretendEngine::specialized, ahead);
    return ahead;
  };
  EXPECT_THAT(specialized_for("in 2..500 opt 16", {3, 16, 500, 2, 3, 3}), ElementsAre(2, 16));
  EXPECT_THAT(specialized_for("in 1..4 opt 2", {3, 1, 4}), ElementsAre(1, 2, 3, 4));
}

TEST_F(Engines, AContextOfRtxIsReplacedAfterManyChangesOfShape) {
  driver_ = std::make_shared<PretendDriver>("1.6.1", /*is_rtx=*/true);
  const Compilation compiled = compile("{}");
  const int executions = PretendEngine::executions;
  std::vector<int> lengths(Renewal::kMinChanges + 1);
  std::iota(lengths.begin(), lengths.end(), 1);
  EXPECT_THAT(engines_used(compiled, lengths), testing::Each(1024));
  EXPECT_EQ(PretendEngine::executions, executions + 1);
}

TEST_F(Engines, TheDlaGetsItsPoolsAndItsCoreWhenBuildingAndLoading) {
  compile(R"({"precision": "fp16", "dla_core": 1, "dla_local_dram": "4KiB"})");
  EXPECT_EQ(driver_->plan(0).at("settings"), Json::parse(R"({
    "DLA_core": 1, "default_device_type": 1, "MemoryPoolType.DLA_MANAGED_SRAM": 1048576,
    "MemoryPoolType.DLA_GLOBAL_DRAM": 536870912, "MemoryPoolType.DLA_LOCAL_DRAM": 4096})"));
  EXPECT_EQ(driver_->loads.at(0).settings.dla_core, 1);
}

TEST_F(Engines, ASettingThatTheBuilderIgnoresIsAnError) {
  const Compilation compiled = compile(R"({"precision": "fp16", "dla_core": 2})");
  EXPECT_THAT(error_of([&] { expect_used(options_, compiled.report()); }),
              HasSubstr("the builder does not take dla_core=2"));
}

TEST_F(Engines, Tf32IsAllowedOnlyWhereThatTouchesNoOtherProgram) {
  EXPECT_TRUE(settings_for("{}").builder.empty());
  EXPECT_EQ(settings_for(R"({"precision": "tf32"})").builder.at(0).name, "BuilderFlag.TF32");
  driver_ = std::make_shared<PretendDriver>("1.6.1", /*is_rtx=*/true);
  EXPECT_TRUE(settings_for(R"({"precision": "tf32"})").builder.empty());
}

TEST_F(Engines, AnEngineForAnotherRuntimeIsBuiltAndNeverLoaded) {
  const Compilation compiled = compile(R"({"engine_capability": "safety"})");
  EXPECT_GT(compiled.report().regions.at(0).engine_bytes, 0);
  EXPECT_THAT(error_of([&] { engines_used(compiled, {1}); }),
              HasSubstr("engine_capability=safety needs a runtime of its own"));
  EXPECT_TRUE(driver_->loads.empty());
}

TEST_F(Engines, AFileCannotAllowHostCode) {
  const Compilation compiled = compile(R"({"version_compatible": true, "weight_streaming": 64})");
  EXPECT_TRUE(driver_->loads.at(0).settings.allows_host_code);
  const Options loading = for_loading(options_, {});
  EXPECT_FALSE(loading.version_compatible);
  compile(saved_options(loading), compiled.artifacts());
  EXPECT_FALSE(driver_->loads.at(1).settings.allows_host_code);
  EXPECT_EQ(driver_->loads.at(1).settings.weight_budget, 64);
  EXPECT_EQ(driver_->plan(1).at("settings"), Json({{"BuilderFlag.WEIGHT_STREAMING", 1}}));
}

TEST_F(Engines, CompatiblePlansLoadWhereOthersAreBuiltAgain) {
  const char* both = R"({"version_compatible": true, "hardware_compatibility": "ampere_plus"})";
  const Json plain = describe_origin(settings_for("{}"));
  const Json compatible = describe_origin(settings_for(both));
  EXPECT_EQ(why_not(plain, "10.16.0", 89, "{}"), "");
  EXPECT_THAT(why_not(plain, "10.17.0", 89, "{}"), HasSubstr("built by TensorRT 10.16.0"));
  EXPECT_THAT(why_not(plain, "10.16.0", 90, "{}"), HasSubstr("built for sm89"));
  EXPECT_EQ(why_not(compatible, "10.100.0", 80, both), "");
  EXPECT_THAT(why_not(compatible, "10.9.0", 89, both), HasSubstr("built by"));
  EXPECT_THAT(why_not(compatible, "11.0.0", 89, both), HasSubstr("built by"));
  EXPECT_THAT(why_not(compatible, "10.16.0", 75, both), HasSubstr("built for sm89"));
}

TEST_F(Engines, APlanKeepsToItsModelOfGpuUnlessItWasBuiltForOthers) {
  Json plain = describe_origin(settings_for("{}"));
  plain.at("gpu") = "another model";
  EXPECT_THAT(why_not(plain, "10.16.0", 89, "{}"), HasSubstr("built for another model"));
  const char* portable = R"({"hardware_compatibility": "same_compute_capability"})";
  EXPECT_FALSE(describe_origin(settings_for(portable)).contains("gpu"));
  driver_ = std::make_shared<PretendDriver>("1.6.1", /*is_rtx=*/true);
  EXPECT_FALSE(describe_origin(settings_for("{}")).contains("gpu"));
}

TEST_F(Engines, ATensorRtThatBuildsNothingIsUnavailable) {
  driver_ = std::make_shared<PretendDriver>(PretendDriver::kUnsuited);
  EXPECT_THAT(compile("{}").report().unavailable.at(0).reason,
              HasSubstr("builds nothing here: CUDA did not start"));
}

TEST_F(Engines, ALackOfMemoryIsNamedAtEveryStep) {
  const auto names_it = testing::StartsWith("out of GPU memory");
  for (const char* step : {"load an engine", "create a context", "run an engine"}) {
    exhausted_at.clear();
    const Compilation compiled = compile(R"({"shapes": {"x": [[1], [2], [4]]}})");
    exhausted_at = step;
    EXPECT_THAT(error_of([&] { compile("{}"); }), names_it) << step;
    if (exhausted_at == "load an engine") continue;
    // The first caller takes the context that was made while compiling.
    error_of([&] { engines_used(compiled, {1}); });
    EXPECT_THAT(error_of([&] { engines_used(compiled, {1}); }), names_it) << step;
  }
  driver_ = std::make_shared<PretendDriver>(PretendDriver::kFull);
  EXPECT_THAT(error_of([&] { compile("{}"); }), names_it);
}

TEST_F(Engines, WhatWasBuiltShortOfMemoryIsNotCached) {
  const auto kept_by = [&](const char* version) {
    driver_ = std::make_shared<PretendDriver>(version);
    const Compilation compiled = compile("{}");
    options_.cache_dir = folder_;
    bool is_offered = false;
    ProgramCache(options_, {}).keep("key", "model", compiled, [&] {
      is_offered = true;
      return ProgramFile();
    });
    compile("{}");
    return std::pair(is_offered, driver_->plan(1).at("timings") == "t");
  };
  EXPECT_EQ(kept_by("10.16.0"), std::pair(true, true));
  EXPECT_EQ(kept_by(PretendDriver::kCrowded), std::pair(false, false));
}

TEST_F(Engines, AGpuThatAdmitsOneProcessIsBuiltForInThisOne) {
  Settings settings = settings_for("{}");
  const auto graph = std::make_shared<Graph>(parse(kMagnitudes));
  backend(settings)->compile(graph, {});
  EXPECT_EQ(driver_->builds, 0);
  settings.builds_in_process = true;
  backend(settings)->compile(graph, {});
  EXPECT_EQ(driver_->builds, 1);
}

TEST_F(Engines, AReproducibleBuildTimesNoTactic) {
  compile(R"({"reproducible": true})");
  EXPECT_EQ(driver_->plan(0).at("settings"), Json({{"builder_optimization_level", 0}}));
  EXPECT_THAT(error_of([&] { compile(R"({"reproducible": true, "optimization_level": 3})"); }),
              HasSubstr("reproducible needs optimization_level=0"));
  driver_ = std::make_shared<PretendDriver>("1.6.1", /*is_rtx=*/true);
  EXPECT_TRUE(settings_for(R"({"reproducible": true})").builder.empty());
}

TEST_F(Engines, ALoadableForTheDlaHasDirectIo) {
  const Settings settings = settings_for(
      R"({"precision": "fp16", "dla_core": 0, "engine_capability": "dla_standalone"})");
  EXPECT_EQ(std::ranges::count(settings.builder, "BuilderFlag.DIRECT_IO", &BuilderSetting::name),
            1);
}

TEST_F(Engines, VolumesAreSampledOnlyByVersionsThatCan) {
  const Graph graph = parse(R"(
    %x = input "x" : float32[1, 1, 2, 2, 2]
    %grid = input "grid" : float32[1, 2, 2, 2, 3]
    %y = grid_sample(%x, %grid)
    output "y" = %y)");
  const Node& node = graph.nodes().front();
  EXPECT_THAT(check_on({false, "11.1.0"}, node).reason, HasSubstr("from 11.2 on"));
  EXPECT_TRUE(check_on({false, "11.2.1"}, node));
  EXPECT_TRUE(check_on({true, "1.6.1"}, node));
}

TEST_F(Engines, AnEngineOfAnEarlierRevisionIsBuiltAgain) {
  const auto graph = std::make_shared<Graph>(parse(kMagnitudes));
  Settings settings = settings_for("{}");
  settings.builds_in_process = true;
  std::vector<Bytes> saved = backend(settings)->compile(graph, {})->save();
  backend(settings)->load(graph, saved, {});
  EXPECT_EQ(driver_->builds, 1);
  // Release 0.1 knew an engine by the hash of its layers alone.
  Json header = Json::parse(saved[0].view());
  const std::string layers = header.at("layers");
  header["layers"] = layers.substr(layers.find('-') + 1);
  saved[0] = Bytes(dump(header));
  backend(settings)->load(graph, saved, {});
  EXPECT_EQ(driver_->builds, 2);
}

TEST_F(Engines, WeightsThatNoOutputNeedsAreNotLeftToTheRefitter) {
  const Graph graph = parse(R"(
    %x = input "x" : float32[2]
    $0 = weight "idle" : float32[2]
    $1 = weight "needed" : float32[2]
    %idle = constant float32[2] [1, 2] from $0
    %needed = constant float32[2] [3, 4] from $1
    %unread = binary{kind=add}(%x, %idle)
    %y = binary{kind=add}(%x, %needed)
    output "y" = %y)");
  EXPECT_THAT(converters().convert(graph, /*is_refittable=*/true).network.refittable,
              ElementsAre(1));
}

TEST_F(Engines, AFileCannotNameAPluginLibrary) {
  const Options naming = {.plugins = {"library.so"}};
  EXPECT_THAT(saved_options(naming), testing::Not(HasSubstr("library.so")));
  EXPECT_TRUE(for_loading(naming, {}).plugins.empty());
}

TEST_F(Engines, APluginLibraryThatDoesNotLoadIsAnError) {
  Settings settings = settings_for("{}");
  settings.plugins = {folder_};
  EXPECT_THAT(error_of([&] { backend(settings); }), HasSubstr("plugins: cannot load " + folder_));
}

// TensorRT for RTX has the others' whole configuration, so it shows that each name is known.
TEST_F(Engines, TheCppDriverWritesEverySetting) {
  std::shared_ptr<Driver> real;
  const std::string missing = error_of([&] { real = load_cpp_driver(); });
  if (!real || !real->info().is_rtx) GTEST_SKIP() << "it needs TensorRT for RTX: " << missing;
  for (const char* options :
       {R"({"hardware_compatibility": "ampere_plus"})", R"({"version_compatible": true})",
        R"({"precision": "fp16", "dla_core": 0, "dla_gpu_fallback": true})"}) {
    Settings settings = settings_for(options);
    settings.driver = real;
    const auto graph = std::make_shared<Graph>(parse(R"(
      %0 = input "x" : float32[2]
      %1 = unary{kind=abs}(%0) : float32[2]
      output "y" = %1)"));
    EXPECT_THAT(error_of([&] { backend(settings)->compile(graph, {}); }),
                HasSubstr(settings.builder.at(0).option));
  }
}

}  // namespace
}  // namespace offramp::tensorrt

int main(int count, char** arguments) {
  if (count == 3 && std::string_view(arguments[1]) == "--builder") {
    offramp::tensorrt::PretendDriver driver(arguments[2]);
    offramp::tensorrt::serve_builds(driver);
  }
  void (*emulate)() = nullptr;
  offramp::Library(offramp::install_folder() / "libofframp_emulator.so")
      .find(emulate, "offramp_emulate_gpu");
  emulate();
  testing::InitGoogleMock(&count, arguments);
  return RUN_ALL_TESTS();
}
