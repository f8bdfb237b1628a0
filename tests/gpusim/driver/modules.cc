// Modules, their functions, and the checks on a launch.
#include <elf.h>

#include <algorithm>
#include <cstring>

#include "driver/state.h"
#include "ptx/lower.h"

using namespace gpusim;

namespace {

constexpr uint64_t kMaxPtxBytes = 1 << 30;

struct Module : Object {
  ptx::Module ptx;
  std::optional<Cubin> cubin;  // none if it was loaded as PTX
  std::map<std::string, uint64_t> globals;
  std::map<std::string, CUfunction> functions;
};

std::string_view ptx_after(const char* image, const Cubin& cubin) {
  uint64_t length = 0;
  std::memcpy(&length, image + cubin.bytes, sizeof length);
  const char* text = image + cubin.bytes + sizeof length;
  if (length == 0 || length > kMaxPtxBytes || strnlen(text, length) != length - 1) {
    fail(CUDA_ERROR_INVALID_IMAGE, "the cubin must be followed by its PTX's length, in 8 bytes, and its PTX");
  }
  return {text, length - 1};
}

void check_compatible(const Module& module, const Settings& settings) {
  const int device = settings.model.capability, built = module.cubin ? module.cubin->architecture : module.ptx.target;
  if (built > device || (module.cubin && built / 10 != device / 10)) {
    fail(module.cubin ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_ERROR_INVALID_PTX,
         "{} for sm_{} does not run on a device of sm_{}", module.cubin ? "a cubin" : "PTX", built, device);
  }
  // PTX 8 came with CUDA 12 and PTX 9 with CUDA 13. A cubin needs a driver of its major version only.
  const int major = module.ptx.version / 10 + 4, minor = module.cubin ? 0 : module.ptx.version % 10;
  if (settings.driver_version < major * 1000 + minor * 10) {
    fail(module.cubin ? CUDA_ERROR_INVALID_IMAGE : CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
         "the code is from CUDA {}.{}, which is too new for driver version {}", major, minor, settings.driver_version);
  }
}

KernelInfo describe(const Module& module, const ptx::Function& kernel, const Code& code) {
  const uint32_t parameter_bytes =
      code.parameters.empty() ? 0 : code.parameters.back().offset + code.parameters.back().bytes;
  if (!module.cubin) return {code.parameters, parameter_bytes, kernel.max_threads, 0, code.static_shared_bytes};
  const auto found = module.cubin->kernels.find(kernel.name);
  if (found == module.cubin->kernels.end() || found->second.parameters != code.parameters ||
      found->second.parameter_bytes != parameter_bytes || found->second.max_threads != kernel.max_threads) {
    fail(CUDA_ERROR_INVALID_IMAGE, "the cubin and the PTX disagree about kernel {}", kernel.name);
  }
  return found->second;
}

// Registers are handed to whole warps, eight a thread at a time, from each quarter of a multiprocessor.
uint32_t threads_that_fit(const KernelInfo& info) {
  const uint32_t per_warp = std::max(8u, (info.registers + 7) / 8 * 8) * kLanes;
  return std::min(kMaxBlockThreads, kRegistersPerBlock / per_warp / 4 * 4 * kLanes);
}

void check_limits(const Function& function, const Grid& grid) {
  const std::string& name = function.code->name;
  const auto& [x, y, z] = grid.blocks;
  if (!x || !y || !z || x > kMaxGridWidth || y > kMaxGridHeight || z > kMaxGridHeight) {
    fail(CUDA_ERROR_INVALID_VALUE, "kernel {}: a grid of {} x {} x {} is empty or too large", name, x, y, z);
  }
  const uint32_t limit = function.info.max_threads ? function.info.max_threads : kMaxBlockThreads;
  const uint32_t threads = grid.threads[0] * grid.threads[1] * grid.threads[2];
  if (std::ranges::max(grid.threads) > limit || grid.threads[2] > kMaxBlockDepth || threads == 0 || threads > limit) {
    fail(CUDA_ERROR_INVALID_VALUE, "kernel {}: a block of {} x {} x {} is empty or past the limit of {} threads", name,
         grid.threads[0], grid.threads[1], grid.threads[2], limit);
  }
  if (threads > threads_that_fit(function.info)) {
    fail(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "kernel {}: {} threads of {} registers do not fit in a block", name,
         threads, function.info.registers);
  }
  if (grid.dynamic_shared_bytes > function.max_dynamic_shared_bytes) {
    fail(CUDA_ERROR_INVALID_VALUE,
         "kernel {}: {} bytes of dynamic shared memory are past its limit of {}; raise that with cuFuncSetAttribute",
         name, grid.dynamic_shared_bytes, function.max_dynamic_shared_bytes);
  }
}

}  // namespace

