#pragma once

// Offramp for C, and for languages that call C. docs/c.md is the guide. Later releases only add to
// this header, so a program that was built against it need not be built again.
//
// - A function that can fail returns a status. If `error` is not null, `*error` is then a message
//   for `offramp_string_release`, and otherwise null. A failed call sets its results to zero.
// - What a function gives through `T**` is yours to release, once and in any order. What it gives
//   through `const T**` belongs to the handle that was asked, and lasts as long as that does.
// - Nothing that you pass is kept after the call, but for the memory of tensors where that is said.
// - Any number of threads may use a handle at once, unless its description says otherwise.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming)
typedef int32_t OfframpStatus;
enum {
  OFFRAMP_OK = 0,
  OFFRAMP_FAILED = 1,  ///< A file, a model or its inputs were refused, or the work failed.
  OFFRAMP_INVALID_ARGUMENT = 2,  ///< The call broke a rule of this header, such as with a null.
  OFFRAMP_INVALID_OPTION = 3,    ///< An option or a setting has an unknown name or a wrong value.
  OFFRAMP_OUT_OF_MEMORY = 4,
};

/// Those narrower than a byte are packed, the first element in the lowest bits.
typedef int32_t OfframpDType;
enum {
  OFFRAMP_BOOL = 1,
  OFFRAMP_INT2 = 2,
  OFFRAMP_INT4 = 3,
  OFFRAMP_INT8 = 4,
  OFFRAMP_INT16 = 5,
  OFFRAMP_INT32 = 6,
  OFFRAMP_INT64 = 7,
  OFFRAMP_UINT2 = 8,
  OFFRAMP_UINT4 = 9,
  OFFRAMP_UINT8 = 10,
  OFFRAMP_UINT16 = 11,
  OFFRAMP_UINT32 = 12,
  OFFRAMP_UINT64 = 13,
  OFFRAMP_FLOAT4_E2M1 = 14,
  OFFRAMP_FLOAT8_E4M3 = 15,
  OFFRAMP_FLOAT8_E4M3_FNUZ = 16,
  OFFRAMP_FLOAT8_E5M2 = 17,
  OFFRAMP_FLOAT8_E5M2_FNUZ = 18,
  OFFRAMP_FLOAT8_E8M0 = 19,
  OFFRAMP_FLOAT16 = 20,
  OFFRAMP_BFLOAT16 = 21,
  OFFRAMP_FLOAT32 = 22,
  OFFRAMP_FLOAT64 = 23,
};

typedef int32_t OfframpDevice;
enum { OFFRAMP_HOST = 0, OFFRAMP_GPU = 1 };

typedef int32_t OfframpRole;
enum {
  OFFRAMP_INPUT = 0,
  OFFRAMP_OUTPUT = 1,
  OFFRAMP_STATE = 2,
  OFFRAMP_OPTIONAL_INPUT = 3,  ///< A call may leave it out. One with a default has no other role.
};

typedef int32_t OfframpReportFormat;
enum { OFFRAMP_REPORT_SUMMARY = 0, OFFRAMP_REPORT_JSON = 1, OFFRAMP_REPORT_HTML = 2 };
// NOLINTEND(readability-identifier-naming)

/// Such as "0.1.0". It is never released.
const char* offramp_version(void);

/// This and every other release does nothing with a null.
void offramp_string_release(char* string);

// Tensors

/// A view of a dense row-major array, which owns nothing.
typedef struct OfframpTensor {
  const char* name;
  OfframpDType dtype;
  OfframpDevice device;
  size_t rank;
  const int64_t* shape;
  void* data;    ///< Aligned as one element is.
  size_t bytes;  ///< The room at `data`, which must hold all the elements.
} OfframpTensor;

/// Tensors that Offramp made, with their memory.
typedef struct OfframpTensors OfframpTensors;

/// Gives them as an array, which may be passed on as another call's inputs.
OfframpStatus offramp_tensors_view(const OfframpTensors* tensors, const OfframpTensor** items,
                                   size_t* count, char** error);
void offramp_tensors_release(OfframpTensors* tensors);

// Options

/// No thread may use it while another sets one. A null stands for the defaults.
typedef struct OfframpOptions OfframpOptions;

OfframpStatus offramp_options_create(OfframpOptions** options, char** error);

/// `name` is one of docs/options.md, such as "precision". `value` is written as on the command
/// line, and is "true" or "false" for a switch. Lists and shapes accumulate.
OfframpStatus offramp_options_set(OfframpOptions* options, const char* name, const char* value,
                                  char** error);
void offramp_options_release(OfframpOptions* options);

// Programs

/// A compiled model.
typedef struct OfframpProgram OfframpProgram;

