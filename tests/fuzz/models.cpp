// Graphs and their inputs: the model file's readers, the importer, every lowering and the host ops.

#include <google/protobuf/text_format.h>

#include "cli/npz.h"
#include "fuzz/trial.h"
#include "tf/model_file.h"
#include "tfkiln/inspect.h"

namespace tfkiln::fuzz {
namespace {

std::string changed_file(google::protobuf::Message& message, Mutator& mutator) {
  constexpr std::size_t largest_text = 1 << 14;
  const bool keeps_syntax = !mutator.one_in(6);
  if (keeps_syntax) mutator.change_fields(message);
  std::string bytes = message.SerializeAsString();
  if (keeps_syntax) return bytes;
  if (bytes.size() < largest_text && mutator.one_in(2)) {
    google::protobuf::TextFormat::Printer printer;
    printer.SetHideUnknownFields(true);
    if (printer.PrintToString(message, &bytes) && mutator.one_in(8)) bytes.insert(0, "\xff\xfe");
  }
  mutator.change_bytes(bytes);
  return bytes;
}

}  // namespace

void fuzz_model(Trial& trial) {
  const tf::ModelFile original(trial.seed.model);
  proto::SavedModel saved = original.contents();
  const std::filesystem::path model = trial.copy_model();
  if (original.folder()) {
    overwrite(model / "saved_model.pb", changed_file(saved, trial.mutator));
  } else {
    overwrite(model, changed_file(*saved.mutable_meta_graphs(0)->mutable_graph_def(), trial.mutator));
  }
  if (trial.mutator.one_in(10)) {
    inspect(model, {.ir = true});
  } else {
    trial.run(trial.build(model));
  }
}

void fuzz_inputs(Trial& trial) {
  Tensors& inputs = trial.seed.inputs;
  if (inputs.empty()) return fuzz_model(trial);
  do {
    Tensor& input = trial.mutator.one_of(inputs).second;
    input = trial.mutator.changed(input);
  } while (trial.mutator.one_in(3));
  // Only for whoever looks into a finding. Strings that end in a zero byte do not fit the format.
  try {
    overwrite(trial.scratch / "inputs.npz", cli::encode_arrays("inputs.npz", inputs));
  } catch (const FileError& error) {
    overwrite(trial.scratch / "inputs.txt", error.what());
  }
  trial.seed.options.plan_ahead = false;
  trial.run(trial.build(trial.seed.model));
}

}  // namespace tfkiln::fuzz
