#include "tfkiln/export.h"

#include "cli/commands.h"
#include "cli/open.h"
#include "cli/output.h"

namespace tfkiln::cli {

void export_command(const Arguments& arguments) {
  check_destination(arguments.output, arguments);
  const auto [engine, samples] = open(arguments, /*is_rebuild=*/arguments.precision.has_value());
  const ExportReport report = export_onnx(
      engine, arguments.output,
      {.shape = arguments.shape, .inputs = samples.front(), .external_data = arguments.external_data});
  print("wrote {} in {}", arguments.output, to_string(engine.precision()));
  if (!report.data_path.empty()) print("its weights are in {}, which must stay beside it", report.data_path);
  print("inputs: {}\noutputs: {}", describe(report.inputs), describe(report.outputs));
  if (!report.fixed_batch_reason.empty())
    print("the batch size is fixed, since {}", report.fixed_batch_reason);
}

}  // namespace tfkiln::cli