/// An input, an output or a state. Later releases may add fields at the end.
typedef struct OfframpPort {
  const char* name;
  OfframpDType dtype;
  size_t rank;
  const int64_t* shape;      ///< -1 where the extent varies.
  const char* const* sizes;  ///< Each extent as an expression, such as "batch" or "384".
} OfframpPort;

/// What a server needs to know of a program. Later releases may add fields at the end.
typedef struct OfframpTraits {
  OfframpDevice device;        ///< `OFFRAMP_GPU` if any of it runs on a GPU here.
  bool keeps_state;            ///< Whether a call depends on earlier ones, but for random numbers.
  const char* why_no_merging;  ///< Null if `offramp_context_run_many` can merge its requests.
} OfframpTraits;

/// Compiles an `.onnx` or a `.pt2` file.
OfframpStatus offramp_compile(const char* path, const OfframpOptions* options,
                              OfframpProgram** program, char** error);

/// Compiles the contents of such a file.
OfframpStatus offramp_compile_bytes(const void* model, size_t bytes, const OfframpOptions* options,
                                    OfframpProgram** program, char** error);

/// Opens an `.ofr` file or a TensorRT plan. Only the options about this machine may be set.
OfframpStatus offramp_load(const char* path, const OfframpOptions* options,
                           OfframpProgram** program, char** error);

/// Writes an `.ofr` file. An existing file is replaced only once the new one is whole.
OfframpStatus offramp_program_save(const OfframpProgram* program, const char* path, char** error);

OfframpStatus offramp_program_port_count(const OfframpProgram* program, OfframpRole role,
                                         size_t* count, char** error);
OfframpStatus offramp_program_port(const OfframpProgram* program, OfframpRole role, size_t index,
                                   const OfframpPort** port, char** error);
OfframpStatus offramp_program_traits(const OfframpProgram* program, const OfframpTraits** traits,
                                     char** error);

/// Where each node went, and why.
OfframpStatus offramp_program_report(const OfframpProgram* program, OfframpReportFormat format,
                                     char** report, char** error);

/// As `offramp_context_run`, on a context that the program keeps. If the model has state, all these
/// calls share it, and take turns.
OfframpStatus offramp_program_run(const OfframpProgram* program, const OfframpTensor* inputs,
                                  size_t input_count, OfframpTensors** outputs, char** error);
void offramp_program_release(OfframpProgram* program);

// Contexts

/// The memory, stream and state of one caller. A call is refused while another is under way.
typedef struct OfframpContext OfframpContext;

/// Its calls return when their results are ready.
OfframpStatus offramp_context_create(const OfframpProgram* program, OfframpContext** context,
                                     char** error);

/// Its work goes on a `cudaStream_t`, which must outlive it. A run whose results stay on the GPU
/// returns once it is queued, and the memory of its GPU tensors must last until it is done.
OfframpStatus offramp_context_create_on_stream(const OfframpProgram* program, void* stream,
                                               OfframpContext** context, char** error);

/// Takes inputs by name. Gives fresh outputs in the model's order: on the GPU if any input is, and
/// else on the host.
OfframpStatus offramp_context_run(OfframpContext* context, const OfframpTensor* inputs,
                                  size_t input_count, OfframpTensors** outputs, char** error);

/// Is told an output's position, name, type, shape and bytes, and sets its `data` and `device`. The
/// memory must be apart from all else in the call. To leave `data` null fails the call.
typedef void (*OfframpAllocate)(void* user, size_t index, OfframpTensor* output);

/// Writes the outputs to memory that `allocate` finds once their shapes are known, even if those
/// depend on the data. It returns when they are written.
OfframpStatus offramp_context_run_into(OfframpContext* context, const OfframpTensor* inputs,
                                       size_t input_count, OfframpAllocate allocate, void* user,
                                       char** error);

/// Fixes the buffers that `offramp_context_run_bound` reads and writes, which is the quickest way
/// to repeat a call. Their memory must last for as long as such runs use it.
OfframpStatus offramp_context_bind(OfframpContext* context, const OfframpTensor* inputs,
                                   size_t input_count, const OfframpTensor* outputs,
                                   size_t output_count, char** error);
OfframpStatus offramp_context_run_bound(OfframpContext* context, char** error);

/// Waits for the runs that returned before their work was done. If the data of one had a fault,
/// such as an index out of range, this fails, as the next run otherwise would.
OfframpStatus offramp_context_wait(OfframpContext* context, char** error);

typedef struct OfframpRequest {
  const OfframpTensor* inputs;
  size_t input_count;
} OfframpRequest;

