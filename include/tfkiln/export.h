#pragma once

#include <string>
#include <vector>

#include "tfkiln/engine.h"

// Handing a model to TensorRT, ONNX Runtime or any other reader of ONNX.

namespace tfkiln {

struct ExportOptions {
  /// Exact shapes, except that a range on every input's first axis asks for a free batch axis.
  Shapes shape;
  /// A sample, for the dtypes and extents that neither the model nor `shape` gives. By default the engine's
  /// latest planned inputs.
  Tensors inputs;
  /// Whether the weights go in a second file even if they take less than 2 GiB.
  bool external_data = false;
};

struct ExportReport {
  /// Under their names in the file. An extent of -1 is the batch size.
  std::vector<TensorSpec> inputs, outputs;
  /// Why a batch axis that the model leaves open had to be fixed; otherwise empty.
  std::string fixed_batch_reason;
  /// The file of weights that goes with the model, if there is one.
  std::string data_path;
};

/// Writes the engine's optimised graph, at its precision, replacing `path` atomically. Unless `shape` fixes
/// it, the batch axis is left free where the engine has_independent_rows(). Throws an UnsupportedError that
/// lists every node that ONNX cannot express.
TFKILN_API ExportReport export_onnx(const Engine& engine, const std::string& path,
                                    const ExportOptions& options = {});

}  // namespace tfkiln
