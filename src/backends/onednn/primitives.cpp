#include "backends/onednn/primitives.h"

#include "backends/onednn/vectors.h"

namespace offramp::onednn {
namespace {

dnnl::memory::data_type data_type(DType dtype) {
  switch (dtype) {
    case DType::Int8: return dnnl::memory::data_type::s8;
    case DType::UInt8: return dnnl::memory::data_type::u8;
    case DType::Int32: return dnnl::memory::data_type::s32;
    default: return dnnl::memory::data_type::f32;
  }
}

#ifdef __x86_64__
bool has(dnnl::cpu_isa wanted) {
  const auto bits = static_cast<unsigned>(wanted);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bits) == bits;
}
#endif

}  // namespace

#ifdef __x86_64__
Vectors widest_vectors() {
  if (has(dnnl::cpu_isa::avx512_core)) return Vectors::Avx512;
  return has(dnnl::cpu_isa::avx2) && __builtin_cpu_supports("fma") ? Vectors::Avx2 : Vectors::Sse;
}

bool multiplies_bytes() {
  return has(dnnl::cpu_isa::avx512_core_vnni) || has(dnnl::cpu_isa::avx2_vnni);
}
#else
bool multiplies_bytes() { return false; }
#endif

const dnnl::engine& cpu() {
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

Description describe(const Dims& shape, const Axes& order, DType dtype) {
  return {shape, data_type(dtype), dense_strides(shape, order)};
}

Description any_arrangement(const Description& plain) {
  return {plain.get_dims(), plain.get_data_type(), dnnl::memory::format_tag::any};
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
    const bool is_parameter = (key & (DNNL_ARG_ATTR_SCALES | DNNL_ARG_ATTR_ZERO_POINTS)) != 0;
    handles[key] = {is_parameter ? describe({view.count()}, {0}, view.dtype)
                                 : primitive.query_md(dnnl::query::exec_arg_md, key),
                    cpu(), DNNL_MEMORY_NONE};
  }
  plan.add(touched, [arguments, handles, code = dnnl::primitive(primitive.get()),
                     stream = dnnl::stream(cpu())](const Memory& memory) mutable {
    try {
      for (const auto& [key, view] : arguments) handles.at(key).set_data_handle(memory.bytes(view));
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
