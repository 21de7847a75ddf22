#include "backends/onednn/primitives.h"

#include "backends/onednn/vectors.h"

namespace offramp::onednn {
namespace {

constexpr auto kFloat32 = dnnl::memory::data_type::f32;

}  // namespace

#ifdef __x86_64__
Vectors widest_vectors() {
  const auto has = [](dnnl::cpu_isa wanted) {
    const auto bits = static_cast<unsigned>(wanted);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
  };
  if (has(dnnl::cpu_isa::avx512_core)) return Vectors::Avx512;
  return has(dnnl::cpu_isa::avx2) && __builtin_cpu_supports("fma") ? Vectors::Avx2 : Vectors::Sse;
}
#endif

const dnnl::engine& cpu() {
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

Description describe(const Dims& shape, const Axes& order) {
  return {shape, kFloat32, dense_strides(shape, order)};
}

Description any_arrangement(const Dims& shape) {
  return {shape, kFloat32, dnnl::memory::format_tag::any};
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr result;
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return result;
}

Dims room_for(const Description& description) {
  return {static_cast<std::int64_t>((description.get_size() + sizeof(float) - 1) / sizeof(float))};
}

View allocate(Plan& plan, const Description& description) {
  return plan.allocate(room_for(description));
}

void add_primitive(Plan& plan, const dnnl::primitive_desc_base& primitive,
                   std::map<int, View> arguments) {
  if (const Description scratch = primitive.scratchpad_desc(); scratch.get_size() > 0) {
    arguments[DNNL_ARG_SCRATCHPAD] = allocate(plan, scratch);
  }
  std::vector<View> touched;
  std::unordered_map<int, dnnl::memory> handles;
  for (const auto& [key, view] : arguments) {
    touched.push_back(view);
    handles[key] = {primitive.query_md(dnnl::query::exec_arg_md, key), cpu(), DNNL_MEMORY_NONE};
  }
  plan.add(touched, [arguments, handles, code = dnnl::primitive(primitive.get()),
                     stream = dnnl::stream(cpu())](const Memory& memory) mutable {
    try {
      for (const auto& [key, view] : arguments) handles.at(key).set_data_handle(memory[view]);
      code.execute(stream, handles);
      stream.wait();
    } catch (const dnnl::error& error) {
      fail("oneDNN failed: {}", error.what());
    }
  });
}

void add_reorder(Plan& plan, const View& from, const Description& from_description, const View& to,
                 const Description& to_description) {
  const dnnl::reorder::primitive_desc reorder(cpu(), from_description, cpu(), to_description,
                                              attributes());
  add_primitive(plan, reorder, {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
}

}  // namespace offramp::onednn
