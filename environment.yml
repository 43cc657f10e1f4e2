# Toolchain and C++ libraries. `./dev` installs these; Python packages are in requirements.txt.
name: tfkiln
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - gxx=14
  - sysroot_linux-64=2.28
  - cmake
  - ninja
  - ccache
  - clang-format=22
  - clang-tools=22
  - clang-22  # The built-in headers that clang-tidy needs.
  - patchelf
  - onednn=3.13
  - libprotobuf=6.33
  - libhwy=1.4
  - fmt
  - cli11
  - nlohmann_json
  - libzip
  - libcrc32c
  - snappy
  - xxhash
  - indicators
  - dlpack
  - gtest
  - gmock
  - nanobind
  - re2
  - libutf8proc
  - zstd
