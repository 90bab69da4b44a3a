#!/bin/sh
# Builds the core with AddressSanitizer and UBSan, and fuzzes it and the readers.
# Usage: fuzz/run.sh [SECONDS [FIRST_SEED]]
set -eu
cd "$(dirname "$0")/.."
python=.venv/bin/python
folder=build/sanitized

cmake -S . -B $folder --log-level=WARNING -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_COMPILER=g++ \
    -DPython_EXECUTABLE="$PWD/$python" -Dnanobind_DIR="$($python -m nanobind --cmake_dir)" \
    -DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined -fno-sanitize-recover=all"
cmake --build $folder --target _core

# Python is not built with the sanitizer, so it is preloaded, and libstdc++ with it or it could not follow a throw.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:abort_on_error=1 UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1 PYTHONPATH=tests \
    exec $python -X faulthandler fuzz/main.py $folder/_core*.so "$@"
