/* The C API: loads a built program from the store, and runs it on DLPack tensors. Nothing is compiled or pulled. */
#ifndef PREHEAT_PREHEAT_C_H
#define PREHEAT_PREHEAT_C_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The values are the exit statuses of the `preheat` command. */
typedef enum preheat_status {
  PREHEAT_OK = 0,
  PREHEAT_FAILED = 1,  /* the machine or Preheat itself failed */
  PREHEAT_INVALID = 2, /* bad usage or input */
  PREHEAT_MISS = 3,    /* the store has no such program */
  PREHEAT_CORRUPT = 4  /* stored data is damaged or untrusted */
} preheat_status;

/* The cause of this thread's last failure, until its next. */
const char* preheat_last_error(void);

/* Code and weights on one device. Any number of threads may use one. */
typedef struct preheat_model preheat_model;
/* The states, and the working memory of one run at a time. It keeps its model's code and weights alive. */
typedef struct preheat_context preheat_context;

/* Zero it, and set `size` to its sizeof, which lets later releases add fields. NULL and 0 mean the default. */
typedef struct preheat_load_options {
  size_t size;
  const char* cache;     /* the store */
  const char* target;    /* as --target */
  const char* precision; /* as --precision */
  int device;            /* the GPU's ordinal */
} preheat_load_options;

/* `reference` is an .onnx file, a tag, a digest or a .heat package. `options` may be NULL. */
preheat_status preheat_load(const char* reference, const preheat_load_options* options, preheat_model** model);
void preheat_model_free(preheat_model* model);

/* Its memory is the model's. */
typedef struct preheat_tensor_info {
  const char* name;
  DLDataType dtype;
  size_t rank;
  const int64_t* min_shape; /* the least and the greatest size of each axis */
  const int64_t* max_shape;
} preheat_tensor_info;

/* Such as "cuda:sm_90". */
const char* preheat_model_target(const preheat_model* model);
/* Each returns NULL for an index past the last. */
const preheat_tensor_info* preheat_model_input(const preheat_model* model, size_t index);
const preheat_tensor_info* preheat_model_output(const preheat_model* model, size_t index);
/* The bytes that an arena of the caller's needs. */
size_t preheat_model_arena_bytes(const preheat_model* model);

/* `threads` is 0 for as many as the process may use. `arena` is NULL, or contiguous memory on the model's device, which
 * the context uses only during its runs. */
preheat_status preheat_context_create(const preheat_model* model, int threads, const DLTensor* arena,
                                      preheat_context** context);
void preheat_context_free(preheat_context* context);
/* Makes every state, and all that training has changed, as it was at first. */
void preheat_context_reset(preheat_context* context);

/* For a model that trains, whose every run is a step. They are as the members of preheat::Context in preheat.h. */
int64_t preheat_context_steps(preheat_context* context);
preheat_status preheat_context_save_state(preheat_context* context, const char* path);
preheat_status preheat_context_restore_state(preheat_context* context, const char* path);
preheat_status preheat_context_export_weights(preheat_context* context, const char* path);

/* Runs on `input_count` tensors, matched by `names`. Those on a GPU are read after what is on `cuda_stream`, a
 * cudaStream_t or NULL. On success `outputs` has a new and complete tensor for each of the model's, on the GPU if any
 * input is; the caller calls each one's deleter. `output_count` must be their number. */
preheat_status preheat_run(preheat_context* context, const char* const* names, const DLTensor* inputs,
                           size_t input_count, DLManagedTensor** outputs, size_t output_count, void* cuda_stream);

#ifdef __cplusplus
}
#endif

#endif
