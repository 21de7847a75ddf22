// A context's state, through the public API.

#include "compiler/compiled_model.h"
#include "helpers.h"

namespace offramp {
namespace {

// Writes x at the place i of four, and gives them all.
constexpr const char* kWriting = R"(
  %i = input "i" : int64[1, 1]  %x = input "x" : float32[1]  %old = input "state:row" : float32[4]
  %new = scatter_nd(%old, %i, %x)
  output "y" = %new  output "state:row" = %new)";

class StateOfAContext : public testing::Test {
 protected:
  static Context create() {
    Graph graph = parse(kWriting);
    graph.add_state({2, 1, floats({7}).reshaped({})});
    return CompiledModel::compile(std::move(graph), {.backends = {"reference"}})
        ->program()
        .context();
  }

  void write(std::int64_t place, float value) {
    context.run({{"i", make_tensor(DType::Int64, {1, 1}, Dims{place})}, {"x", floats({value})}});
  }

  std::vector<float> row() { return elements<float>(context.state("row")); }

  Context context = create();
};

TEST_F(StateOfAContext, IsReadWrittenAndResetByName) {
  EXPECT_EQ(context.states().at(0).name, "row");
  write(-1, 1);
  EXPECT_EQ(row(), (std::vector<float>{7, 7, 7, 1}));
  context.set_state("row", floats({1, 2, 3, 4}));
  context.reset({0, 2});
  EXPECT_EQ(row(), (std::vector<float>{7, 2, 7, 4}));
  context.reset();
  EXPECT_EQ(row(), std::vector<float>(4, 7));
}

TEST_F(StateOfAContext, OutlastsWhatFails) {
  EXPECT_THAT(error_of([&] { write(4, 1); }), HasSubstr("out of range"));
  EXPECT_THAT(error_of([&] { context.state("rows"); }), HasSubstr(R"(its states are "row")"));
  EXPECT_THAT(error_of([&] { context.set_state("row", floats({1})); }), HasSubstr("float32[4]"));
  EXPECT_EQ(row(), std::vector<float>(4, 7));
}

}  // namespace
}  // namespace offramp
