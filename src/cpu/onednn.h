#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <string>
#include <unordered_map>

// oneDNN as a library of single-threaded kernels.

namespace tfkiln::cpu::onednn {

const dnnl::engine& engine();
dnnl::memory wrap(const dnnl::memory::desc& descriptor, const void* data);
/// Tells layouts of weights apart.
std::string describe_layout(const dnnl::memory::desc& descriptor);

/// Keeps oneDNN on the calling thread, so that OpenMP starts no second pool.
class SingleThreaded {
 public:
  SingleThreaded();
  ~SingleThreaded();
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;

 private:
  int previous_;
};

void execute(const dnnl::primitive& primitive, const std::unordered_map<int, dnnl::memory>& arguments);

}  // namespace tfkiln::cpu::onednn
