#!/usr/bin/env bash
# Fills build/gpu-bundle from a finished build. See docs/gpu-bundle.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

readonly bundle=build/gpu-bundle limit_mib=50
readonly python_version=3.12 # Ubuntu 24.04's
readonly programs=(bin/preheat bin/bare_upload tests/bin/gpusim_test tests/bin/kernels_test tests/bin/loader_test
  tests/bin/onnx_interpret tests/bin/run_steps)
readonly libraries=(lib/libpreheat_build.so lib/gpusim/libcuda.so.1 lib/gpusim/libcublasLt.so.13)
readonly sources=(pyproject.toml tests/conftest.py 'tests/support/*.py' tests/models 'tests/compiler/onnx/*.py' tools/bench
  tests/library/test_states.py tests/training/test_steps.py tests/training/test_against_pytorch.py)
# glibc, the C++ runtime and CUDA must be the machine's own.
readonly not_carried='^(ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|cuda|nvrtc))\.so'

# carry FILE PLACE: a stripped copy that looks for its libraries in the bundle's lib folder only.
carry() {
  local copy=$bundle/$2
  install -D --strip "$1" "$copy"
  patchelf --set-rpath "\$ORIGIN/$(realpath --relative-to="$(dirname "$copy")" $bundle/lib)" "$copy"
}

rm -rf $bundle
mkdir -p $bundle/lib
for file in "${programs[@]}" "${libraries[@]}"; do
  carry "build/$file" "$file"
  ldd "build/$file" | while read -r name arrow path _; do
    [[ $arrow != '=>' || $name =~ $not_carried || -e $bundle/lib/$name ]] || carry "$path" "lib/$name"
  done
done

git ls-files -z --cached --others --exclude-standard "${sources[@]}" | xargs -0 cp --parents -t $bundle
install tools/gpu_bundle/check.py $bundle/check

.venv/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --target $bundle/python \
  --no-deps --no-compile --only-binary=:all: --python-version $python_version \
  --platform "manylinux_2_28_$(uname -m)" -r requirements/bundle.txt
rm -rf $bundle/python/{bin,onnx/backend/test,onnx/test} $bundle/python/*.dist-info/RECORD
find $bundle/python \( -name '*.cc' -o -name '*.h' -o -name '*.proto' -o -name '*.pyi' \) -delete
# pytest highlights only Python and diffs.
find $bundle/python/pygments/lexers -name '*.py' ! -name __init__.py ! -name _mapping.py ! -name python.py \
  ! -name diff.py -delete
find $bundle/python -name '*.so' -exec strip {} +

size_mib=$(du -sm $bundle | cut -f1)
if ((size_mib >= limit_mib)); then
  echo "gpu-bundle: $bundle has $size_mib MiB, and must stay under $limit_mib" >&2
  exit 1
fi
echo "$bundle: $size_mib MiB. Copy it to a machine with a GPU and run its ./check, or rehearse with ./check --simulator"