/// It lasts until the function that is given it returns. Later releases may add fields at the end.
typedef struct OfframpAnswer {
  size_t request;  ///< Its position.
  OfframpStatus status;
  const char* error;  ///< Null if it has outputs.
  const OfframpTensor* outputs;
  size_t output_count;
  size_t merged;  ///< How many requests shared its run. Their answers come one after another.
} OfframpAnswer;

typedef void (*OfframpReply)(void* user, const OfframpAnswer* answer);

/// Replies once to each request, with what it would get alone, be that an error. If the program's
/// rows are proved independent, requests that differ only along their first axis share a run.
/// Otherwise they run in turn. `reply` may call `offramp_context_copy`.
OfframpStatus offramp_context_run_many(OfframpContext* context, const OfframpRequest* requests,
                                       size_t request_count, OfframpReply reply, void* user,
                                       char** error);

/// Copies between any two memories, after the work on the context's stream, and waits for that.
OfframpStatus offramp_context_copy(OfframpContext* context, void* to, OfframpDevice to_device,
                                   const void* from, OfframpDevice from_device, size_t bytes,
                                   char** error);

/// Gives one tensor: a copy of a state, as all runs so far have left it.
OfframpStatus offramp_context_get_state(OfframpContext* context, const char* name,
                                        OfframpDevice device, OfframpTensors** state, char** error);

/// Copies a tensor over the state of its name.
OfframpStatus offramp_context_set_state(OfframpContext* context, const OfframpTensor* state,
                                        char** error);

/// Returns all state to its initial values.
OfframpStatus offramp_context_reset(OfframpContext* context, char** error);

/// Does so for those places on the first axis alone. The states are those named, or with no names
/// all that have more than one element, which must be equally long.
OfframpStatus offramp_context_reset_rows(OfframpContext* context, const int64_t* rows,
                                         size_t row_count, const char* const* names,
                                         size_t name_count, char** error);
void offramp_context_release(OfframpContext* context);

// Generating tokens

/// Requests from any number of threads join and leave its one running batch.
typedef struct OfframpGenerator OfframpGenerator;

/// How to continue a prompt, by the names of docs/generating.md, such as "max_new_tokens". No
/// thread may use it while another sets one. A null stands for the defaults.
typedef struct OfframpSettings OfframpSettings;

/// The new tokens of one request, as they come.
typedef struct OfframpTokenStream OfframpTokenStream;

OfframpStatus offramp_settings_create(OfframpSettings** settings, char** error);
OfframpStatus offramp_settings_set_int(OfframpSettings* settings, const char* name, int64_t value,
                                       char** error);
OfframpStatus offramp_settings_set_double(OfframpSettings* settings, const char* name, double value,
                                          char** error);
OfframpStatus offramp_settings_set_ids(OfframpSettings* settings, const char* name,
                                       const int64_t* ids, size_t count, char** error);
void offramp_settings_release(OfframpSettings* settings);

/// Opens a generator's `.ofr` file. Only the options about this machine may be set. The cache holds
/// `cache_tokens`, or with 0 grows with the demand.
OfframpStatus offramp_generator_load(const char* path, const OfframpOptions* options,
                                     int64_t cache_tokens, OfframpGenerator** generator,
                                     char** error);

/// The most tokens that a sequence may have, with its prompt.
OfframpStatus offramp_generator_max_tokens(const OfframpGenerator* generator, int64_t* max_tokens,
                                           char** error);
OfframpStatus offramp_generator_report(const OfframpGenerator* generator,
                                       OfframpReportFormat format, char** report, char** error);

/// A prompt is on the host and needs no name. It is a vector of token ids, or the floats that a
/// model of speech takes. For each, this gives an int64 vector of the new ids, and a float32 vector
/// of their `log_probabilities` unless that is null. If one is refused, none starts.
OfframpStatus offramp_generator_generate(const OfframpGenerator* generator,
                                         const OfframpTensor* prompts, size_t prompt_count,
                                         const OfframpSettings* settings, OfframpTensors** ids,
                                         OfframpTensors** log_probabilities, char** error);

OfframpStatus offramp_generator_stream(const OfframpGenerator* generator,
                                       const OfframpTensor* prompt, const OfframpSettings* settings,
                                       OfframpTokenStream** stream, char** error);
void offramp_generator_release(OfframpGenerator* generator);

/// Waits for the next token. After the last, `*id` is -1. `log_probability` may be null.
OfframpStatus offramp_token_stream_next(OfframpTokenStream* stream, int64_t* id,
                                        float* log_probability, char** error);

/// Ends the request, even while another thread waits for its next token. So does a release, but no
/// thread may be waiting then.
OfframpStatus offramp_token_stream_close(OfframpTokenStream* stream, char** error);
void offramp_token_stream_release(OfframpTokenStream* stream);

#ifdef __cplusplus
}
#endif
