// Holds src/cuda/cublaslt_api.h to NVIDIA's own. Compiling this checks the types and values against cublasLt.h, and
// running it has the real library check each attribute's size, for which it needs no GPU.
#include <cublasLt.h>

#include <cstdio>

#include "cuda/cublaslt_api.h"
#include "support/declarations.h"

namespace ours = preheat::cublaslt;

STANDS_FOR(Handle, cublasLtContext)
STANDS_FOR(Layout, cublasLtMatrixLayoutOpaque_t)
STANDS_FOR(Operation, cublasLtMatmulDescOpaque_t)
STANDS_FOR(Preference, cublasLtMatmulPreferenceOpaque_t)
SAME_SIZE(Status, cublasStatus_t)
SAME_SIZE(DataType, cudaDataType_t)
SAME_SIZE(ComputeType, cublasComputeType_t)
SAME_SIZE(LayoutKey, cublasLtMatrixLayoutAttribute_t)
SAME_SIZE(OperationKey, cublasLtMatmulDescAttributes_t)
SAME_SIZE(PreferenceKey, cublasLtMatmulPreferenceAttributes_t)
SAME_SIZE(Algorithm, cublasLtMatmulAlgo_t)
SAME_SIZE(Heuristic, cublasLtMatmulHeuristicResult_t)

PREHEAT_CUBLASLT_FUNCTIONS(SAME_SIGNATURE)

static_assert(offsetof(ours::Heuristic, algorithm) == offsetof(cublasLtMatmulHeuristicResult_t, algo));
static_assert(offsetof(ours::Heuristic, workspace_bytes) == offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));
static_assert(offsetof(ours::Heuristic, state) == offsetof(cublasLtMatmulHeuristicResult_t, state));

SAME_VALUE(Status::success, CUBLAS_STATUS_SUCCESS);
SAME_VALUE(Status::not_initialized, CUBLAS_STATUS_NOT_INITIALIZED);
SAME_VALUE(Status::invalid_value, CUBLAS_STATUS_INVALID_VALUE);
SAME_VALUE(Status::execution_failed, CUBLAS_STATUS_EXECUTION_FAILED);
SAME_VALUE(Status::not_supported, CUBLAS_STATUS_NOT_SUPPORTED);
SAME_VALUE(DataType::f32, CUDA_R_32F);
SAME_VALUE(DataType::f16, CUDA_R_16F);
SAME_VALUE(DataType::bf16, CUDA_R_16BF);
SAME_VALUE(ComputeType::f32, CUBLAS_COMPUTE_32F);
SAME_VALUE(ComputeType::tf32, CUBLAS_COMPUTE_32F_FAST_TF32);
SAME_VALUE(Transform::none, CUBLAS_OP_N);
SAME_VALUE(Transform::transpose, CUBLAS_OP_T);
SAME_VALUE(Epilogue::none, CUBLASLT_EPILOGUE_DEFAULT);
SAME_VALUE(Epilogue::bias, CUBLASLT_EPILOGUE_BIAS);
SAME_VALUE(Reductions::in_compute_type, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
SAME_VALUE(Reductions::any, CUBLASLT_REDUCTION_SCHEME_MASK);
SAME_VALUE(kBatchCount.key, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
SAME_VALUE(kBatchStride.key, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
SAME_VALUE(kTransformA.key, CUBLASLT_MATMUL_DESC_TRANSA);
SAME_VALUE(kTransformB.key, CUBLASLT_MATMUL_DESC_TRANSB);
SAME_VALUE(kEpilogue.key, CUBLASLT_MATMUL_DESC_EPILOGUE);
SAME_VALUE(kBiasPointer.key, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
SAME_VALUE(kMostWorkspace.key, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
SAME_VALUE(kReductions.key, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
SAME_VALUE(kAlignmentA.key, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
SAME_VALUE(kAlignmentB.key, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
SAME_VALUE(kAlignmentC.key, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
SAME_VALUE(kAlignmentD.key, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);

namespace {

// Asked for no bytes, the library says how many an attribute has.
template <typename Get, typename Descriptor, typename... Attributes>
bool have_real_sizes(Get get, Descriptor descriptor, Attributes... attributes) {
  const auto has_real_size = [&]<typename Attribute>(Attribute attribute) {
    size_t bytes = 0;
    const cublasStatus_t status =
        get(descriptor, static_cast<Real<decltype(attribute.key)>>(attribute.key), nullptr, 0, &bytes);
    if (status == CUBLAS_STATUS_SUCCESS && bytes == sizeof(typename Attribute::Value)) return true;
    std::fprintf(stderr, "attribute %d: status %d, %zu bytes\n", static_cast<int>(attribute.key), status, bytes);
    return false;
  };
  return (has_real_size(attributes) && ...);
}

}  // namespace

int main() {
  using namespace ours;
  cublasLtMatrixLayout_t layout = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  ::cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 1, 1, 1);
  ::cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  ::cublasLtMatmulPreferenceCreate(&preference);
  const bool agree =
      have_real_sizes(cublasLtMatrixLayoutGetAttribute, layout, kBatchCount, kBatchStride) &&
      have_real_sizes(cublasLtMatmulDescGetAttribute, operation, kTransformA, kTransformB, kEpilogue, kBiasPointer) &&
      have_real_sizes(cublasLtMatmulPreferenceGetAttribute, preference, kMostWorkspace, kReductions, kAlignmentA,
                      kAlignmentB, kAlignmentC, kAlignmentD);
  return agree ? 0 : 1;
}
