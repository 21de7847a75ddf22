// Compiles a model whose inputs are float32, calls it on ones, and prints how each output starts.
//
//   export PKG_CONFIG_PATH=WHERE_OFFRAMP_IS_INSTALLED/offramp/pkgconfig
//   cc run.c $(pkg-config --cflags --libs offramp) -o run
//   ./run model.onnx
//
// Each axis of an input whose extent varies gets 1.

#include <offramp/c.h>
#include <stdio.h>
#include <stdlib.h>

static char* error;

static void check(OfframpStatus status) {
  if (status == OFFRAMP_OK) return;
  fprintf(stderr, "error: %s\n", error);
  offramp_string_release(error);
  exit(1);
}

static void* allocate(size_t count, size_t size) {
  void* memory = calloc(count + 1, size);
  if (memory == NULL) abort();
  return memory;
}

static OfframpTensor ones_for(const OfframpPort* port) {
  int64_t* shape = allocate(port->rank, sizeof(int64_t));
  size_t count = 1;
  for (size_t axis = 0; axis < port->rank; ++axis) {
    shape[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
    count *= shape[axis];
  }
  float* data = allocate(count, sizeof(float));
  for (size_t index = 0; index < count; ++index) data[index] = 1;
  return (OfframpTensor){.name = port->name,
                         .dtype = OFFRAMP_FLOAT32,
                         .rank = port->rank,
                         .shape = shape,
                         .data = data,
                         .bytes = count * sizeof(float)};
}

static void print(const OfframpTensor* tensor) {
  printf("%s:", tensor->name);
  const size_t count = tensor->dtype == OFFRAMP_FLOAT32 ? tensor->bytes / sizeof(float) : 0;
  for (size_t index = 0; index < count && index < 8; ++index) {
    printf(" %g", ((const float*)tensor->data)[index]);
  }
  printf("\n");
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: run MODEL\n");
    return 2;
  }
  OfframpProgram* program;
  check(offramp_compile(argv[1], NULL, &program, &error));

  size_t input_count;
  check(offramp_program_port_count(program, OFFRAMP_INPUT, &input_count, &error));
  OfframpTensor* inputs = allocate(input_count, sizeof(OfframpTensor));
  for (size_t index = 0; index < input_count; ++index) {
    const OfframpPort* port;
    check(offramp_program_port(program, OFFRAMP_INPUT, index, &port, &error));
    inputs[index] = ones_for(port);
  }

  OfframpTensors* results;
  check(offramp_program_run(program, inputs, input_count, &results, &error));
  const OfframpTensor* outputs;
  size_t output_count;
  check(offramp_tensors_view(results, &outputs, &output_count, &error));
  for (size_t index = 0; index < output_count; ++index) print(&outputs[index]);

  for (size_t index = 0; index < input_count; ++index) {
    free((void*)inputs[index].shape);
    free(inputs[index].data);
  }
  free(inputs);
  offramp_tensors_release(results);
  offramp_program_release(program);
}
