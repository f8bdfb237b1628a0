/* Uses MPI before, beside and after a model of two ranks, and prints the sum of their first outputs. */
#include <mpi.h>
#include <preheat/preheat_c.h>
#include <stdio.h>
#include <string.h>

int main(int count, char** words) {
  MPI_Init(&count, &words);
  /* It must not take a message of the model's. */
  float sum = 0;
  MPI_Request request;
  MPI_Irecv(&sum, 1, MPI_FLOAT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);

  float ones[2 * 256];
  for (int i = 0; i < 2 * 256; ++i) ones[i] = 1;
  int64_t shape[] = {2, 256};
  const DLTensor x = {.data = ones, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
  const char* name = "x";
  preheat_model* model;
  preheat_context* context;
  DLManagedTensor* y;
  if (preheat_load(words[1], NULL, &model) || preheat_context_create(model, 0, NULL, &context) ||
      preheat_run(context, &name, &x, 1, &y, 1, NULL)) {
    fprintf(stderr, "%s\n", preheat_last_error());
    return 1;
  }

  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Send(y->dl_tensor.data, 1, MPI_FLOAT, 1 - rank, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  printf("%.9g\n", sum + *(float*)y->dl_tensor.data);
  MPI_Finalize();
  return preheat_run(context, &name, &x, 1, &y, 1, NULL) != PREHEAT_INVALID || !strstr(preheat_last_error(), "finalized");
}