Launch gpusim::prepare_launch(const CUDA_KERNEL_NODE_PARAMS& p) {
  const Function& function = get<Function>(p.func);
  Grid grid{{p.gridDimX, p.gridDimY, p.gridDimZ},
            {p.blockDimX, p.blockDimY, p.blockDimZ},
            p.sharedMemBytes,
            std::vector<uint8_t>(function.info.parameter_bytes)};
  check_limits(function, grid);
  if (p.extra) fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator takes arguments through kernelParams only");
  for (size_t i = 0; i < function.info.parameters.size(); ++i) {
    if (!p.kernelParams || !p.kernelParams[i]) {
      fail(CUDA_ERROR_INVALID_VALUE, "kernel {}: argument {} is missing", function.code->name, i);
    }
    const Parameter& parameter = function.info.parameters[i];
    std::memcpy(&grid.parameters[parameter.offset], p.kernelParams[i], parameter.bytes);
  }
  return {p.func, std::move(grid)};
}

void gpusim::submit_launch(const Launch& launch, Past& order) {
  Context& context = current_context();
  const std::shared_ptr<const Code> code = get<Function>(launch.function).code;
  context.scheduler.submit("kernel " + code->name, order, [&context, code, grid = launch.grid] {
    ++driver().counts["kernels_run"];
    Traffic traffic;
    const bool counts_traffic = driver().settings->counts_traffic;
    run_grid(*code, grid, context.memory, context.random, counts_traffic ? &traffic : nullptr);
    if (counts_traffic) {
      driver().counts["bank_conflicts"] += traffic.bank_conflicts;
      driver().counts["global_bytes"] += traffic.global_bytes;
      driver().counts["wide_global_bytes"] += traffic.wide_global_bytes;
    }
    return context.memory.take_footprint();
  });
}

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return entry([&] {
    Context& context = current_context();
    const char* bytes = &required(static_cast<const char*>(image));
    Module module;
    if (std::strncmp(bytes, ELFMAG, SELFMAG) == 0) module.cubin = read_cubin(bytes);
    module.ptx = ptx::parse(module.cubin ? ptx_after(bytes, *module.cubin) : bytes);
    check_compatible(module, *driver().settings);
    for (const ptx::Variable& variable : module.ptx.variables) {
      if (variable.external || (variable.space != "global" && variable.space != "const")) continue;
      Allocation& allocation = context.memory.allocate(variable.bytes, ++driver().serial);
      std::fill(std::ranges::copy(variable.initial, allocation.data.get()).out, allocation.data.get() + variable.bytes,
                0);
      module.globals[variable.name] = allocation.base;
    }
    driver().create(handle, std::move(module), &context);
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return entry([&] {
    Module& module = get<Module>(handle);
    module.context->wait_for_all();
    for (const auto& [name, function] : module.functions) driver().destroy(function);
    for (const auto& [name, address] : module.globals) module.context->memory.free(address);
    driver().destroy(handle);
  });
}

// As in a real driver, a kernel is loaded, and can fail to, only when it is asked for.
CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module_handle, const char* name) {
  return entry([&] {
    Module& module = get<Module>(module_handle);
    if (!module.functions.contains(&required(name))) {
      const auto kernel = std::ranges::find(module.ptx.functions, name, &ptx::Function::name);
      if (kernel == module.ptx.functions.end() || !kernel->is_kernel) {
        fail(CUDA_ERROR_NOT_FOUND, "the module has no kernel {}", name);
      }
      Function function;
      function.code = std::make_shared<Code>(ptx::lower(module.ptx, *kernel, module.globals));
      function.info = describe(module, *kernel, *function.code);
      function.max_dynamic_shared_bytes = kDefaultSharedBytes - function.info.static_shared_bytes;
      driver().create(&module.functions[name], std::move(function), module.context);
    }
    required(handle) = module.functions[name];
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  return entry([&] {
    const Function& function = get<Function>(handle);
    const KernelInfo& info = function.info;
    int& result = required(value);
    switch (attribute) {
      case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        result = std::min(info.max_threads ? info.max_threads : kMaxBlockThreads, threads_that_fit(info));
        break;
      case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: result = info.static_shared_bytes; break;
      case CU_FUNC_ATTRIBUTE_NUM_REGS: result = info.registers; break;
      case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: result = function.max_dynamic_shared_bytes; break;
      default: fail(CUDA_ERROR_INVALID_VALUE, "the simulator does not know function attribute {}", int{attribute});
    }
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return entry([&] {
    Function& function = get<Function>(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;  // a hint
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
      fail(CUDA_ERROR_INVALID_VALUE, "the simulator cannot set function attribute {}", int{attribute});
    }
    const uint32_t limit = driver().settings->model.max_shared_bytes;
    if (value < 0 || function.info.static_shared_bytes + value > limit) {
      fail(CUDA_ERROR_INVALID_VALUE,
           "kernel {}: {} static and {} dynamic bytes of shared memory are past the device's {}", function.code->name,
           function.info.static_shared_bytes, value, limit);
    }
    function.max_dynamic_shared_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** arguments,
                        void** extra) {
  return entry([&] {
    submit_launch(
        prepare_launch({function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, arguments, extra}),
        current_context().order_of(stream));
  });
}
