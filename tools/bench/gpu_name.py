"""Prints the name that the CUDA driver gives device 0, so that a simulator's times cannot pass for a GPU's."""

import ctypes
import sys


def main() -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        sys.exit("there is no CUDA driver; to use the simulator, put build/lib/gpusim on LD_LIBRARY_PATH")
    name = ctypes.create_string_buffer(256)
    if status := driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        sys.exit(f"the CUDA driver has no usable GPU (error {status})")
    print(name.value.decode())


if __name__ == "__main__":
    main()
